"""Volcano's HyperNodes as labels of nodes: one for each tier, in a form that no user can write."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from apportion.adapters.fields import FieldError
from apportion.adapters.kubernetes.decoding.groups import HyperNode, MemberSelector
from apportion.adapters.kubernetes.decoding.inventory import Entry, Inventory
from apportion.adapters.kubernetes.translation.selectors import label_selector
from apportion.spec.model.cluster import Node
from apportion.spec.model.constraints import Labels, selects

_Test = Callable[[str, Labels], object]


def tier_label(tier: int) -> str:
    return f"$tier {tier}"


def tier_names(hypernodes: Mapping[str, Entry[HyperNode]]) -> dict[int, set[str]]:
    names: dict[int, set[str]] = {}
    for entry in hypernodes.values():
        names.setdefault(entry.body.spec.tier, set()).add(entry.body.spec.tier_name)
    return names


class Tiers:
    def __init__(self, inventory: Inventory) -> None:
        entries = inventory.of(HyperNode)
        self._tier = {name: entry.body.spec.tier for name, entry in entries.items()}
        self._tiers = sorted(set(self._tier.values()))
        self._listing: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        self._tests: dict[str, list[tuple[str, _Test]]] = {"Node": [], "HyperNode": []}
        for name, entry in entries.items():
            for member in entry.body.spec.members:
                if exact := member.selector.exact_match:
                    self._listing[member.type, exact.name].append(name)
                    continue
                try:
                    self._tests[member.type].append((name, _test(member.selector)))
                except (FieldError, re.error) as error:
                    inventory.warn(f"{entry.subject} has a member that selects nothing: {error}")
        self._above = {
            name: self._parent("HyperNode", name, entry.body.metadata.labels, self._tier[name])
            for name, entry in entries.items()
        }

    def labelled(self, node: Node) -> Node:
        """For each tier, with its highest HyperNode that is of that tier or a lower one."""
        labels: dict[str, str] = {}
        name = self._parent("Node", node.name, node.labels, -1) if self._tier else None
        while name is not None:
            labels |= {tier_label(tier): name for tier in self._tiers if tier >= self._tier[name]}
            name = self._above[name]
        return replace(node, labels={**node.labels, **labels}) if labels else node

    def _parent(self, kind: str, name: str, labels: Labels, tier: int) -> str | None:
        """Only a higher tier can hold it, so there is no cycle."""
        holders = [holder for holder, test in self._tests[kind] if test(name, labels)]
        holders += self._listing.get((kind, name), ())
        above = [(self._tier[each], each) for each in holders if self._tier[each] > tier]
        return min(above)[1] if above else None


def _test(selector: MemberSelector) -> _Test:
    if selector.regex_match:
        pattern = re.compile(selector.regex_match.pattern)
        return lambda name, _: pattern.search(name)
    if selector.label_match is None:
        raise FieldError("selector", "is empty")
    wanted = label_selector(selector.label_match, "selector.labelMatch")
    return lambda _, labels: selects(wanted, labels)
