"""The route for small inputs: CP-SAT settles each job's turn, then the victims, with proof."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.solver.placement.greedy import Greedy
from apportion.solver.placement.turns import Turns
from apportion.solver.problem.costs import victims_of
from apportion.solver.problem.effort import Effort
from apportion.solver.problem.layout import Layout, Scope, equal_tasks, realise
from apportion.solver.problem.node_arrays import fits
from apportion.solver.problem.result import Result

if TYPE_CHECKING:
    from apportion.solver.cpsat.queries import Query

_LARGEST_MODEL = 1200  # Kinds of task times nodes, plus victims.
_MOST_TASKS = 400


def small_scope(greedy: Greedy) -> Scope | None:
    """All that could matter to the waiting jobs, if that is little enough for one model."""
    state, board, targets = greedy.state, greedy.board, greedy.targets
    jobs = [job for job in state.waiting if job.ready and job not in greedy.draft.entries]
    groups = equal_tasks(state, jobs, by_limits=True)
    tasks = sum(map(len, groups))
    if tasks > _MOST_TASKS or not board.exact:
        return None
    reach = targets.within_reach(jobs)
    freed = targets.freed(reach)
    possible = np.array(
        [
            board.mask(state.eligible(first)) & fits(board.vector(first), board.free + freed)
            for first, *_ in groups
        ],
        dtype=np.bool_,
    ).reshape(len(groups), len(board.free))
    nodes = np.asarray(possible.any(axis=0))
    if not state.ties and not greedy.reserved.holds and not state.promises:
        # Of nodes that are alike and hold no victim, no more can be used than there are tasks.
        dislikes = [greedy.packer.dislike(first, greedy.draft.neighbours) for first, *_ in groups]
        seen: Counter[object] = Counter()
        for node in np.flatnonzero(nodes & ~freed.any(axis=1)).tolist():
            rows = (board.free, board.size, board.leaving, possible.T, board.occupants > 0)
            liking = tuple(dislike[node] for dislike in dislikes if dislike is not None)
            kind = (*(row[node].tobytes() for row in rows), liking, state.nodes.pools(node))
            seen[kind] += 1
            nodes[node] = seen[kind] <= tasks
    limited = any(state.accounts.limit_postings(g[0], tuple(state.policy.pools)) for g in groups)
    victims = reach if limited else reach & targets.on_nodes(nodes)
    size = possible[:, nodes].sum() + victims.sum()
    return Scope(nodes, reach) if size <= _LARGEST_MODEL else None


class ExactRoute:
    def __init__(self, greedy: Greedy, scope: Scope, effort: Effort) -> None:
        self._greedy, self._scope, self._effort = greedy, scope, effort
        self._free: list[Job] = []  # Jobs that fit together with no victim at all.
        self._quiet: set[Job] = set()  # Those, and the jobs that fit in what victims leave over.
        self._proved = True

    def run(self) -> Result | None:
        """None if the choice of jobs could not be proved in time."""
        greedy = self._greedy
        turns = Turns(greedy.draft, self._admit)
        while self._proved and turns.take_next():
            pass
        starts = greedy.draft.starts
        chosen = greedy.rewind(greedy.pinned)
        if not self._proved:
            return None
        if not chosen:
            return Result(starts, jobs_proved=True, victims_proved=True)
        query = self._query([start.job for start in chosen], set(self._free))
        answer = query.cheapest(self._effort, chosen)
        costs = greedy.costs.starting(start.job for start in starts)
        if answer.starts is None or costs.of_plan(answer.starts) > costs.of_plan(starts):
            return Result(starts, jobs_proved=True, victims_proved=not victims_of(starts))
        best = self._with_soft_ties(query, self._sparing_riders(query, answer.starts))
        count = len(victims_of(best))
        floor = count * answer.proved if costs.counts_plainly else answer.fewest_victims
        return Result(best, True, answer.proved or not count, floor)

    def _sparing_riders(self, query: "Query", starts: list[Start]) -> list[Start]:
        """Jobs that can live on leftovers evict only where that costs less."""
        if not any(start.victims and start.job in self._quiet for start in starts):
            return starts
        strict = replace(query, quiet=self._quiet).cheapest(self._effort.part(0.5, 0.3), starts)
        cost = self._greedy.costs.of_plan
        as_cheap = strict.starts and cost(strict.starts) <= cost(starts)
        return strict.starts if strict.starts and as_cheap else starts

    def _with_soft_ties(self, query: "Query", starts: list[Start]) -> list[Start]:
        """The model knows no preferences among new tasks, so such tasks are placed again."""
        greedy, chosen = self._greedy, starts[self._greedy.pinned :]
        ties = greedy.draft.neighbours.ties
        slots = [
            ([work], [node])
            for start in chosen
            for work, node in start.tasks
            if start.victims or not (ties(work).likes or ties(work).spreads)
        ]
        if len(slots) == sum(len(start.nodes) for start in chosen):
            return starts
        quiet = {start.job for start in chosen if not start.victims}
        again = realise(greedy, query.jobs, Layout(slots, victims_of(starts)), quiet)
        cost = greedy.costs.of_plan
        return again if again and cost(again) == cost(starts) else starts

    def _admit(self, job: Job) -> bool:
        if not self._proved:
            return False
        if self._greedy.fit(job) or self._extend(job, {*self._quiet, job}):
            if self._is_free(job):
                self._free.append(job)
            self._quiet.add(job)
            return True
        if not self._greedy.targets.within_reach([job]).any():
            return False
        if self._extend(job, self._quiet):
            return True
        if len(self._quiet) > len(self._free) and self._extend(job, set(self._free), evictor=job):
            self._quiet = set(self._free)
            return True
        return False

    def _is_free(self, job: Job) -> bool:
        greedy = self._greedy
        if not greedy.draft.gone:
            return True
        chosen = greedy.rewind(greedy.pinned)
        jobs = [*self._free, job]
        possible = job.follows is None or job.follows in (*jobs, *greedy.draft.entries)
        free = possible and self._ask(jobs, jobs, None) is not None
        greedy.replace(greedy.pinned, chosen)
        return free

    def _extend(self, job: Job, quiet: Collection[Job], evictor: Job | None = None) -> bool:
        greedy = self._greedy
        chosen: Sequence[Start] = greedy.rewind(greedy.pinned)
        starts = self._ask([*(start.job for start in chosen), job], quiet, evictor)
        greedy.replace(greedy.pinned, starts[greedy.pinned :] if starts else chosen)
        return starts is not None

    def _ask(
        self, jobs: Sequence[Job], quiet: Collection[Job], evictor: Job | None
    ) -> list[Start] | None:
        answer = self._query(jobs, quiet, evictor).feasible(self._effort.part(0.5))
        self._proved = self._proved and (answer.proved or answer.starts is not None)
        return answer.starts

    def _query(
        self, jobs: Sequence[Job], quiet: Collection[Job], evictor: Job | None = None
    ) -> "Query":
        from apportion.solver.cpsat.queries import Query

        return Query(self._greedy, jobs, self._scope, quiet, evictor)
