"""A ledger's history as a workload, for `simulate` to replay under another policy."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from apportion.adapters.fields import FieldError
from apportion.adapters.workloads.placement import show_constraints
from apportion.core.state.work import Work
from apportion.service.audit.usage import Window
from apportion.spec.model import events as kinds
from apportion.spec.model.amounts import SLOTS
from apportion.spec.model.constraints import Constraints
from apportion.spec.model.events import Event
from apportion.spec.model.workload import Submission, Workload
from apportion.spec.output.units import show_count


@dataclass(slots=True)
class _Run:
    """One task's work: its last attempt, and what earlier ones had saved."""

    saved: int = 0
    unsaved: int | None = None  # None until an attempt has ended.
    since: int | None = None  # When the running attempt started, or last saved.

    def seconds(self, now: int) -> int | None:
        unsaved = self.unsaved if self.since is None else max(0, now - self.since)
        return None if unsaved is None else self.saved + unsaved


class Chronicle:
    """The jobs that were submitted within a window."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._jobs: list[tuple[Submission, list[_Run]]] = []
        self._runs: dict[str, _Run] = {}
        self._notes: Counter[str] = Counter()

    def submitted(self, works: Sequence[Work], at: int) -> None:
        runs = {work.name: _Run() for work in works}
        for name in runs:
            self._runs.pop(name, None)  # A forgotten task's.
        if self._window.holds(at):
            self._runs.update(runs)
            self._jobs.append((self._submission(works, at), list(runs.values())))

    def see(self, event: Event) -> None:
        match event:
            case kinds.Placed(after=()) if run := self._runs.get(event.task):
                run.since = event.at
            case kinds.Checkpointed() if run := self._runs.get(event.task):
                run.saved, run.since = run.seconds(event.at) or 0, event.at
            case kinds.Released() | kinds.LeaseExpired() | kinds.Finished():
                if run := self._runs.get(event.task):
                    run.unsaved, run.since = (run.seconds(event.at) or 0) - run.saved, None

    def workload(self, source: str, end: int) -> Workload:
        notes, jobs = Counter(self._notes), []
        begin = min((job.submit for job, _ in self._jobs), default=0)
        taken: Counter[str] = Counter()
        for job, runs in self._jobs:
            seconds = [each for run in runs if (each := run.seconds(end)) is not None]
            if not seconds:
                notes["left out for never having started"] += 1
                continue
            if any(run.since is not None for run in runs):
                notes["still running, with the time so far as the duration"] += 1
            taken[job.name] += 1
            name = job.name if taken[job.name] == 1 else f"{job.name} ({taken[job.name]})"
            duration = max(1, *seconds)
            jobs.append(replace(job, name=name, submit=job.submit - begin, duration=duration))
        told = tuple(f"{show_count(count, 'job')} {what}" for what, count in notes.items())
        return Workload(jobs=tuple(jobs), source=source, notes=told)

    def _submission(self, works: Sequence[Work], at: int) -> Submission:
        first, task = works[0], works[0].task
        constraints = task.constraints
        try:
            show_constraints(constraints, first.tenant.name, task.class_name)
        except FieldError:
            constraints = Constraints()
            self._notes["without constraints that a workload cannot hold"] += 1
        if any(work.request != first.request for work in works):
            self._notes["with every task as large as the first"] += 1
        return Submission(
            name=task.gang or task.name,
            tenant=first.tenant.name,
            class_name=task.class_name,
            submit=at,
            duration=None,
            tasks=len(works),
            request={key: amount for key, amount in task.request.items() if key != SLOTS},
            constraints=constraints,
            priority=task.priority,
            grace=task.grace,
            max_runtime=task.max_runtime,
            preemptible=not task.opts_out,
            repeatable=task.repeatable,
        )
