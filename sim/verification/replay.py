"""Runs a counterexample as `simulate` would, and tells its story if it comes to its bad end."""

from collections.abc import Callable, Iterator
from itertools import groupby

from msgspec.structs import replace

from apportion.adapters.workloads import parse_workload, write_workload
from apportion.proofs.policy.counterexamples.workload import USUAL_GRACE
from apportion.proofs.policy.findings import (
    AllRun,
    Candidate,
    Evicts,
    NeverFinishes,
    Starves,
    WaitsLonger,
)
from apportion.sim.engine import Engine
from apportion.sim.record import JobRecord, Record, held_by
from apportion.sim.scenarios.scenario import Scenario
from apportion.sim.schedulers import choice
from apportion.spec.errors import InputError
from apportion.spec.model.amounts import total
from apportion.spec.model.events import EvictionReason
from apportion.spec.model.workload import Workload
from apportion.spec.output.units import show_amounts, show_count, show_duration, show_names
from apportion.spec.output.verification import Counterexample

_MOST_LINES = 8
_MOST_PASSES = 4000  # Or one run could take the time of all the others.


class _TooLongError(Exception):
    """A run that is given up shows nothing."""


class _SettledError(Exception):
    """The rest of a run could not change what it shows."""


def replay(
    candidate: Candidate, now: Scenario, before: Callable[[], Scenario], check: Callable[[], object]
) -> Counterexample | None:
    """It is the file's text that is run, so that a user's run is this one.

    `before` has the old policy and cluster. `check` raises once time is up.
    """
    try:
        text = write_workload(Workload(jobs=candidate.jobs))
        workload = parse_workload(text)
    except InputError:  # A name, or a size, that a workload file cannot hold.
        return None
    end = candidate.end

    def under(setting: Scenario) -> Record:
        scenario = replace(setting, workload=workload, until=candidate.until)
        engine = Engine(scenario, choice.scheduler("apportion", None), 0, None)

        def watch() -> None:
            check()
            if engine.record.cycles > _MOST_PASSES:
                raise _TooLongError
            if _is_settled(candidate, engine.record):
                raise _SettledError

        try:
            return engine.run(watch)
        except _SettledError:
            return engine.stop()

    try:
        record = under(now)
        if isinstance(end, WaitsLonger):
            ending = _waits_longer(end, record, under(before()))
        elif (ending := _ending(candidate, record)) and candidate.only_now:
            if _ending(candidate, under(before())):
                return None
            ending += " Under the old policy it is not." * isinstance(end, Evicts)
    except _TooLongError:
        return None
    return Counterexample(story=(*_story(record), ending), workload=text) if ending else None


def _is_settled(candidate: Candidate, record: Record) -> bool:
    if len(record.jobs) < len(candidate.jobs):
        return False
    started = {job.submission.name for job in record.jobs if job.attempts}
    match end := candidate.end:
        case Starves():
            return started.issuperset(end.jobs)
        case WaitsLonger():
            return end.job in started
        case AllRun():
            return len(started) == len(record.jobs)
    return _ending(candidate, record) is not None


def _ending(candidate: Candidate, record: Record) -> str | None:
    end, is_cut_short = candidate.end, candidate.until is not None
    jobs = {job.submission.name: job for job in record.jobs}
    match end:
        case Evicts():
            return next((told for name in end.victims if (told := _evicted(end, jobs[name]))), None)
        case Starves():
            return next(
                filter(None, (_starved(end, jobs[n], record, is_cut_short) for n in end.jobs)), None
            )
        case NeverFinishes():
            return next(filter(None, (_in_vain(jobs[name]) for name in end.jobs)), None)
    if not all(job.attempts for job in record.jobs):
        return None
    at = max(job.attempts[0].start for job in record.jobs)
    held = show_amounts(total(held_by(job.submission) for job in record.jobs))
    firsts = (job.attempts[0] for job in record.jobs)
    together = all(at < first.end or first.outcome == "running" for first in firsts)
    return f"At {show_duration(at)} all of it runs: {held}." if together else None


def _evicted(end: Evicts, job: JobRecord) -> str | None:
    for attempt in job.attempts:
        ran = attempt.end - job.submission.grace - attempt.start
        in_time = end.before is None or ran < end.before
        if attempt.outcome == "evicted" and attempt.reason == end.reason and in_time:
            return (
                f"After running for {show_duration(max(0, ran))}, {job.submission.name} is evicted "
                f"for {attempt.evicted_for} ({attempt.reason})."
            )
    return None


def _in_vain(job: JobRecord) -> str | None:
    name, ended = job.submission.name, [a for a in job.attempts if a.outcome != "running"]
    if not ended or any(attempt.reason is not EvictionReason.STARVATION for attempt in ended):
        return None
    if job.state == "failed":
        return f"{name} has to yield, and so fails."
    if len(ended) < 2 or any(attempt.lost < attempt.end - attempt.start for attempt in ended):
        return None
    return f"{name} has to yield {len(ended)} times in a row, and loses all its work each time."


def _wait(job: JobRecord, record: Record) -> int:
    return (job.attempts[0].start if job.attempts else record.end) - job.submission.submit


def _starved(end: Starves, job: JobRecord, record: Record, is_cut_short: bool) -> str | None:
    name = job.submission.name
    if not job.attempts and is_cut_short:
        waits = f"{name} still waits after {show_duration(_wait(job, record))}"
        return f"{waits} ({job.cause})." if job.cause else f"{waits}."
    if not job.attempts:
        return f"{name} never starts ({job.cause})." if job.cause else f"{name} never starts."
    if end.within is not None and (wait := _wait(job, record)) > end.within:
        return f"{name} starts only after {show_duration(wait)}."
    return None


def _waits_longer(end: WaitsLonger, now: Record, before: Record) -> str | None:
    new, old = (
        _wait(next(job for job in record.jobs if job.submission.name == end.job), record)
        for record in (now, before)
    )
    told = f"{end.job} waits {show_duration(new)}; under the old policy, {show_duration(old)}."
    return told if new > old else None


def _story(record: Record) -> Iterator[str]:
    def act(job: JobRecord) -> tuple[object, ...]:
        each = job.submission
        return each.submit, each.tenant, each.class_name, each.duration

    acts = [list(jobs) for _, jobs in groupby(record.jobs, act)]
    for jobs in acts[: _MOST_LINES - 1] if len(acts) > _MOST_LINES else acts:
        yield _line(jobs)
    if len(acts) > _MOST_LINES:
        yield f"And so on, for {sum(map(len, acts[_MOST_LINES - 1 :]))} more jobs."


def _kind(class_name: str) -> str:
    return f"of class {class_name}" if class_name else "without a class"


def _line(jobs: list[JobRecord]) -> str:
    first, all_jobs = jobs[0].submission, [job.submission for job in jobs]
    what = show_amounts(total(map(held_by, all_jobs)))
    if any(job.constraints.host_ports for job in all_jobs):
        what += " and a host port"
    filters = (each for job in all_jobs for each in job.constraints.node_filters)
    nodes = sorted({name for each in filters for name in each.any_of[0][0].values})
    where = f" on {show_names(nodes)}" if nodes else ""
    length = "with no end" if first.duration is None else f"to run {show_duration(first.duration)}"
    if first.max_runtime is not None:
        length += f", with a deadline of {show_duration(first.max_runtime)}"
    if first.grace > USUAL_GRACE:
        length += f", taking {show_duration(first.grace)} to stop"
    length += ", opting out of eviction" * (not first.preemptible)
    for role in first.roles:
        length += f", in a gang with {show_count(role.tasks, 'more pod')} {_kind(role.class_name)}"
    length += ", under a disruption budget that lets none go" * (first.disruption_budget == 0)
    names = show_names([job.name for job in all_jobs], 2)
    who = f"At {show_duration(first.submit)}, {first.tenant}"
    return f"{who} submits {names}, {_kind(first.class_name)}: {what}{where}, {length}."
