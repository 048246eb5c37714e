"""The tenants of the policy that is being built, whatever they come from."""

from collections.abc import Mapping
from itertools import count
from typing import Any

from msgspec.structs import replace

from apportion.spec.model.amounts import SLOTS
from apportion.spec.model.policy import Rate, TenantPolicy

NO_EVICTIONS = Rate(0, 3600)
PASSING = (
    "later jobs may pass one that does not fit, until room is held for it after `aging`, which is"
    " an hour by default"
)

_LONGEST_STEM = 240  # A name has at most 253 characters.


class Tenants:
    def __init__(self) -> None:
        self.terms: dict[str, TenantPolicy] = {}

    def add(self, wanted: str, prefix: str) -> str:
        """A tenant that owns no namespace. If its name is taken, it gets the prefix."""
        name, numbers = wanted, count(2)
        if name in self.terms or len(name) > 253:
            name = stem = f"{prefix}/{wanted}"[:_LONGEST_STEM]
            while name in self.terms:
                name = f"{stem}-{next(numbers)}"
        self.terms[name] = TenantPolicy(namespaces=())
        return name

    def set(self, name: str, **keys: Any) -> None:
        self.terms[name] = replace(self.terms[name], **keys)

    def close(self, name: str) -> None:
        """Nothing more starts in it: every task takes a pod slot."""
        self.set(name, limit={**self.terms[name].limit, SLOTS: 0})

    def in_tree_order(self) -> dict[str, TenantPolicy]:
        """Each parent just before its children."""
        below: dict[str | None, list[str]] = {}
        for name in sorted(self.terms, reverse=True):
            below.setdefault(self.terms[name].parent, []).append(name)
        ordered, stack = {}, below.get(None, [])
        while stack:
            name = stack.pop()
            ordered[name] = self.terms[name]
            stack += below.get(name, ())
        return ordered


def in_cycles(parents: Mapping[str, str]) -> set[str]:
    """The names that are their own ancestors."""
    found: set[str] = set()
    reached_from: dict[str, str] = {}
    for start in parents:
        name = start
        while name in parents and name not in reached_from:
            reached_from[name], name = start, parents[name]
        while reached_from.get(name) == start and name not in found:
            found.add(name)
            name = parents[name]
    return found
