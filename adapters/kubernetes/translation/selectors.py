"""Kubernetes' selectors as the Selector of the spec, and finding what they select."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Generic, TypeVar

from apportion.adapters.fields import FieldError, show
from apportion.adapters.kubernetes.decoding.objects import (
    Expression,
    LabelSelector,
    NodeSelector,
    NodeTerm,
)
from apportion.spec.model.constraints import NODE_NAME, Labels, Requirement, Selector, selects

_Item = TypeVar("_Item")


def equalities(labels: Labels) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def label_selector(selector: LabelSelector, field: str) -> Selector:
    requirements = list(equalities(selector.match_labels))
    for index, expression in enumerate(selector.match_expressions):
        place = f"{field}.matchExpressions[{index}]"
        if expression.operator in ("Gt", "Lt"):
            cause = f"{show(expression.operator)} works only on the labels of nodes"
            raise FieldError(f"{place}.operator", cause)
        requirements.append(requirement(expression, place))
    return tuple(requirements)


def node_terms(selector: NodeSelector, field: str) -> tuple[Selector, ...]:
    """An empty term matches no node, so it is left out."""
    terms = (
        node_term(term, f"{field}.nodeSelectorTerms[{index}]")
        for index, term in enumerate(selector.node_selector_terms)
    )
    return tuple(filter(None, terms))


def node_term(term: NodeTerm, field: str) -> Selector:
    requirements = [
        requirement(expression, f"{field}.matchExpressions[{index}]")
        for index, expression in enumerate(term.match_expressions)
    ]
    for index, expression in enumerate(term.match_fields):
        place = f"{field}.matchFields[{index}]"
        if expression.key != "metadata.name":
            cause = f"{show(expression.key)} cannot be matched"
            raise FieldError(f"{place}.key", cause, "write metadata.name, or use matchExpressions")
        if expression.operator not in ("In", "NotIn"):
            cause = f"{show(expression.operator)} does not work on a field"
            raise FieldError(f"{place}.operator", cause, "write In or NotIn")
        values = requirement(expression, place).values
        requirements.append(Requirement(NODE_NAME, expression.operator, values))
    return tuple(requirements)


def requirement(expression: Expression, field: str) -> Requirement:
    operator, values = expression.operator, expression.values
    if operator in ("In", "NotIn") and not values:
        raise FieldError(f"{field}.values", f"{operator} needs at least one value")
    if operator in ("Exists", "DoesNotExist") and values:
        raise FieldError(f"{field}.values", f"{operator} takes no value, but has {show(values[0])}")
    if operator in ("Gt", "Lt") and len(values) != 1:
        raise FieldError(f"{field}.values", f"{operator} needs exactly one value")
    return Requirement(expression.key, operator, values)


class LabelIndex(Generic[_Item]):
    """Finds labelled items without testing each against every selector."""

    def __init__(self, labelled: Iterable[tuple[Labels, _Item]]) -> None:
        self._all = list(labelled)
        self._by_label: defaultdict[tuple[str, str], list[tuple[Labels, _Item]]] = defaultdict(list)
        for pair in self._all:
            for label in pair[0].items():
                self._by_label[label].append(pair)

    def select(self, selector: Selector) -> list[_Item]:
        narrowed = (
            self._by_label.get((each.key, each.values[0]), [])
            for each in selector
            if each.operator == "In" and len(each.values) == 1
        )
        candidates = min(narrowed, key=len, default=self._all)
        return [item for labels, item in candidates if selects(selector, labels)]
