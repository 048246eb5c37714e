"""Slurm's accounting records as jobs."""

from collections import Counter
from operator import attrgetter

from apportion.adapters.fields import FieldError, printable, show
from apportion.adapters.workloads.collector import Collector
from apportion.adapters.workloads.columns import GPU
from apportion.adapters.workloads.limits import MOST_SECONDS, MOST_TASKS_IN_JOB
from apportion.adapters.workloads.sacct_records import Record, read_records
from apportion.adapters.workloads.table import Table
from apportion.spec.model.workload import Submission, Workload
from apportion.spec.output.units import show_duration, show_names

# After any other state, the same ID is another job: IDs wrap round, or a finished job is rerun.
_MAY_CONTINUE = ("", "REQUEUED", "NODE_FAIL", "PREEMPTED", "RESIZING", "PENDING", "RUNNING")


def is_sacct_header(keys: set[str]) -> bool:
    return bool(keys & {"jobid", "jobidraw", "alloctres", "reqtres"}) and (
        len(keys) > 1 and "duration" not in keys
    )


def read_sacct(table: Table) -> Workload:
    collector = Collector(table)
    records = sorted(read_records(table), key=attrgetter("submit"))
    latest = max((max(r.submit, r.start or 0, r.end or 0) for r in records), default=0)
    maker = _JobMaker(collector, latest)
    for history in _histories(records):
        try:
            maker.add(history)
        except FieldError as error:
            last = history[-1]
            raise error.in_file(table.source, f"job {show(last.job_id)}", last.line) from None
    if maker.ignored:
        names = show_names([printable(name[:80]) for name in sorted(maker.ignored)])
        collector.notes.append(f"ignored the trackable resources {names}")
    return collector.workload()


def _histories(records: list[Record]) -> list[list[Record]]:
    """The records of each job, oldest first."""
    histories: list[list[Record]] = []
    by_id: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        key = record.cluster, record.job_id
        history = by_id.get(key)
        if history and history[-1].submit == record.submit and _is_retold(history[-1], record):
            history[-1] = max(history[-1], record, key=lambda each: each.elapsed or each.end or 0)
        elif history and history[-1].state in _MAY_CONTINUE:
            history.append(record)
        else:
            by_id[key] = [record]
            histories.append(by_id[key])
    return histories


def _is_retold(earlier: Record, later: Record) -> bool:
    """Exports of overlapping periods tell of one run twice."""
    return earlier.start == later.start or None in (earlier.start, later.start)


class _JobMaker:
    def __init__(self, collector: Collector, latest: int) -> None:
        self._collector, self._latest = collector, latest
        self._origin: int | None = None
        self._uses: Counter[str] = Counter()
        self.ignored: set[str] = set()

    def add(self, history: list[Record]) -> None:
        """Histories come in the order of their first submission."""
        runs = [(each, seconds) for each in history if (seconds := self._runtime(each))]
        if not runs:
            self._collector.tally("record", "skipped, as the job never started")
            return
        last, duration = runs.pop()
        while runs and runs[-1][0].state == "RESIZING":  # One run, told in parts.
            duration += runs.pop()[1]
        if self._origin is None:
            self._origin = history[0].submit
        submit = history[0].submit - self._origin
        if max(submit, duration) > MOST_SECONDS:
            raise FieldError("", f"its times pass the limit of {show_duration(MOST_SECONDS)}")
        if last.nodes > MOST_TASKS_IN_JOB:
            raise FieldError("", f"has more nodes than the limit of {MOST_TASKS_IN_JOB:,}")
        self._note(last, was_requeued=len(history) > 1)
        self._uses[last.job_id] += 1
        use = self._uses[last.job_id]
        shares = {name: -(-amount // last.nodes) for name, amount in last.tres.amounts.items()}
        job = Submission(
            name=last.job_id if use == 1 else f"{last.job_id}.{use}",
            tenant=last.tenant,
            class_name=last.class_name,
            submit=submit,
            duration=duration,
            tasks=last.nodes,
            request=self._collector.request(shares),
            max_runtime=last.limit,
        )
        self._collector.add(job, last.line)

    def _runtime(self, record: Record) -> int:
        """Zero only if it never started."""
        seconds = record.elapsed
        if seconds is None and record.start is not None:
            seconds = (self._latest if record.end is None else record.end) - record.start
            if seconds < 0:
                fix = "run sacct with TZ=UTC, so that no clock change falls between"
                raise FieldError("end", "is before its start", fix)
        if "[" in record.job_id:  # The tasks of an array that have not started.
            return 0
        has_run = record.was_allocated or record.state in ("COMPLETED", "FAILED")
        if has_run and seconds is None:
            raise FieldError("", "ran, but has no elapsed time and no start")
        return seconds or int(has_run)

    def _note(self, record: Record, was_requeued: bool) -> None:
        tres = record.tres
        self.ignored.update(tres.ignored)
        is_running = record.state in ("RUNNING", "SUSPENDED") or (
            record.elapsed is None and record.end is None
        )
        is_uneven = tres.amounts[GPU] % record.nodes > 0
        remarks = (
            (was_requeued, "requeued or resized, so read as the first submission and the last run"),
            (is_running, "still running, so cut off at the time of the export"),
            ("+" in record.job_id, "part of a heterogeneous job, but started on their own"),
            (is_uneven, "GPUs do not divide evenly among the nodes, so are rounded up"),
            (tres.names_gpu_type, "the type of GPU is ignored"),
        )
        for applies, remark in remarks:
            if applies:
                self._collector.tally("job", remark)
