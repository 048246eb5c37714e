"""Finds the results and remarks that say the same, but for whom they say it of."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from itertools import chain, zip_longest
from typing import TypeVar

from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy, owned_names
from apportion.spec.output.units import show_names
from apportion.spec.output.verification import Result

FEW = 5  # So many findings can be read one by one.

_Item = TypeVar("_Item")
_FIGURE = re.compile(r"(?<![\w-])\d[\w.,]*")
_JOINING = frozenset({"and", "more"})  # They come and go with the length of a list.


def names_in(cluster: Cluster, *policies: Policy) -> set[str]:
    """Of tenants, namespaces, classes and pools."""
    own = ({*owned_names(each), *each.classes, *each.pools} for each in policies)
    return {*cluster.classes, *chain.from_iterable(own)}


def equal_results(results: Iterable[Result]) -> list[list[Result]]:
    """Each group begins with one that has a counterexample, if any has. Properties take turns."""

    def readings(result: Result) -> list[Hashable]:
        said = f"{result.message}\n{result.fix}"
        tenant, _, class_name = result.subject.partition("/")
        own: list[list[str]] = [[], [result.subject], [tenant], [class_name], [tenant, class_name]]
        kind = result.property, result.verdict, result.accepted
        return [(kind, _without(names, said)) for names in own]

    by_property = defaultdict(list)
    for group in _grouped(results, readings):
        by_property[group[0].property].append(sorted(group, key=lambda r: not r.counterexample))
    return [group for turn in zip_longest(*by_property.values()) for group in turn if group]


def equally_worded(results: Iterable[Result], names: Collection[str]) -> list[list[Result]]:
    """They may differ in names and figures, but none has a word, or a condition, of its own."""
    pattern = _any_of(names)

    def wording(result: Result) -> list[Hashable]:
        said = _without(result.subject.split("/"), f"{result.message} {result.fix}")
        return [(result.property, result.verdict, _words(said, pattern))]

    return _grouped(results, wording)


def merged_remarks(remarks: Iterable[str], names: Collection[str]) -> list[str]:
    """Sentences that differ in one of these names become one.

    If many are left even so, then so do those that differ in names and figures.
    """
    pattern, ordered = _any_of(names), list(dict.fromkeys(remarks))
    blanked = {
        remark: {_without([name], remark): name for name in pattern.findall(remark)}
        for remark in ordered
    }
    lines = []
    for first, *rest in _grouped(ordered, lambda remark: [*blanked[remark], remark]):
        if rest:
            shared = next(key for key in blanked[first] if all(key in blanked[r] for r in rest))
            others = show_names([blanked[remark][shared] for remark in rest])
            first += f" As for {blanked[first][shared]}, so for {others}."
        lines.append(first)
    worded = _grouped(ordered, lambda remark: [_words(remark, pattern)])
    if len(lines) <= FEW or len(worded) >= len(lines):
        return lines
    return [first + f" And {len(rest):,} more like it." * bool(rest) for first, *rest in worded]


def without_figures(text: str) -> str:
    return _FIGURE.sub("", text)


def _words(text: str, names: re.Pattern[str]) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", without_figures(names.sub("", text)))) - _JOINING


def _grouped(
    items: Iterable[_Item], readings: Callable[[_Item], Sequence[Hashable]]
) -> list[list[_Item]]:
    """Each item goes with those that share the most common of its readings."""
    read = [(item, readings(item)) for item in items]
    counts = Counter(chain.from_iterable(set(own) for _, own in read))
    groups = defaultdict(list)
    for item, own in read:
        groups[max(own, key=counts.__getitem__)].append(item)
    return list(groups.values())


def _without(names: Sequence[str], text: str) -> str:
    for number, name in enumerate(names):
        if name and name in text:
            text = _any_of([name]).sub(f"\0{'.' * number}\0", text)
    return text


def _any_of(names: Collection[str]) -> re.Pattern[str]:
    """As whole words. With no name, it matches nothing."""
    choices = "|".join(map(re.escape, sorted(filter(None, names), key=len, reverse=True)))
    return re.compile(rf"(?<![\w-])(?:{choices or '(?!)'})(?![\w-])")
