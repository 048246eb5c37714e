"""A punctual cluster around the real leader. Time leaps, so a policy keeps its real durations."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from heapq import heappop, heappush
from itertools import count

from msgspec.structs import replace

from apportion.core.cycle import Outcome
from apportion.core.ledger.leader import Leader
from apportion.core.queue.admission import RefusedError
from apportion.core.state.state import State
from apportion.core.wakeups import next_wakeup
from apportion.proofs.machines.checks.observer import Observer
from apportion.proofs.machines.checks.picture import Picture
from apportion.proofs.machines.checks.references import compare_books, compare_replay, compare_state
from apportion.proofs.machines.subject import Subject
from apportion.proofs.machines.team.judge import Judge
from apportion.proofs.machines.team.narrator import Narrator
from apportion.proofs.machines.team.submissions import Submission
from apportion.proofs.machines.team.view import Eviction, View, job_name
from apportion.spec.model import events as kinds
from apportion.spec.model.amounts import SLOTS
from apportion.spec.model.cluster import Task
from apportion.spec.model.events import Event
from apportion.spec.model.proposal import Proposal
from apportion.spec.output.units import show_names

SHORT_WAIT = 10  # In passes. Work that yields would otherwise take turns for days.

_NEVER = 2**62


class Rehearsal:
    """No message is lost, no lease runs out, and a job that is stopped takes its whole grace."""

    def __init__(self, subject: Subject, judge: Judge) -> None:
        self._subject, self._judge, self.now = subject, judge, 0
        self._base = replace(subject.cluster, nodes={})
        self.picture, self._store = Picture(self._base), subject.new_store()
        self._observer = Observer(self.picture, subject.reached)
        self._job_of: dict[str, str] = {}
        self.narrator = Narrator(self._job_of, subject.policy.tick)
        self._resources = {SLOTS}.union(*(n.allocatable for n in subject.cluster.nodes.values()))
        self._durations: dict[str, int | None] = {}
        self._evictions: list[Eviction] = []
        self._agenda: list[tuple[int, int, Callable[[], None]]] = []
        self._order, self._seen, self._next_pass = count(), 0, _NEVER
        self._last: State | None = None
        self._leader = Leader(self._store, 0, _NEVER, self._base)
        self._leader.change_policy(0, subject.policy)
        for node in subject.cluster.nodes.values():
            self._leader.change_node(0, node)
        self._publish()

    def view(self) -> View:
        self._last = State(self._leader.books.cluster, self._subject.policy, self.now, self._last)
        return self._view_of(self._last)

    def jobs(self) -> list[str]:
        """Those that wait or run."""
        tasks = self.picture.tasks.values()
        return list(dict.fromkeys(job_name(task) for task in tasks if not task.terminating))

    def submit(self, job: Submission, copies: int = 1) -> list[str]:
        first = len(self._durations) + 1
        names = [f"{job.tenant}/job-{number}" for number in range(first, first + copies)]
        self.narrator.submitted(self.now, names, job)
        for name in names:
            tasks = list(self._tasks(name, job))
            self._durations[name] = job.duration
            self._job_of.update((task.name, name) for task in tasks)
            try:
                self._leader.submit(self.now, tasks, job.tasks if job.tasks > 1 else None)
            except RefusedError as refusal:
                self.narrator.say(self.now, f"{name} is refused: {refusal}.")
            self._publish()
        self._next_pass = self.now
        return names

    def end(self, job: str, *, succeeded: bool) -> None:
        """A job that runs finishes or fails. One that waits is cancelled."""
        tasks = self._members(job)
        how = ("finishes" if succeeded else "fails") if tasks[0].node else "is cancelled"
        self.narrator.say(self.now, f"{job} {how}.")
        for task in tasks:
            if task.node:
                fence = self.picture.fences[task.name]
                self._leader.finish(self.now, task.name, fence, succeeded=succeeded)
            else:
                self._leader.cancel(self.now, task.name)
        self._changed()

    def lose_node(self, name: str, seconds: int) -> None:
        if self._leader.lose_node(self.now, name):
            lost = sorted({job_name(task) for task, node in self.picture.bound() if node == name})
            also = f", and with it {show_names(lost)}" if lost else ""
            self.narrator.say(self.now, f"The node {name} is lost{also}.")
            for job in lost:
                self._release(job)
            self._in(seconds, partial(self._restore, name))
            self._changed()

    def wait(self, seconds: int, most_passes: int) -> None:
        """Invariants are judged after each pass, and at the last instant before the next."""
        end = self.now + seconds
        for _ in range(most_passes):
            time = min(self._next_pass, self._agenda[0][0] if self._agenda else _NEVER)
            if (quiet_until := min(time - 1, end)) > self.now:
                self.now = quiet_until
                self._judge.invariants(self.view)
            if time > end:
                return
            self.now = time
            while self._agenda and self._agenda[0][0] == time:
                heappop(self._agenda)[2]()
            self._make_pass()

    def audit(self) -> None:
        compare_books(self._leader.books, self.picture)
        compare_state(self._leader.books, self.picture, self.now)
        compare_replay(self._leader.books, self._store, self._base)

    def _tasks(self, name: str, job: Submission) -> Iterator[Task]:
        for member in range(job.tasks):
            yield Task(
                name=f"{name}-{member}" if job.tasks > 1 else name,
                namespace=job.tenant,
                tenant=job.tenant,
                request={key: n for key, n in job.request.items() if n} | {SLOTS: 1},
                gang=name if job.tasks > 1 else None,
                class_name=job.class_name or self._base.default_class,
            )

    def _make_pass(self) -> None:
        subject = self._subject
        outcome = self._leader.tick(self.now, self._propose, subject.scout)
        self.narrator.passed(self.now, outcome.events)
        self._publish(outcome)
        self._act_on(outcome.events, outcome.before)
        alarm = self.now + subject.policy.tick if outcome.events else next_wakeup(outcome.before)
        self._next_pass = _NEVER if alarm is None else alarm
        self._judge.invariants(self.view)

    def _propose(self, state: State) -> Proposal:
        if self._subject.proposer:
            return self._subject.proposer(state)
        # With no proposal the kernel starts what is due by itself, and then asks again.
        if state.due or not state.waiting:
            return Proposal()
        proposal = self._judge.proposal(self._view_of(state))
        self._subject.reached["proposed start"] += len(proposal.starts)
        return proposal

    def _act_on(self, events: Sequence[Event], before: State) -> None:
        firsts = {
            self._job_of[event.task]: event
            for event in reversed(events)
            if isinstance(event, kinds.Placed | kinds.Evicted | kinds.TimedOut)
        }
        for job, event in reversed(firsts.items()):
            if isinstance(event, kinds.Evicted):
                view, taker = self._view_of(before), self._job_of[event.for_task]
                victim, for_job, reason = view._job(job), view._job(taker), event.reason.value
                eviction = Eviction(at=self.now, victim=victim, for_job=for_job, reason=reason)
                self._evictions.append(eviction)
            if not isinstance(event, kinds.Placed):
                self._after(job, before.works[event.task].grace, self._release, stopping=True)
            elif not event.after and (duration := self._durations[job]) is not None:
                self._after(job, duration, partial(self.end, succeeded=True), stopping=False)

    def _after(self, job: str, seconds: int, act: Callable[[str], None], *, stopping: bool) -> None:
        """Unless this attempt has ended by then in some other way."""
        name = self._members(job)[0].name
        lease = self.picture.lease(name)

        def act_if_current() -> None:
            if (
                self.picture.lease(name) == lease
                and self.picture.tasks[name].terminating == stopping
            ):
                act(job)

        self._in(seconds, act_if_current)

    def _in(self, seconds: int, act: Callable[[], None]) -> None:
        heappush(self._agenda, (self.now + seconds, next(self._order), act))

    def _release(self, job: str) -> None:
        for task in self._members(job):
            self._leader.release(self.now, task.name, self.picture.fences[task.name])
        self._changed()

    def _restore(self, name: str) -> None:
        self.narrator.say(self.now, f"The node {name} is back.")
        self._leader.change_node(self.now, self._subject.cluster.nodes[name])
        self._changed()

    def _members(self, job: str) -> list[Task]:
        return [task for task in self.picture.tasks.values() if job_name(task) == job]

    def _view_of(self, state: State) -> View:
        return View(state, self._evictions, self._resources)

    def _changed(self) -> None:
        self._publish()
        self._next_pass = self.now

    def _publish(self, outcome: Outcome | None = None) -> None:
        events = self._store.read(self._seen)
        self._seen += len(events)
        self._observer.see(events, outcome)
