"""Gives each waiting job its turn (rule 4), and another when its chances have improved."""

from collections.abc import Callable, Hashable

from apportion.core.draft import Draft
from apportion.core.jobs import Job
from apportion.core.order import Queue


class Turns:
    def __init__(self, draft: Draft, admit: Callable[[Job], bool]) -> None:
        self._draft, self._state, self._admit = draft, draft.state, admit
        self.queue = Queue(draft.state, draft.entries)
        self._passed: dict[Hashable, list[tuple[int, Job]]] = {}  # By signature, in turn.
        self._order_matters: dict[Hashable, None] = {}
        self._turn = 0

    @property
    def passed_over(self) -> list[Job]:
        """One of each kind of job that has not started."""
        return [jobs[0][1] for jobs in self._passed.values()]

    def take_next(self) -> bool:
        """Returns False once every job has had its turn."""
        if not (job := self.queue.pop()):
            return False
        signature = self._state.signature(job)
        if signature not in self._passed and self._admit(job):
            self._chose(job)
        else:
            self._turn += 1
            self._passed.setdefault(signature, []).append((self._turn, job))
            if any(self._draft.neighbours.ties(work).order_matters for work in job.tasks):
                self._order_matters[signature] = None
        return True

    def retry_all(self) -> None:
        self._retry(dict.fromkeys(self._passed))

    def _chose(self, job: Job) -> None:
        self.queue.chose(job)
        self._retry(self._improved_by(job))

    def _improved_by(self, job: Job) -> dict[Hashable, None]:
        if self._draft.entries[job].start.victims:
            return dict.fromkeys(self._passed)
        return {signature: None for signature in self._order_matters if signature in self._passed}

    def _retry(self, signatures: dict[Hashable, None]) -> None:
        while signatures:
            signature = min(signatures, key=lambda each: self._passed[each][0][0])
            waiting = self._passed[signature]
            if not self._admit(job := waiting[0][1]):
                del signatures[signature]
                continue
            self.queue.chose(job)
            del waiting[0]
            if not waiting:
                del self._passed[signature], signatures[signature]
            signatures.update(self._improved_by(job))
