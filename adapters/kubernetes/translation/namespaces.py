"""Which namespaces a namespaceSelector picks, as far as the input can tell."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from apportion.spec.model.constraints import Labels, Selector, selects

_NAME_LABEL = "kubernetes.io/metadata.name"


class Selection(NamedTuple):
    picked: frozenset[str]
    undecided: frozenset[str]  # They hold pods, but the input lacks their labels.


class Namespaces:
    def __init__(self, labels: Mapping[str, Labels], inhabited: Iterable[str]) -> None:
        self._labels = {name: {**own, _NAME_LABEL: name} for name, own in labels.items()}
        self._unlabelled = set(inhabited) - self._labels.keys()
        self._selections: dict[Selector, Selection] = {}

    def select(self, selector: Selector) -> Selection:
        if selector not in self._selections:
            picked = frozenset(n for n, labels in self._labels.items() if selects(selector, labels))
            by_name = tuple(each for each in selector if each.key == _NAME_LABEL)
            possible = frozenset(n for n in self._unlabelled if selects(by_name, {_NAME_LABEL: n}))
            self._selections[selector] = (
                Selection(picked | possible, frozenset())
                if by_name == selector
                else Selection(picked, possible)
            )
        return self._selections[selector]
