"""The sets of nodes in which a job is tried, one after another."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from apportion.core.state.draft import Draft
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet
from apportion.core.state.work import Work
from apportion.spec.model.amounts import total


def scopes(draft: Draft, job: Job, *, evicting: bool = False) -> Iterator[NodeSet]:
    """Sets of nodes to try: first the pools in which the job is guaranteed, last all.

    Victims can make room under a limit, and no preference is worth one.
    """
    state, guarantees = draft.state, draft.guarantees
    groups = list(state.nodes.by_pools.values()) if evicting else within_limits(draft, job.tasks)
    if len(state.nodes.by_pools) == 1:
        yield from groups
        return
    standings: dict[int, NodeSet] = defaultdict(int)
    for nodes in groups:
        standings[guarantees.guarantor_in(job, nodes).depth] |= nodes
    *listed, _ = state.nodes.in_order(() if evicting else job.tenant.pools)
    # A gang would rather be whole in a later pool than span two.
    choices = [*listed, sum(listed), state.nodes.everything]
    best_first = (
        standings[d] & nodes for d in sorted(standings, reverse=True) for nodes in choices
    )
    singly = (group & nodes for nodes in choices for group in groups)
    mixed = [state.nodes.everything] if len(job.tasks) > 1 else []
    yield from filter(None, dict.fromkeys([*best_first, *singly, *mixed]))


def within_limits(draft: Draft, works: Sequence[Work]) -> list[NodeSet]:
    """Each set of nodes that are in the same pools, if limits leave room for the tasks there."""
    accounts, groups = draft.state.accounts, []
    for pools, nodes in draft.state.nodes.by_pools.items():
        postings = total(accounts.limit_postings(work, pools) for work in works)
        if not any(accounts.exceeded(draft.used, postings)):
            groups.append(nodes)
    return groups
