"""Whether others always leave a tenant room, by questions that many tenants can share."""

from collections.abc import Sequence

from apportion.core.state.quota.accounts import Account
from apportion.proofs.policy.model.holdings import Counts, Holdings
from apportion.proofs.policy.model.smt import all_of, call, plus
from apportion.spec.model.tenants import Tenant
from apportion.spec.rules import capacity

_FEW_HOLDINGS = 300


def others_leave(
    holdings: Holdings,
    amount: int,
    accounts: Sequence[Account],
    vertex: Tenant,
    counts: Counts,
    key: str = "",
    *,
    is_needed: bool = True,
) -> bool:
    """Whether tenants outside a vertex always leave room for an amount on accounts, taken as one.

    `key` names the amount in the vertex's guarantee, if it is there. Unless the answer
    `is_needed`, a large policy gets only the shared questions, and so may get a no too soon.
    """
    ceiling = sum(map(holdings.ceiling, accounts))
    others = [(a, *each) for a in accounts for each in holdings.others_by_sort(a, vertex, counts)]
    if not others:
        return capacity.may_post(0, amount, ceiling)
    # First a harder question that many tenants share: everybody's, and more room.
    root = holdings.model.tree.root
    everybody = sorted({holdings.totals_on(a)[root][sort] for a, sort, _ in others})
    if holdings.always(call("may_post", plus(everybody), 1 << amount.bit_length(), ceiling)):
        return True
    if key in vertex.guarantee:
        more = max(0, amount - vertex.guarantee[key])
        spare = more and 1 << (more - 1).bit_length()
        if holdings.always(_all_fit(holdings, vertex.parent or root, key, accounts, counts, spare)):
            return True
    if not is_needed and len(holdings.variables) > _FEW_HOLDINGS:
        return False
    return holdings.always(call("may_post", plus(held for *_, held in others), amount, ceiling))


def _all_fit(
    holdings: Holdings,
    parent: Tenant,
    key: str,
    accounts: Sequence[Account],
    counts: Counts,
    spare: int,
) -> str:
    """All children can fill their guarantees at once with some to spare, so each can."""

    def held_by(vertex: Tenant, standing: int) -> str:
        totals = (each for a in accounts for each in holdings.totals_on(a).get(vertex, {}).items())
        return plus(n for s, n in totals if s.standing >= standing and counts(s, parent.depth))

    owed = {child: child.guarantee[key] for child in parent.children if key in child.guarantee}
    had = {child: held_by(child, child.depth) for child in owed}
    outside = [holdings.of_others(account, parent, counts) for account in accounts]
    rest = call("-", plus([*outside, held_by(parent, 0)]), plus(had.values()))
    within = (call("fits_guarantee", 0, had[child], owed[child]) for child in owed)
    ceiling = sum(map(holdings.ceiling, accounts))
    return all_of([call("may_post", rest, sum(owed.values()) + spare, ceiling), *within])
