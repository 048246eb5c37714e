"""Inexact findings as gaps, which keep `verify` from proving what they bear on."""

from collections.abc import Iterable, Mapping

from apportion.adapters.importing.bearing import NodeTest, Reach
from apportion.adapters.importing.cursor import Doubt
from apportion.spec.model.policy import TenantPolicy
from apportion.spec.output.claims import Gap


def find_gaps(
    doubts: Iterable[Doubt], tenants: Mapping[str, TenantPolicy]
) -> dict[Gap, tuple[NodeTest, ...]]:
    """Each once, with the nodes on which it depends: none, if it holds on every cluster."""
    found: dict[Gap, list[NodeTest | None]] = {}
    for cause, bearing, own in doubts:
        whom = _reached(bearing.whom, own, tenants)
        if bearing.claims and (whom is None or whom):
            gap = Gap(cause=cause, fix=bearing.fix, claims=bearing.claims, tenants=whom)
            found.setdefault(gap, []).append(bearing.where)
    return {
        gap: () if None in tests else tuple(dict.fromkeys(each for each in tests if each))
        for gap, tests in found.items()
    }


def _reached(
    whom: Reach | frozenset[str], own: frozenset[str] | None, tenants: Mapping[str, TenantPolicy]
) -> frozenset[str] | None:
    if not isinstance(whom, Reach):
        return whom
    if whom is Reach.ALL or own is None:
        return None
    return own if whom is Reach.OWN else frozenset(_top(name, tenants) for name in own)


def _top(name: str, tenants: Mapping[str, TenantPolicy]) -> str:
    while (parent := tenants[name].parent) is not None:
        name = parent
    return name
