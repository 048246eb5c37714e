"""Kueue's quotas as guarantees and limits.

A vertex is guaranteed all the nominal quota at or below it, and a root is limited to that. Kueue
leaves private quota out of a cohort's quota and out of its usage alike; a policy keeps it in both.
So borrowing and lending limits carry over as they are.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from apportion.adapters.importing.flavors import EVERYWHERE, Flavors, Place
from apportion.adapters.importing.kueue.configuration import Settings
from apportion.adapters.importing.kueue.quotas import Quota, Quotas, flavors_by_resource
from apportion.adapters.importing.kueue.tree import Vertex
from apportion.adapters.importing.tenants import Tenants
from apportion.spec.model.amounts import SLOTS, total


@dataclass
class _Amounts:
    guarantee: dict[str, int] = field(default_factory=dict)
    limit: dict[str, int] = field(default_factory=dict)
    borrowing_limit: dict[str, int] = field(default_factory=dict)
    lending_limit: dict[str, int] = field(default_factory=dict)
    most: dict[str, int] = field(default_factory=dict)  # What its limits and those above allow.


@dataclass(frozen=True)
class _Share:
    """One flavor of one resource, at one vertex."""

    place: Place
    total: int
    ceiling: int  # No more could ever be admitted.
    borrowing: int | None
    lending: int | None


def set_amounts(
    roots: list[Vertex], quotas: Quotas, flavors: Flavors, tenants: Tenants, settings: Settings
) -> None:
    amounts = {vertex: _Amounts() for vertex in quotas}
    for resource, names in sorted(flavors_by_resource(quotas, list(quotas)).items()):
        places = list(dict.fromkeys([EVERYWHERE, *map(flavors.place, sorted(names))]))
        # Pods are the one resource that Kueue never counts unless it is covered.
        is_barred = resource != SLOTS and not settings.ignores_undeclared
        for root in roots:
            for vertex, shares in _shares(root, resource, quotas, flavors).items():
                above = amounts[vertex.parent].most if vertex.parent else {}
                for place in places if shares else [EVERYWHERE] * is_barred:
                    key = flavors.key(resource, place)
                    if vertex.is_queue or not _is_only_a_sum(place, shares):
                        _fill(amounts[vertex], key, place, list(shares.values()), above.get(key))
    for vertex, own in amounts.items():
        is_sum = own.guarantee == total(amounts[child].guarantee for child in vertex.children)
        tenants.set(
            vertex.tenant,
            guarantee=None if is_sum else own.guarantee,
            limit=own.limit,
            borrowing_limit=own.borrowing_limit,
            lending_limit=own.lending_limit,
        )
        if vertex.halted:
            tenants.close(vertex.tenant)


def _shares(
    root: Vertex, resource: str, quotas: Quotas, flavors: Flavors
) -> dict[Vertex, dict[str, _Share]]:
    """Parents first; for each, the flavors that it or anything below it lists."""
    vertices = root.subtree()
    own: dict[Vertex, Mapping[str, Quota]] = {
        vertex: {quota.flavor: quota for quota in quotas[vertex] if quota.resource == resource}
        for vertex in vertices
    }
    totals: dict[Vertex, dict[str, int]] = {}
    for vertex in reversed(vertices):
        nominal = {flavor: quota.nominal for flavor, quota in own[vertex].items()}
        totals[vertex] = total([nominal, *(totals[child] for child in vertex.children)])
    shares: dict[Vertex, dict[str, _Share]] = {vertex: {} for vertex in vertices}
    for vertex in vertices:
        for flavor, amount in totals[vertex].items():
            ceiling, borrowing, lending = amount, None, None
            if vertex.parent is not None:
                ceiling = shares[vertex.parent][flavor].ceiling
                if (quota := own[vertex].get(flavor)) is not None:
                    borrowing, lending = quota.borrowing, quota.lending
                if borrowing is not None:
                    ceiling = min(ceiling, amount + borrowing)
            place = flavors.place(flavor)
            shares[vertex][flavor] = _Share(place, amount, ceiling, borrowing, lending)
    return shares


def _is_only_a_sum(place: Place, shares: Mapping[str, _Share]) -> bool:
    """Kueue limits each flavor, and never their sum.

    In a queue the sum holds back work on nodes of no flavor. In a cohort, it would let such work
    use up another queue's quota, beyond reclaim.
    """
    places = {share.place for share in shares.values()}
    return place not in places and any(place < each for each in places)


def _fill(own: _Amounts, key: str, place: Place, shares: list[_Share], above: int | None) -> None:
    inside = [share for share in shares if place <= share.place]
    implied = [] if above is None else [above]
    if any(share.place == place for share in shares):
        own.guarantee[key] = sum(share.total for share in inside)
        if any(share.borrowing is not None for share in inside):
            own.borrowing_limit[key] = sum(
                share.ceiling - share.total if share.borrowing is None else share.borrowing
                for share in inside
            )
            implied.append(own.guarantee[key] + own.borrowing_limit[key])
        if any(share.lending is not None for share in inside):
            own.lending_limit[key] = sum(
                share.total if share.lending is None else min(share.total, share.lending)
                for share in inside
            )
    elif any(share.place < place for share in shares):
        return  # A wider flavor lets its work run there, under that flavor's amounts.
    most = sum(share.ceiling for share in inside)
    if all(most < bound for bound in implied):
        own.limit[key] = most
    own.most[key] = min([most, *implied])
