"""The nodes that a tier should leave alone if it can, so that later jobs may still clear them."""

import numpy as np

from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet, node_set
from apportion.solver.placement.greedy import Greedy
from apportion.solver.problem.effort import Effort
from apportion.solver.problem.node_arrays import copies, fits
from apportion.solver.problem.shapes import equal_tasks

Layers = tuple[NodeSet, ...]
"""Each set lies within the one before, and is to be used after the rest of that."""


def scarce_nodes(
    greedy: Greedy, jobs: list[Job], priority: int, effort: Effort
) -> tuple[Layers, Layers]:
    """The nodes to use last while jobs of this priority start, and when their victims are settled.

    The cheapest victim for several small jobs is one that fills a node. Yet a large job may be
    able to clear no other node, and starting it comes before sparing victims (rules 4 and 6).
    """
    if effort.spent or greedy.state.policy.priority_scope != "global" or not greedy.state.staying:
        return (), ()
    effort.spend(len(jobs) * 1e-6)
    left = [job for job in jobs if job not in greedy.draft.entries and job.preempts]
    own = [job for job in left if job.priority == priority]
    below = max((job.priority for job in left if job.priority < priority), default=None)
    lower = [job for job in left if job.priority == below]
    for_lower = _scarce(greedy, lower + own, effort) if lower else ()
    return for_lower or (_scarce(greedy, own, effort) if own[1:] else ()), for_lower


def _scarce(greedy: Greedy, jobs: list[Job], effort: Effort) -> Layers:
    """Every place of the jobs that have none to spare, once all that the first outranks is gone."""
    state, arrays, candidates = greedy.state, greedy.arrays, greedy.candidates
    victims = (
        candidates.legal(state.evictions.rights(jobs[0], state.tenants.root)) & candidates.present
    )
    if not victims.any():
        return ()
    jobs = [job for job in jobs if job.ready]
    rooms = arrays.free + candidates.freed(victims)
    supplies, tasks = [], sum(len(job.tasks) for job in jobs)
    for group in equal_tasks(state, jobs, by_limits=False):
        request = arrays.vector(group[0])
        nodes = np.flatnonzero(arrays.mask(state.eligible(group[0])) & fits(request, rooms))
        effort.spend(3e-5 + len(rooms) * 1e-8)
        if 0 < len(nodes) <= tasks:
            supplies.append((int(copies(request, rooms[nodes]).sum()), len(group), nodes))
    supplies.sort(key=lambda each: each[0])
    wanted, among, scarce = 0, np.zeros(len(rooms), dtype=np.bool_), []
    for places, count, nodes in supplies:
        wanted, among[nodes] = wanted + count, True
        if places <= wanted:
            scarce.append(np.flatnonzero(among))
    layers = scarce[-1:]
    for nodes in reversed(scarce):  # Each layer costs a search, so only much smaller ones count.
        if 2 * len(nodes) <= len(layers[-1]):
            layers.append(nodes)
    return tuple(node_set(nodes.tolist()) for nodes in layers)
