"""What an inexact finding bears on: which claims of `verify`, and for which tenants."""

from collections.abc import Iterable
from enum import Enum, auto

from msgspec import Struct

from apportion.spec.model.cluster import Node
from apportion.spec.model.constraints import Taint, Toleration
from apportion.spec.output.claims import OF_AMOUNTS, OF_WAITS, Claim

EVERY_CLAIM = frozenset(Claim)
OF_ACCESS = frozenset({Claim.NO_ACCESS_LOST})  # Only a gap that a change brings counts for it.
OF_STARTS = OF_AMOUNTS | OF_WAITS
OF_ADMISSION = OF_STARTS | OF_ACCESS
OF_ANY_EVICTION = frozenset({Claim.NEVER_EVICTED, Claim.PROGRESS})
"""For evictions that are beside the rights which `no-new-victims` compares."""


class Reach(Enum):
    OWN = auto()  # The tenants that the field's object became, or that use it.
    TREE = auto()  # Those, and all under the same top tenant.
    ALL = auto()


class NodeTest(Struct, frozen=True):
    """A node with these labels and, if `tolerated` is given, a taint that only they tolerate."""

    labels: frozenset[tuple[str, str]] = frozenset()
    tolerated: tuple[Toleration, ...] = ()
    but_not_by: tuple[Toleration, ...] = ()

    def accepts(self, node: Node) -> bool:
        is_tainted = not self.tolerated or any(map(self._divides, node.taints))
        return is_tainted and self.labels <= node.labels.items()

    def _divides(self, taint: Taint) -> bool:
        return (
            taint.effect != "PreferNoSchedule"
            and any(each.tolerates(taint) for each in self.tolerated)
            and not any(each.tolerates(taint) for each in self.but_not_by)
        )


class Bearing(Struct, frozen=True):
    """Made by `on` or by `nothing`."""

    claims: frozenset[Claim]
    whom: Reach | frozenset[str] = Reach.OWN
    fix: str | None = None
    where: NodeTest | None = None  # It matters only on a cluster that has such a node.
    reason: str = ""


def on(
    claims: frozenset[Claim],
    whom: Reach | Iterable[str] = Reach.OWN,
    *,
    fix: str | None = None,
    where: NodeTest | None = None,
) -> Bearing:
    if not isinstance(whom, Reach) and not (whom := frozenset(whom)):
        return nothing("no tenant of the input is affected")
    return Bearing(claims, whom, fix, where)


def nothing(reason: str) -> Bearing:
    return Bearing(frozenset(), reason=reason)
