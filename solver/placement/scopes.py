"""The sets of nodes in which a job is tried, one after another."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_

import numpy as np

from apportion.core.state.draft import Draft
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet
from apportion.core.state.work import Work
from apportion.solver.problem.node_arrays import NodeArrays, copies
from apportion.solver.problem.node_table import Ints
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


def role_scopes(
    draft: Draft, arrays: NodeArrays, job: Job, scope: NodeSet, freed: Ints | None
) -> dict[Work, NodeSet]:
    """For each role that keeps to one pool, the pools that could hold it."""
    if len(job.roles) == 1:
        return {}
    rooms = arrays.free if freed is None else arrays.free + freed

    def holds(role: list[Work], pool: NodeSet) -> bool:
        nodes = reduce(or_, map(draft.state.eligible, role)) & scope & pool
        if freed is None:
            nodes &= sum(within_limits(draft, role))
        return bool(copies(arrays.vector(role[0]), rooms[arrays.mask(nodes)]).sum() >= len(role))

    return draft.neighbours.role_scopes(job.tasks, holds)


def parts(
    draft: Draft, arrays: NodeArrays, job: Job, scope: NodeSet, freed: Ints | None
) -> list[NodeSet]:
    """The domains that could hold a gang which should share one; then the scope, if allowed.

    Without victims the tightest comes first; with them, the one that is nearest to enough.
    """
    enclosures = draft.neighbours.enclosures(job.tasks)
    anywhere = [scope] if enclosures is None else []
    if enclosures is None and freed is None:  # A preference is not worth a victim.
        liked = [
            mark for _, mark in draft.neighbours.ties(job.tasks[0]).likes if mark.kind == "gang"
        ]
        if liked and len(job.tasks) > 1 and not draft.neighbours.present(liked[0]):
            enclosures = liked[0].topology.domains
    if len(job.tasks) > 1 and not _holds_enough(draft, arrays, job, scope, freed):
        return []
    if enclosures is None:
        return anywhere
    asked = arrays.vectors(job.tasks).sum(axis=0)
    free = np.maximum(arrays.free, 0)
    most = free if freed is None else free + freed
    within = (part & scope for part in enclosures)
    roomy = [part for part in within if (most[arrays.mask(part)].sum(axis=0) >= asked).all()]

    def plenty(part: NodeSet) -> float:
        return float((free[arrays.mask(part)].sum(axis=0)[asked > 0] / asked[asked > 0]).min())

    return sorted(roomy, key=plenty, reverse=freed is not None) + anywhere


def _holds_enough(
    draft: Draft, arrays: NodeArrays, job: Job, scope: NodeSet, freed: Ints | None
) -> bool:
    """Whether there are places for each role of a gang, were it alone."""
    rooms, eligible = (
        arrays.free if freed is None else arrays.free + freed,
        draft.state.nodes.eligible,
    )
    return all(
        copies(arrays.vector(work), rooms[arrays.mask(eligible(work.constraints) & scope)]).sum()
        > len(mates)
        for work, *mates in job.roles
    )
