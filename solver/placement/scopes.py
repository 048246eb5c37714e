"""The sets of nodes in which a job is tried, one after another."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from apportion.core.state.draft import Draft
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet
from apportion.solver.problem.node_arrays import NodeArrays, copies
from apportion.solver.problem.node_table import Ints
from apportion.spec.model.amounts import total


def scopes(draft: Draft, job: Job, *, within_limits: bool) -> Iterator[NodeSet]:
    """Sets of nodes to try: first the pools in which the job is guaranteed, last all."""
    state, guarantees = draft.state, draft.guarantees
    groups = []
    for pools, nodes in state.nodes.by_pools.items():
        postings = total(state.accounts.limit_postings(work, pools) for work in job.tasks)
        if not within_limits or not any(state.accounts.exceeded(draft.used, postings)):
            groups.append(nodes)
    if len(state.nodes.by_pools) == 1:
        yield from groups
        return
    standings: dict[int, NodeSet] = defaultdict(int)
    for nodes in groups:
        standings[guarantees.guarantor_in(job, nodes).depth] |= nodes
    best_first = [standings[depth] for depth in sorted(standings, reverse=True)]
    mixed = [state.nodes.everything] if len(job.tasks) > 1 else []
    yield from dict.fromkeys([*best_first, *groups, *mixed])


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
        copies(
            arrays.vector(work), rooms[arrays.mask(eligible(work.task.constraints) & scope)]
        ).sum()
        > len(mates)
        for work, *mates in job.roles
    )
