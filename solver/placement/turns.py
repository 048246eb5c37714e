"""Gives each waiting job its turn (rule 4), and another when its chances have improved."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from heapq import heappop, heappush

from apportion.core.queue.order import Queue
from apportion.core.state.draft import Draft
from apportion.core.state.jobs import Job
from apportion.core.state.work import Work


class Turns:
    def __init__(
        self,
        draft: Draft,
        admit: Callable[[Job], bool],
        may_gain: Callable[[Job, Sequence[Work]], bool] = lambda _job, _victims: True,
        among: Iterable[Job] | None = None,
    ) -> None:
        """`may_gain` says whether another's victims earn a job that was passed over a new try."""
        self._draft, self._state, self._admit, self._may_gain = draft, draft.state, admit, may_gain
        self.queue = Queue(draft.state, draft.entries, among)
        self._passed: dict[Hashable, list[tuple[int, Job]]] = {}  # By signature, in turn.
        self._order_matters: dict[Hashable, None] = {}
        self._turn = 0

    def give(self, job: Job) -> None:
        """The turn of a job that the queue has handed out."""
        is_like_a_failure = self._passed and self._state.signature(job) in self._passed
        if not is_like_a_failure and self._admit(job):
            self.queue.chose(job)
            self._retry(self._improved_by(job))
        else:
            signature = self._state.signature(job)
            self._turn += 1
            self._passed.setdefault(signature, []).append((self._turn, job))
            if any(self._draft.neighbours.ties(work).order_matters for work in job.tasks):
                self._order_matters[signature] = None

    def retry_all(self) -> None:
        self._retry(self._passed)

    def _improved_by(self, job: Job) -> list[Hashable]:
        if victims := self._draft.entries[job].start.victims:
            passed = self._passed.items()
            return [signature for signature, jobs in passed if self._may_gain(jobs[0][1], victims)]
        return [signature for signature in self._order_matters if signature in self._passed]

    def _retry(self, signatures: Iterable[Hashable]) -> None:
        due: dict[int, Hashable] = {}  # By the turn of its first job.
        turns: list[int] = []
        while True:
            for signature in signatures:
                if (turn := self._passed[signature][0][0]) not in due:
                    due[turn] = signature
                    heappush(turns, turn)
            if not turns:
                return
            signature, signatures = due.pop(heappop(turns)), ()
            waiting = self._passed[signature]
            if self._admit(job := waiting[0][1]):
                self.queue.chose(job)
                del waiting[0]
                if not waiting:
                    del self._passed[signature]
                signatures = self._improved_by(job) + [signature] * bool(waiting)
