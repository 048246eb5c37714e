"""The sets of nodes in which a job is tried, one after another."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from apportion.core.state.draft import Draft
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet
from apportion.core.state.rooms import Rooms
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


def with_room_for_later(draft: Draft, job: Job) -> list[NodeSet]:
    """Where a job's first tasks should go, so that members that are made later can follow them.

    First the domains that have room for all now, then those that are large enough, then any.
    """
    wishes = {each for work in job.tasks for each in work.constraints.together if each.later}
    if not wishes:
        return [-1]
    state, choices = draft.state, []
    for rooms in (Rooms(state, draft.used), Rooms(state, {})):
        nodes = state.nodes.everything
        for wish in wishes:
            own = (work.request for work in job.tasks if wish in work.constraints.together)
            asked = total([dict(wish.later), *own])
            nodes &= sum(
                domain
                for value, domain in state.nodes.by_value(wish.key).items()
                if value is not None
                and all(rooms.total(key, domain) >= n for key, n in asked.items())
            )
        choices.append(nodes)
    return list(filter(None, dict.fromkeys([*choices, -1])))
