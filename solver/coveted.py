"""The nodes that a tier should leave alone if it can, so that later jobs may still clear them."""

import numpy as np

from apportion.core.nodes import NodeSet, node_set
from apportion.core.state import Rights
from apportion.solver.board import copies, fits
from apportion.solver.effort import Effort
from apportion.solver.greedy import Greedy
from apportion.solver.layout import equal_tasks


def coveted_below(greedy: Greedy, priority: int, effort: Effort) -> NodeSet:
    """Every place of those jobs of the next priority down that have no more places than they need.

    The cheapest victim for several small jobs is one that fills a node. Yet a large job may be
    able to clear no other node, and starting it comes before sparing victims (rules 4 and 6).
    """
    state, board, targets = greedy.state, greedy.board, greedy.targets
    effort.spend(len(state.waiting) * 2e-7)
    lower = [job for job in state.waiting if job.priority < priority and job.preempts]
    highest = max((job.priority for job in lower), default=None)
    jobs = [j for j in lower if j.priority == highest and j.ready and j not in greedy.draft.entries]
    if not jobs:
        return 0
    prey = targets.legal(Rights.of(jobs[0], state.tenants.root)) & targets.present
    if not prey.any():
        return 0
    rooms = board.free + targets.freed(prey)
    supplies, tasks = [], sum(len(job.tasks) for job in jobs)
    for group in equal_tasks(state, jobs, by_limits=False):
        request = board.vector(group[0])
        nodes = np.flatnonzero(board.mask(state.eligible(group[0])) & fits(request, rooms))
        effort.spend(3e-5 + len(rooms) * 1e-8)
        if 0 < len(nodes) <= tasks:
            supplies.append((int(copies(request, rooms[nodes]).sum()), len(group), nodes))
    supplies.sort(key=lambda each: each[0])
    wanted = np.cumsum([count for _, count, _ in supplies])
    scarce = [n + 1 for n, (places, *_) in enumerate(supplies) if places <= wanted[n]]
    return node_set({n for *_, nodes in supplies[: max(scarce, default=0)] for n in nodes.tolist()})
