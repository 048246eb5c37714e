"""The runs of jobs, found by name, by task and by state."""

from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Hashable, Iterator
from hashlib import sha256

from apportion.service.server.errors import RequestError
from apportion.service.server.leader.records import AttemptRecord, JobRecord, Progress, RecordTable
from apportion.service.wire.jobs import JobState


class Run:
    __slots__ = ("name", "progress", "record", "submission", "tenant")

    def __init__(self, record: JobRecord, progress: Progress) -> None:
        self.record, self.progress, self.submission = record, progress, record.submission
        self.tenant = record.submission.tenant or ""
        self.name = f"{self.tenant}/{record.submission.name}"

    @property
    def id(self) -> str:
        return f"{self.name}/{self.record.run}"

    @property
    def key(self) -> str:
        """Safe as a file's name, and not that of a forgotten run with the same number."""
        return sha256(f"{self.id}/{self.record.submitted}".encode()).hexdigest()[:32]

    @property
    def tasks(self) -> list[str]:
        """The kernel's names for them, by rank."""
        return [self.task(rank) for rank in range(self.submission.tasks)]

    def task(self, rank: int) -> str:
        return self.name if self.submission.tasks == 1 else f"{self.name}/{rank}"

    @property
    def attempt(self) -> AttemptRecord | None:
        """The one that has not ended."""
        attempts = self.progress.attempts
        return attempts[-1] if attempts and attempts[-1].ended is None else None

    @property
    def state(self) -> JobState:
        if attempt := self.attempt:
            return "stopping" if attempt.outcome else "running"
        return self.progress.result or "pending"

    @property
    def budget(self) -> str | None:
        return self.submission.budget and f"{self.tenant}/{self.submission.budget}"

    @property
    def kind(self) -> Hashable:
        """Equal for runs that wait for the same reason."""
        job = self.submission
        shape = frozenset(self.record.request.items()), frozenset(job.node_selector.items())
        return self.tenant, job.class_name, job.tasks, job.max_runtime, job.grace, job.budget, shape


def job_of(task: str) -> str:
    return "/".join(task.split("/")[:2])


class Runs:
    def __init__(self, jobs: RecordTable[JobRecord], progress: RecordTable[Progress]) -> None:
        self._jobs, self._progress = jobs, progress
        self._by_id: dict[str, Run] = {}
        self._order: list[Run] = []
        self.latest: dict[str, Run] = {}  # By name, as are the next three.
        self.live: dict[str, Run] = {}
        self.started: dict[str, Run] = {}
        self.budgeted: dict[str, Run] = {}
        self.results: Counter[tuple[str, JobState]] = Counter()  # Of the latest, by tenant.
        for key, record in sorted(jobs.items(), key=lambda item: item[1].serial):
            self._index(Run(record, progress.get(key) or Progress()))
        ended = (run for run in self._order if run.progress.result)
        self._ended = deque(sorted(ended, key=lambda run: run.progress.ended or 0))
        self.next_serial = self._order[-1].record.serial + 1 if self._order else 1

    def __iter__(self) -> Iterator[Run]:
        return iter(self._by_id.values())

    def find(self, name: str, number: int | None = None) -> Run:
        run = self.latest.get(name) if number is None else self.numbered(name, number)
        if run is None:
            what = f"job {name}" if number is None else f"run {number} of {name}"
            raise RequestError("not_found", f"there is no {what}")
        return run

    def numbered(self, name: str, number: int) -> Run | None:
        return self._by_id.get(f"{name}/{number}")

    def of_task(self, task: str) -> tuple[Run, int] | None:
        """The latest run that has such a task, and its rank."""
        if (run := self.latest.get(job_of(task))) is None:
            return None
        suffix = task[len(run.name) + 1 :]
        rank = int(suffix) if suffix.isdecimal() else 0
        return (run, rank) if rank < run.submission.tasks and run.task(rank) == task else None

    def after(self, serial: int) -> Iterator[Run]:
        order = self._order
        start = bisect_right(order, serial, key=lambda run: run.record.serial)
        runs = (order[place] for place in range(start, len(order)))
        return (run for run in runs if self.latest.get(run.name) is run)

    def add(self, record: JobRecord) -> Run:
        self._index(run := Run(record, Progress()))
        self._jobs[run.id] = record
        self.next_serial = record.serial + 1
        return run

    def save(self, run: Run) -> None:
        """Its progress has changed."""
        self._progress[run.id] = run.progress
        if run.attempt:
            self.started[run.name] = run
        else:
            self.started.pop(run.name, None)
        if run.progress.result and self.live.pop(run.name, None):
            self.budgeted.pop(run.name, None)
            self.results[run.tenant, run.progress.result] += 1
            self._ended.append(run)

    def drop_ended(self, before: int, most: int) -> list[Run]:
        dropped: list[Run] = []
        while self._ended and len(dropped) < most and (self._ended[0].progress.ended or 0) < before:
            dropped.append(run := self._ended.popleft())
            del self._by_id[run.id], self._jobs[run.id], self._progress[run.id]
            if self.latest.get(run.name) is run:
                self._supersede(run.name)
        if len(self._order) > 2 * len(self._by_id):
            self._order = list(self._by_id.values())
        return dropped

    def _index(self, run: Run) -> None:
        self._supersede(run.name)
        self._by_id[run.id] = self.latest[run.name] = run
        self._order.append(run)
        if run.progress.result:
            self.results[run.tenant, run.progress.result] += 1
            return
        self.live[run.name] = run
        if run.attempt:
            self.started[run.name] = run
        if run.budget:
            self.budgeted[run.name] = run

    def _supersede(self, name: str) -> None:
        if (run := self.latest.pop(name, None)) and run.progress.result:
            self.results[run.tenant, run.progress.result] -= 1
