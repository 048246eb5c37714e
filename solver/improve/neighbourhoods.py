"""The parts of a plan that a search may change."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.solver.placement.greedy import Greedy
from apportion.solver.preemption.layout import Scope
from apportion.solver.problem.node_arrays import fits
from apportion.solver.problem.shapes import equal_tasks

_LARGEST_MODEL = 1200  # Kinds of task times nodes, plus victims.
_MOST_TASKS = 400
MOST_MOVED = 60  # Tasks, for the sake of a stuck job.


@dataclass(frozen=True, slots=True)
class Neighbourhood:
    """Jobs that are placed anew, on top of the starts that are kept."""

    kept: list[Start]
    jobs: list[Job]
    quiet: Collection[Job] = ()  # Jobs that may have no victims of their own.
    plan: list[Start] | None = None  # The best so far; None while the last job is stuck.
    scope: Scope | None = None  # All that could matter to them, if one model can hold that.
    evictor: Job | None = None  # A job that must have victims.


def around_stuck(starts: list[Start], since: int, job: Job) -> Neighbourhood:
    """The job, and the latest of the starts from the `since`th on."""
    first, tasks = len(starts), 0
    while first > since and (tasks := tasks + len(starts[first - 1].nodes)) <= MOST_MOVED:
        first -= 1
    quiet = {start.job for start in starts[first:] if not start.victims}
    return Neighbourhood(starts[:first], [*(start.job for start in starts[first:]), job], quiet)


def around_victims(greedy: Greedy, plan: list[Start], earlier: Collection[Job]) -> Neighbourhood:
    """The jobs after the `earlier` ones that evict, share a node with victims, or are tied."""
    cleared = {v.node for start in plan if start.job not in earlier for v in start.victims}
    ties = greedy.draft.neighbours.ties

    def stays(start: Start) -> bool:
        tied = start.job.follows or any(ties(work).order_matters for work in start.job.tasks)
        return start.job in earlier or not (start.victims or tied or cleared & set(start.nodes))

    return Neighbourhood(list(filter(stays, plan)), [s.job for s in plan if not stays(s)], (), plan)


def whole_scope(greedy: Greedy) -> Scope | None:
    """All that could matter to the waiting jobs, if that is little enough for one model."""
    state, arrays, candidates = greedy.state, greedy.arrays, greedy.candidates
    jobs = [job for job in state.waiting if job.ready and job not in greedy.draft.entries]
    tasks = sum(len(job.tasks) for job in jobs)
    if tasks > _MOST_TASKS or not arrays.exact:
        return None
    firsts = [group[0] for group in equal_tasks(state, jobs, by_limits=True)]
    reach = candidates.within_reach(jobs)
    freed = candidates.freed(reach)
    rooms = arrays.free + freed
    possible = np.array(
        [arrays.mask(state.eligible(w)) & fits(arrays.vector(w), rooms) for w in firsts]
    )
    nodes = np.asarray(possible.any(axis=0))
    if (
        not state.ties
        and not greedy.reserved.holds
        and not state.promises
        and not state.reservations
    ):
        # Of nodes that are alike and hold no victim, no more can be used than there are tasks.
        dislikes = [greedy.packer.dislike(work, greedy.draft.neighbours) for work in firsts]
        rows = [arrays.free, arrays.size, arrays.leaving, possible.T, arrays.occupants > 0]
        rows += [dislike for dislike in dislikes if dislike is not None]
        seen: Counter[object] = Counter()
        for node in np.flatnonzero(nodes & ~freed.any(axis=1)).tolist():
            kind = (*(row[node].tobytes() for row in rows), state.nodes.pools(node))
            seen[kind] += 1
            nodes[node] = seen[kind] <= tasks
    limited = any(state.accounts.limit_postings(work, tuple(state.policy.pools)) for work in firsts)
    victims = reach if limited else reach & candidates.on_nodes(nodes)
    size = possible[:, nodes].sum() + victims.sum()
    return Scope(nodes, reach) if size <= _LARGEST_MODEL else None
