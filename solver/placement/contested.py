"""The nodes that a tier should leave alone if it can, so that later jobs may still clear them."""

import numpy as np

from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet, node_set
from apportion.core.state.state import Rights
from apportion.solver.placement.greedy import Greedy
from apportion.solver.problem.effort import Effort
from apportion.solver.problem.layout import equal_tasks
from apportion.solver.problem.node_arrays import copies, fits

Coveted = tuple[NodeSet, ...]
"""Each set lies within the one before, and is to be used after the rest of that."""


def coveted(greedy: Greedy, priority: int, effort: Effort) -> tuple[Coveted, Coveted]:
    """The nodes to use last while jobs of this priority start, and when their victims are settled.

    The cheapest victim for several small jobs is one that fills a node. Yet a large job may be
    able to clear no other node, and starting it comes before sparing victims (rules 4 and 6).
    """
    if effort.spent or greedy.state.policy.priority_scope != "global" or not greedy.state.staying:
        return (), ()
    effort.spend(len(greedy.state.waiting) * 1e-6)
    left = [job for job in greedy.state.waiting if job not in greedy.draft.entries and job.preempts]
    own = [job for job in left if job.priority == priority]
    below = max((job.priority for job in left if job.priority < priority), default=None)
    heirs = [job for job in left if job.priority == below]
    for_heirs = _scarce(greedy, heirs + own, effort) if heirs else ()
    return for_heirs or (_scarce(greedy, own, effort) if own[1:] else ()), for_heirs


def _scarce(greedy: Greedy, jobs: list[Job], effort: Effort) -> Coveted:
    """Every place of the jobs that have none to spare, once all that the first outranks is gone."""
    state, board, targets = greedy.state, greedy.board, greedy.targets
    prey = targets.legal(Rights.of(jobs[0], state.tenants.root)) & targets.present
    if not prey.any():
        return ()
    jobs = [job for job in jobs if job.ready]
    rooms = board.free + targets.freed(prey)
    supplies, tasks = [], sum(len(job.tasks) for job in jobs)
    for group in equal_tasks(state, jobs, by_limits=False):
        request = board.vector(group[0])
        nodes = np.flatnonzero(board.mask(state.eligible(group[0])) & fits(request, rooms))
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
