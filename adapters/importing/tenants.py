"""The tenants of the policy that is being built, whatever they come from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import count
from typing import Any

from msgspec.structs import replace

from apportion.adapters.importing.cursor import Field
from apportion.spec.model.amounts import SLOTS
from apportion.spec.model.constraints import Labels
from apportion.spec.model.policy import Rate, TenantPolicy

NO_EVICTIONS = Rate(0, 3600)
PASSING = "later jobs may pass one that does not fit"

_LEAST_WEIGHT, _MOST_WEIGHT = Fraction(1, 1000), Fraction(10**18)
_LONGEST_STEM = 240  # A name has at most 253 characters.


@dataclass(frozen=True)
class Terms:
    """What one scheduler's objects say of the whole policy."""

    scheduler: str | None = None  # Its name, if the input has queues of it.
    pools: Mapping[str, Labels] = field(default_factory=dict)
    evict_for_share: bool = False
    assume_tolerated: tuple[str, ...] = ()
    assumes: tuple[str, ...] = ()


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

    def open_to_all(self, queues: Mapping[str, str]) -> None:
        """Gives each tenant its queue, for any namespace. One that has an owner must be listed."""
        owned = {namespace for terms in self.terms.values() for namespace in terms.namespaces or ()}
        taken = {queue for terms in self.terms.values() for queue in terms.queues}
        for name, tenant in queues.items():
            names = (name, *sorted(f"{each}/{name}" for each in owned))
            self.set(tenant, queues=tuple(each for each in names if each not in taken))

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


def weight_of(number: Field) -> Fraction:
    """The nearest that a policy can have. One that is left out counts as 0."""
    written = Fraction(number.thousandths() if number.given else 0, 1000)
    return min(max(written, _LEAST_WEIGHT), _MOST_WEIGHT)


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
