"""Runs a scenario: the real leader, cycle and kernel, with a virtual clock and modelled jobs."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from heapq import heappop, heappush
from itertools import accumulate, count

from msgspec.structs import replace

from apportion.adapters.memory_store import NullStore
from apportion.core.cycle import Outcome, run_cycle
from apportion.core.explain.waiting import why_waiting
from apportion.core.ledger.leader import Leader
from apportion.core.queue.admission import RefusedError
from apportion.core.state.state import State
from apportion.core.wakeups import next_wakeup
from apportion.sim.record import Attempt, AttemptOutcome, JobRecord, Record
from apportion.sim.running import LiveJob
from apportion.sim.scenario_inputs import ScenarioInputs, full_name
from apportion.sim.scenarios.scenario import PolicyChange, Scenario
from apportion.sim.schedulers import choice
from apportion.spec.errors import InputError
from apportion.spec.model import events as kinds
from apportion.spec.model.cluster import Task
from apportion.spec.model.lifecycle import Phase
from apportion.spec.model.policy import Policy
from apportion.spec.model.tenants import TenantTree
from apportion.spec.model.workload import Submission
from apportion.spec.output.phrases import show
from apportion.spec.output.plan import PendingReason
from apportion.spec.output.units import show_duration
from apportion.spec.rules import reservations

Progress = Callable[[int, int], None]
"""Told how many jobs are settled, and how many there are."""

LOSS_NOTICED_AFTER = 120  # About when the lease of a task on a dead node expires.
_LEAST_PATIENCE = 86_400
_NEVER = 2**62  # As a lease: heartbeats are not simulated.


def run(
    scenario: Scenario,
    scheduler: str = "apportion",
    *,
    seed: int = 0,
    time_limit: float | None = None,
    progress: Progress | None = None,
    check: Callable[[], object] | None = None,
) -> Record:
    """`time_limit` is the solver's counted work in each cycle; by default, a quick search's.

    `check` is called before each pass, and may end the run by raising.
    """
    return Engine(scenario, choice.scheduler(scheduler, time_limit), seed, progress).run(check)


class Engine:
    """A pass comes at each multiple of the tick, unless it is sure to do nothing."""

    def __init__(
        self,
        scenario: Scenario,
        scheduler: choice.Scheduler,
        seed: int,
        progress: Progress | None,
        inputs: ScenarioInputs | None = None,
    ) -> None:
        self._scenario, self._scheduler, self._seed = scenario, scheduler, seed
        self._progress, self._inputs = progress, inputs or ScenarioInputs(scenario)
        self._leader = Leader(NullStore(), 0, _NEVER, self._inputs.cluster)
        self._now = self._settled = self._moved_on_at = 0
        self._closed_until = 0  # The end of the last window that has kept a job out.
        self._agenda: list[tuple[int, int, Callable[[], None]]] = []
        self._saves: list[tuple[int, int, LiveJob, Attempt]] = []
        self._order = count()
        self._pass_due, self._last_pass = _NEVER, -1
        self._jobs: dict[str, LiveJob] = {}  # By task, until they are settled.
        self._down: Counter[str] = Counter()
        self.record = Record(
            end=0,
            nodes=self._inputs.cluster.nodes,
            outages=scenario.outages,
            policies=(
                PolicyChange(0, scenario.policy),
                *sorted(scenario.changes, key=lambda c: c.at),
            ),
            jobs=[],
            notes=tuple(self._inputs.notes()),
        )
        self._tenants = TenantTree(scenario.policy, ())
        for change in self.record.policies:
            self._at(change.at, partial(self._change_policy, change.policy))
        for outage in scenario.outages:
            self._at(outage.at, partial(self._lose, outage.nodes))
            if outage.duration is not None:
                self._at(outage.at + outage.duration, partial(self._restore, outage.nodes))
        for job in scenario.workload.jobs:
            self._at(job.submit, partial(self._submit, job))
        self._last_arrival = max(time for time, _, _ in self._agenda)
        durations = (job.duration or 0 for job in scenario.workload.jobs)
        self._patience = max(_LEAST_PATIENCE, 3 * max(durations, default=0))

    def run(self, check: Callable[[], object] | None = None) -> Record:
        until = self._scenario.until
        while (
            time := min(self._agenda[0][0] if self._agenda else _NEVER, self._pass_due)
        ) < _NEVER:
            if time > (self._gives_up_at() if until is None else until):
                break
            self._now = time
            if self._agenda and self._agenda[0][0] == time:
                heappop(self._agenda)[2]()
            else:
                if check:
                    check()
                self._make_pass()
        if until is None and time < _NEVER:
            note = (
                f"The run was ended, since no job had finished for {show_duration(self._patience)}."
            )
            self.record.notes += (note,)
            until = self._gives_up_at()
        elif until is None and self._jobs:  # What is left runs, or waits, for ever.
            until = self._now
        if check:  # One more pass finds why jobs still wait.
            check()
        return self._conclude(self._moved_on_at if until is None else until)

    def state(self) -> State:
        """As it is now, with every waiting job. A check may read it."""
        return self._leader.books.state_at(self._now)

    def stop(self) -> Record:
        """The record so far, once a check has raised. It does not say why jobs wait."""
        return self._close(self._now)

    def _gives_up_at(self) -> int:
        return max(self._last_arrival, self._moved_on_at, self._closed_until) + self._patience

    def _at(self, time: int, action: Callable[[], None]) -> None:
        heappush(self._agenda, (time, next(self._order), action))

    def _pass_by(self, time: int) -> None:
        time = max(time, self._last_pass + 1)
        self._pass_due = min(self._pass_due, time + -time % self._leader.books.policy.tick)

    def _change_policy(self, policy: Policy) -> None:
        kept = replace(self._scheduler.keeps(policy), jitter_seed=policy.jitter_seed + self._seed)
        self._leader.change_policy(self._now, self._inputs.on_own_clock(kept))
        self._tenants = TenantTree(policy, ())
        self._pass_by(self._now)

    def _lose(self, nodes: tuple[str, ...]) -> None:
        self._down.update(nodes)
        lost = {node for node in nodes if self._leader.lose_node(self._now, node)}
        for job in dict.fromkeys(self._jobs.values()):
            if job.attempt and not lost.isdisjoint(job.attempt.nodes):
                job.end(self._now, "lost")
                self._at(self._now + LOSS_NOTICED_AFTER, partial(self._report, job, "lost"))
        self._pass_by(self._now)

    def _restore(self, nodes: tuple[str, ...]) -> None:
        self._down.subtract(nodes)
        for name in nodes:
            if not self._down[name]:
                self._leader.change_node(self._now, self._inputs.cluster.nodes[name])
        self._pass_by(self._now)

    def _submit(self, submission: Submission) -> None:
        tasks = self._inputs.tasks(submission)
        submission = self._with_classes(submission, tasks)
        record = JobRecord(submission=submission, tenant=self._tenants.of(tasks[0]).name)
        self.record.jobs.append(record)
        job = LiveJob(record, [task.name for task in tasks])
        self._renew_budget(submission)
        try:
            if not self._leader.submit(self._now, tasks, len(tasks)):
                cause = "its name is that of another job, or of a gang's member"
                raise InputError(self._scenario.workload.source, cause, subject=submission.name)
        except RefusedError as refusal:
            record.state, record.cause = "refused", str(refusal)
            self._settle(job)
            return
        self._jobs.update(dict.fromkeys(job.tasks, job))
        self._pass_by(self._now)

    def _with_classes(self, job: Submission, tasks: list[Task]) -> Submission:
        """A role that names no class has its tenant's default."""
        limits, default = self._tenants.limits, self._inputs.cluster.default_class
        own, *others = (
            replace(role, class_name=limits.class_of(tasks[end - 1], default))
            for role, end in zip(
                job.all_roles, accumulate(role.tasks for role in job.all_roles), strict=True
            )
        )
        return replace(job, class_name=own.class_name, roles=tuple(others))

    def _renew_budget(self, job: Submission) -> None:
        """An eviction spends it until the task runs again."""
        if job.disruption_budget is not None:
            self._leader.set_budget(self._now, full_name(job), job.disruption_budget)

    def _make_pass(self) -> None:
        self._pass_due, self._last_pass = _NEVER, self._now
        self._report_saves()
        scheduler = self._scheduler
        outcome = self._leader.decide(
            self._now, scheduler.proposer, scheduler.scout(), abridged=True
        )
        self.record.cycles += 1
        self.record.refused_proposals += outcome.refusal is not None
        for event in outcome.events:
            self._act(event, outcome)
        self._note_closures(outcome.before)
        if outcome.events:
            self._pass_by(self._now)
        elif (alarm := next_wakeup(outcome.before)) is not None:
            self._pass_by(alarm)

    def _note_closures(self, state: State) -> None:
        """A wait for maintenance is no sign that the run is stuck."""
        works = (work for job in state.waiting for work in job.tasks) if state.windows else ()
        for work in filter(state.closed, works):
            window = state.windows.closing(work, state.permitted(work), self._now, self._now)
            self._closed_until = max(self._closed_until, window.end if window else 0)

    def _act(self, event: kinds.Event, outcome: Outcome) -> None:
        match event:
            case kinds.Placed(after=()):
                job = self._jobs[event.task]
                job.hosts[event.task] = event.node
                if len(job.hosts) == len(job.tasks):
                    self._start(job, outcome.before.works[job.tasks[0]].terms.checkpoint)
            case kinds.Evicted():
                job = self._jobs[event.task]
                if job.attempt and not job.stop:
                    job.attempt.reason = event.reason
                    job.attempt.evicted_for = self._jobs[event.for_task].record.submission.name
                grace = outcome.before.works[event.task].grace
                self._stop(job, "evicted", min(grace, event.until - event.at))
            case kinds.TimedOut():
                self._stop(
                    self._jobs[event.task], "timed_out", outcome.before.works[event.task].grace
                )
            case kinds.Promised():
                start_by = reservations.start_by(event.due, outcome.before.policy.tick)
                self._jobs[event.job].promise(self._now, start_by, event.cause)
            case kinds.Withdrawn():
                self._jobs[event.job].close_promise(self._now, "withdrawn", event.cause)

    def _start(self, job: LiveJob, class_interval: int | None) -> None:
        self._renew_budget(job.record.submission)
        if ending := job.begin(self._now, class_interval):
            self._at(ending[0], partial(self._end, job, job.attempt, ending[1]))
        self._await_save(job)

    def _stop(self, job: LiveJob, why: AttemptOutcome, grace: int) -> None:
        """It works on through its grace, and takes all of it: the shortest of its tasks'."""
        if job.attempt and (not job.stop or self._now + grace < job.stops_at):
            job.stop, job.stops_at = job.stop or why, self._now + grace
            self._at(job.stops_at, partial(self._end, job, job.attempt, job.stop))

    def _end(self, job: LiveJob, attempt: Attempt | None, outcome: AttemptOutcome) -> None:
        if job.attempt is attempt:
            outcome = job.stop if job.stop and outcome == "failed" else outcome
            job.end(self._now, outcome)
            self._report(job, outcome)

    def _report(self, job: LiveJob, outcome: AttemptOutcome) -> None:
        leader, now = self._leader, self._now
        for task in job.tasks:
            fence = leader.books.leases[task].fence
            if outcome in ("succeeded", "failed"):
                leader.finish(now, task, fence, succeeded=outcome == "succeeded")
            else:
                leader.release(now, task, fence)
        # Roles differ in their deadlines and retries, and one that ends takes the others with it.
        phases = leader.books.phases
        first = next((task for task in job.tasks if phases[task] is not Phase.PENDING), None)
        if first is not None:
            leader.cancel(now, *(task for task in job.tasks if phases[task] is Phase.PENDING))
            if phases[first] is Phase.SUCCEEDED:
                job.record.state = "succeeded"
            elif phases[first] is Phase.FAILED:
                job.record.state = "failed"
                job.record.cause = leader.books.causes.get(first, f"it {outcome.replace('_', ' ')}")
            self._settle(job)
        self._pass_by(now)

    def _settle(self, job: LiveJob) -> None:
        for task in job.tasks:
            self._jobs.pop(task, None)
        self._settled += 1
        self._moved_on_at = self._now
        if self._progress:
            self._progress(self._settled, len(self._scenario.workload.jobs))

    def _await_save(self, job: LiveJob) -> None:
        if job.attempt and (interval := job.record.submission.checkpoint):
            due = job.last_save(self._now) + interval
            heappush(self._saves, (due, next(self._order), job, job.attempt))

    def _report_saves(self) -> None:
        """Only a pass reads them, so only each job's latest is reported, just before one."""
        while self._saves and self._saves[0][0] <= self._now:
            _, _, job, attempt = heappop(self._saves)
            if job.attempt is attempt:
                for task in job.tasks:
                    fence = self._leader.books.leases[task].fence
                    self._leader.checkpoint(job.last_save(self._now), task, fence)
                self._await_save(job)

    def _close(self, end: int) -> Record:
        self.record.end = end
        for job in dict.fromkeys(self._jobs.values()):
            if job.attempt:
                job.end(end, "running")
            job.close_promise(end, "open")
        return self.record

    def _conclude(self, end: int) -> Record:
        self._close(end)
        books = self._leader.books
        last = run_cycle(books.state_at(end), None)
        for waiting, why in why_waiting(last).items():
            if why.reason is not PendingReason.DEFERRED:
                self._jobs[waiting.name].record.cause = f"{why.reason}: {show(why.cause)}"
        return self.record
