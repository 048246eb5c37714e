"""Moves of a few starts that need no model: for a stuck task, and for a tighter packing."""

from itertools import islice

import numpy as np

from apportion.core.commit.kernel import review
from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet
from apportion.solver.placement.greedy import Greedy
from apportion.solver.preemption.layout import Layout, realise
from apportion.solver.problem.effort import Effort
from apportion.solver.problem.node_arrays import fits
from apportion.spec.model.proposal import Refusal

_NODES_TRIED = 8


def displace(greedy: Greedy, job: Job, effort: Effort) -> bool:
    """Empty part of one node by moving its newcomers elsewhere, and start the job there.

    Nothing may be evicted yet.
    """
    if greedy.reserved.holds:
        return False
    arrays, (work,) = greedy.arrays, job.tasks
    request = arrays.vector(work)
    nodes = np.flatnonzero(
        arrays.mask(greedy.draft.open_to(work)) & fits(request, arrays.initially_free)
    )
    lack = (np.maximum(request - arrays.free[nodes], 0) / np.maximum(request, 1)).sum(axis=1)
    largest = [
        max((j.tasks[0].share for j in greedy.arrivals[node]), default=0) for node in nodes.tolist()
    ]
    effort.spend(len(nodes) * 5e-6)
    ranked = sorted(zip(largest, lack.tolist(), nodes.tolist(), strict=True))
    by_lack = sorted(ranked, key=lambda option: option[1])
    options = dict.fromkeys(node for *_, node in (*by_lack[:_NODES_TRIED], *ranked[:_NODES_TRIED]))
    return any(_vacate(greedy, job, node, effort) for node in options)


def _vacate(greedy: Greedy, job: Job, node: int, effort: Effort) -> bool:
    state, arrays = greedy.state, greedy.arrays
    elsewhere: NodeSet = state.nodes.by_pools[state.nodes.pools(node)] & ~(1 << node)
    pinned = set(islice(greedy.draft.entries, greedy.pinned))
    moved = []
    for other in list(greedy.arrivals[node]):
        if fits(arrays.vector(job.tasks[0]), arrays.free[node]):
            break
        work, *mates = other.tasks
        if not (mates or work in state.ties or other in pinned):
            effort.spend(3e-4)
            if (target := greedy.best_node(other, work, elsewhere)) is not None:
                greedy.move(other, target)
                moved.append(other)
    if moved and greedy.fit(job):
        return True
    for other in moved:
        greedy.move(other, node)
    return False


def repack(greedy: Greedy, starts: list[Start]) -> list[Start]:
    """CP-SAT knows nothing of packing, so each job that it placed without victims picks again."""
    for place, start in list(enumerate(starts))[greedy.pinned :]:
        if len(start.nodes) > 1 and not start.victims:
            earlier, later = starts[:place], starts[place + 1 :]
            greedy.load(earlier + later)
            if greedy.fit(start.job):
                again = [*earlier, greedy.draft.entries[start.job].start, *later]
                starts = starts if isinstance(review(greedy.state, again), Refusal) else again
    greedy.load(starts)
    state = greedy.state
    for start in starts[greedy.pinned :]:
        if len(start.nodes) == 1 and not start.victims:
            (work, node), nodes = start.tasks[0], state.nodes
            greedy.end_trial(start.job, {work: node})
            best = greedy.best_node(start.job, work, nodes.by_pools[nodes.pools(node)])
            greedy.place_on_trial(work, node)
            if best is not None and best != node:
                greedy.move(start.job, best)
                if isinstance(review(state, greedy.draft.starts), Refusal):
                    greedy.move(start.job, node)
    return greedy.draft.starts


def eject(greedy: Greedy, job: Job, since: int, effort: Effort) -> bool:
    """Give the job a node that starts from the `since`th on have used, and start those again."""
    arrays, candidates, starts = greedy.arrays, greedy.candidates, greedy.draft.starts
    reach = candidates.within_reach([job])
    rooms = arrays.initially_free + candidates.freed(reach)
    possible = arrays.mask(greedy.state.eligible(job.tasks[0])) & fits(
        arrays.vector(job.tasks[0]), rooms
    )
    possible[[node for start in starts[:since] for node in start.nodes]] = False
    cleared = {victim.node for victim in greedy.draft.gone}
    used = [node for node in np.flatnonzero(possible).tolist() if greedy.arrivals[node]]
    used.sort(key=lambda node: max(other.tasks[0].share for other in greedy.arrivals[node]))
    for node in used[:_NODES_TRIED]:
        if effort.spent:
            break
        out = dict(greedy.arrivals[node])
        effort.spend((len(starts) - since) * 2.5e-4 + len(out) * 1e-3)
        greedy.load([start for start in starts if start.job not in out])
        victims = [candidates.works[i] for i in candidates.on(node) if reach[i]]
        layout = Layout([(job.tasks, [node])], victims)
        if found := realise(greedy, [job, *out], layout, () if node in cleared else out):
            greedy.load(found)
            return True
        greedy.load(starts)
    return False
