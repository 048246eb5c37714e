"""The quick route, run beside a search, so that the search does not fall behind it (rule 4)."""

from collections.abc import Iterator
from functools import cached_property

from apportion.core.state.jobs import Job
from apportion.solver.placement.greedy import Greedy
from apportion.solver.problem.costs import victims_of
from apportion.solver.problem.effort import Effort
from apportion.solver.quick import QuickPass

_SECONDS_PER_START = 5e-4


class Pacemaker:
    """The two choose victims differently, so either may strand a job that the other starts.

    The quick pass runs only as far as it is asked to, and no further once the search is ahead
    or the time is up.
    """

    def __init__(self, greedy: Greedy, effort: Effort) -> None:
        self._greedy, self._effort = greedy, effort
        self._started: list[Job] = list(greedy.draft.entries)[: greedy.pinned]
        self._agreed = greedy.pinned  # The search too has started this many of those.
        self._overtaken = False

    def catch_up(self, job: Job, tier_begins: int) -> bool:
        """If the quick pass starts the jobs so far and then this one, take over its starts."""
        greedy, count = self._greedy, len(self._greedy.draft.entries)
        if self._overtaken or not greedy.draft.gone:
            return False
        self._overtaken = not self._has_same_jobs(count)
        if self._overtaken or self._job_at(count) is not job:
            return False
        starts = self._rival.draft.starts[: count + 1]
        earlier = set(self._started[:tier_begins])
        ours, theirs = (
            greedy.costs.of(victims_of([start for start in plan if start.job in earlier]))
            for plan in (greedy.draft.starts, starts)
        )
        self._overtaken = ours < theirs or starts[-1].job is not job
        if not self._overtaken:
            greedy.replace(greedy.pinned, starts[greedy.pinned :])
        return not self._overtaken

    def _has_same_jobs(self, count: int) -> bool:
        while self._agreed < count and self._job_at(self._agreed) in self._greedy.draft.entries:
            self._agreed += 1
        return self._agreed == count

    def _job_at(self, position: int) -> Job | None:
        while len(self._started) <= position:
            if not self._effort.seconds_left or not (job := next(self._pass, None)):
                return None
            self._started.append(job)
            self._effort.spend(_SECONDS_PER_START * len(job.tasks))
        return self._started[position]

    @cached_property
    def _rival(self) -> Greedy:
        return Greedy(self._greedy.state)

    @cached_property
    def _pass(self) -> Iterator[Job]:
        return QuickPass(self._rival).run()
