"""Ways to fit one more job by moving the jobs already chosen (rule 4), on a large input."""

from itertools import islice

import numpy as np

from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet
from apportion.solver.lp.columns import UNIT
from apportion.solver.lp.diving import Diver
from apportion.solver.placement.greedy import Greedy
from apportion.solver.problem.effort import Effort
from apportion.solver.problem.layout import Scope
from apportion.solver.problem.node_arrays import fits

_NODES_TRIED = 8
_MOST_REPLANNED = 60


def displace(greedy: Greedy, job: Job, effort: Effort) -> bool:
    """Empty part of one node by moving its newcomers elsewhere, and start the job there."""
    if len(job.tasks) > 1 or greedy.reserved.holds:
        return False
    board, (work,) = greedy.board, job.tasks
    request = board.vector(work)
    # A node with victims is left alone: they might no longer be needed.
    possible = board.mask(greedy.draft.open_to(work)) & fits(request, board.initially_free)
    possible[[victim.node for victim in greedy.draft.gone]] = False
    nodes = np.flatnonzero(possible)
    lack = (np.maximum(request - board.free[nodes], 0) / np.maximum(request, 1)).sum(axis=1)
    largest = [
        max((j.tasks[0].share for j in greedy.arrivals[node]), default=0) for node in nodes.tolist()
    ]
    effort.spend(len(nodes) * 5e-6)
    ranked = sorted(zip(largest, lack.tolist(), nodes.tolist(), strict=True))
    by_lack = sorted(ranked, key=lambda option: option[1])
    options = dict.fromkeys(node for *_, node in (*by_lack[:_NODES_TRIED], *ranked[:_NODES_TRIED]))
    return any(_vacate(greedy, job, node, effort) for node in options)


def _vacate(greedy: Greedy, job: Job, node: int, effort: Effort) -> bool:
    state, board = greedy.state, greedy.board
    elsewhere: NodeSet = state.nodes.by_pools[state.nodes.pools(node)] & ~(1 << node)
    pinned = set(islice(greedy.draft.entries, greedy.pinned))
    moved = []
    for other in list(greedy.arrivals[node]):
        if fits(board.vector(job.tasks[0]), board.free[node]):
            break
        (work, *mates), start = other.tasks, greedy.draft.entries[other].start
        if not (mates or start.victims or work in state.ties or other in pinned):
            effort.spend(3e-4)
            if (target := greedy.best_node(other, work, elsewhere)) is not None:
                greedy.move(other, target)
                moved.append(other)
    if moved and greedy.fit(job):
        return True
    for other in moved:
        greedy.move(other, node)
    return False


def replan(greedy: Greedy, job: Job, since: int, effort: Effort) -> bool:
    """Have CP-SAT place the job together with the latest ones, on their nodes and a few more."""
    board, targets = greedy.board, greedy.targets
    recent = greedy.draft.starts[since:]
    while sum(len(start.nodes) for start in recent) > _MOST_REPLANNED:
        recent = recent[max(1, len(recent) - _MOST_REPLANNED) :]
    if len(job.tasks) > _MOST_REPLANNED:
        return False
    from apportion.solver.cpsat.queries import Query

    count = len(greedy.draft.entries) - len(recent)
    greedy.rewind(count)
    jobs = [*(start.job for start in recent), job]
    quiet = {start.job for start in recent if not start.victims}
    reach = targets.within_reach(each for each in jobs if each not in quiet) & targets.present
    costs = greedy.costs.starting([*greedy.draft.entries, *jobs])
    nodes = np.zeros(len(board.free), dtype=np.bool_)
    nodes[[node for start in recent for node in start.nodes]] = True
    for work in {greedy.state.shape(w): w for each in jobs for w in each.tasks}.values():
        allowed = board.mask(greedy.state.eligible(work))
        promising = targets.promising(work, reach, allowed, costs)
        nodes[list(islice(promising, len(job.tasks) + 2 if work in job.tasks else 2))] = True
        effort.spend(1e-3)
    scope = Scope(nodes, targets.on_nodes(nodes))
    # It evicts only if it cannot do without; `quiet` keeps the others from evicting for it.
    for silent in ({*quiet, job}, quiet) if targets.within_reach([job]).any() else ({*quiet, job},):
        if starts := Query(greedy, jobs, scope, silent).feasible(effort.part(0.5)).starts:
            greedy.replace(greedy.pinned, starts[greedy.pinned :])
            return True
    greedy.replace(count, recent)
    return False


def repack(greedy: Greedy, job: Job, since: int, effort: Effort) -> bool:
    """Have the pattern LP choose anew the victims of the job and of all since the first evictor.

    That frees the disruption budgets and the nodes which one-at-a-time choices have wasted.
    """
    starts, targets = greedy.draft.starts, greedy.targets
    count = next((n for n in range(since, len(starts)) if starts[n].victims), None)
    if count is None or not greedy.board.exact or not targets.within_reach([job]).any():
        return False
    recent = greedy.rewind(count)
    jobs = [*(start.job for start in recent), job]
    among = targets.within_reach(jobs) & targets.present
    diver = Diver(greedy, jobs, among, (), effort)
    master = diver.master(UNIT * targets.toll, (), effort)
    if master.places_all and (found := diver.dive(master)):
        greedy.replace(greedy.pinned, found[greedy.pinned :])
        return True
    greedy.replace(count, recent)
    return False
