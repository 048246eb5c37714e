"""Tasks that look like a gang, and are a sweep if their policy would never let them run whole."""

from collections.abc import Mapping
from typing import TypeVar

from apportion.core.state.nodes import members
from apportion.core.state.quota.accounts import Accounts
from apportion.core.state.quota.standing import Guarantees
from apportion.core.state.work import Work
from apportion.spec.model.amounts import SLOTS, Amounts
from apportion.spec.model.tenants import TenantTree

_Key = TypeVar("_Key")


def is_sweep(accounts: Accounts, tenants: TenantTree, first: Work, size: int | None) -> bool:
    """Whether in every pool a limit or rule 8 would refuse `size` such tasks, were it idle."""
    nodes = accounts.nodes
    if size is None or not first.task.gang_terms.presumed:
        return False
    guarantees, eligible = Guarantees(tenants, nodes), nodes.eligible(first.constraints)
    for pools, group in nodes.by_pools.items():
        hosts = members(group & eligible)
        host = next((n for n in hosts if _offers(nodes.all[n].allocatable, first)), None)
        if host is None:
            continue
        tasks = [(first, host)]
        if any(accounts.exceeded({}, _times(accounts.limit_postings(first, pools), size))):
            continue
        load = _times(guarantees.load(tasks), size)
        guarantor = guarantees.guarantor(first.tenant, tasks, load)
        if not (first.permanent and guarantees.overborrowed(guarantor, load)):
            return False
    return True


def _times(amounts: Mapping[_Key, int], count: int) -> dict[_Key, int]:
    return {key: amount * count for key, amount in amounts.items()}


def _offers(allocatable: Amounts, work: Work) -> bool:
    return all(allocatable.get(key, 0) >= n for key, n in work.request.items() if key != SLOTS)
