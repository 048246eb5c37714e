"""Turns a cycle's events into what is remembered, and into the writes that carry them out."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from apportion.core.commit.holds import holds_of
from apportion.core.cycle import Outcome
from apportion.core.state.fold import fold
from apportion.core.state.work import Work
from apportion.service.kube import gangs
from apportion.service.kube.binder import Bind, Stop
from apportion.service.kube.cooldowns import job_of
from apportion.service.kube.notices import AWAITS_RETRY, AWAITS_VOLUME
from apportion.service.kube.provisioning import claims_to_tell
from apportion.service.kube.stored_state import Attempt, Cooldown, Pledge
from apportion.service.kube.view import Dealing, View
from apportion.service.kube.writes import Note, Ref
from apportion.spec.model import events as kinds
from apportion.spec.model.cluster import Promise
from apportion.spec.model.events import Event, EvictionReason
from apportion.spec.output.units import show_duration, show_time
from apportion.spec.rules import reservations

_MOST_UNSETTLED = 10_000  # Members of gangs, which must fit in the stored state.
_WHY = {
    EvictionReason.PRIORITY: "it has a higher priority",
    EvictionReason.RECLAIM: "its tenant takes back room that it is guaranteed",
    EvictionReason.STARVATION: "it was promised this room, and this pod's term is over",
}
_UNDISTURBED = Dealing()


class Orders:
    """Building it changes the view and its memory. Store that, and only then send anything."""

    def __init__(self, view: View, outcome: Outcome) -> None:
        self._view, self._memory, self._state = view, view.memory, outcome.before
        self.outcome = replace(outcome, events=list(self._feasible(outcome.events)))
        self.binds: dict[str, list[Bind]] = defaultdict(list)  # By job, as are the stops.
        self.stops: dict[str, list[Stop]] = defaultdict(list)
        self.selections: list[tuple[Ref, str, str]] = []  # A claim, its version and a node.
        self.notes: list[Note] = []
        self._nominated: dict[str, str] = {}
        self._attempted: set[str] = set()
        for event in self.outcome.events:
            self._take(event)
        self._record_attempts()
        self._record_gangs()
        self._record_nominations(outcome)

    def _feasible(self, events: list[Event]) -> Iterator[Event]:
        """A start that cannot be made yet keeps its room, as if it waited for a victim."""
        delays = self._delays([e for e in events if isinstance(e, kinds.Placed) and not e.after])
        for event in events:
            match event:
                case kinds.Placed(after=()) if delay := delays.get(self._job(event.task)):
                    yield kinds.Placed(
                        at=event.at, task=event.task, node=event.node, after=(delay,), until=None
                    )
                case kinds.Borrowed() if self._job(event.task) in delays:
                    if self._state.works[event.task].task.node:
                        yield event
                case kinds.TimedOut():
                    if self._must_time_out(self._state.works[event.task]):
                        yield event
                case _:
                    yield event

    def _delays(self, starts: list[kinds.Placed]) -> dict[str, str]:
        delays, view = {}, self._view
        unsettled = sum(len(each.members) for each in self._memory.gangs.values())
        begun: set[str] = set()
        for start in starts:
            job, gang = self._job(start.task), self._state.works[start.task].task.gang
            if view.mirror.live.unbound_claims(start.task):
                delays[job] = AWAITS_VOLUME
            elif self._is_left_alone(start.task) or (
                gang and gang not in begun and unsettled >= _MOST_UNSETTLED
            ):
                delays[job] = AWAITS_RETRY
            elif gang:
                begun.add(gang)
                unsettled += 1
        return delays

    def _must_time_out(self, work: Work) -> bool:
        """The kubelet enforces a pod's own deadline, and leaves the pod to be looked at."""
        own = work.task.max_runtime
        return own != work.max_runtime and not self._is_left_alone(work.name)

    def _is_left_alone(self, name: str) -> bool:
        view = self._view
        return view.now < view.dealings.get(view.ref(name), _UNDISTURBED).left_until

    def _job(self, name: str) -> str:
        gang = self._state.works[name].task.gang
        return f"gang {gang}" if gang else name

    def _take(self, event: Event) -> None:
        view = self._view
        match event:
            case kinds.Placed(after=()):
                self._attempted.add(event.task)
                view.dealing(event.task).binding = event.node
                note = self._note(event.task, "Scheduled", f"Assigned to {event.node}")
                self.binds[self._job(event.task)].append(Bind(note.about, event.node, note))
            case kinds.Placed():
                self._nominated[event.task] = event.node
                if event.after == (AWAITS_VOLUME,):
                    claims = claims_to_tell(view, event.task, event.node)
                    self.selections += ((*claim, event.node) for claim in claims)
            case kinds.Evicted():
                self._evict(event, self._state.works[event.task])
            case kinds.TimedOut():
                work = self._state.works[event.task]
                view.dealing(event.task).stopping = event.until
                limit = show_duration(work.max_runtime or 0)
                message = f"Stopped at the max_runtime of the class {work.class_name}, {limit}"
                note = self._note(event.task, "MaxRuntimeExceeded", message, warning=True)
                self.stops[f"overdue {event.task}"] = [Stop(note.about, work.grace, note, True)]
            case kinds.Promised():
                uids = {name: view.ref(name).uid for name in event.nodes}
                promise = Promise(event.lane, event.due, event.nodes)
                self._memory.promises[event.job] = Pledge(promise, uids)
                when = show_time(reservations.start_by(event.due, self._state.policy.tick))
                if event.cause:
                    self._warn(event.job, "PromiseMoved", f"Now to start by {when}: {event.cause}")
                else:
                    self.notes.append(self._note(event.job, "Promised", f"To start by {when}"))
            case kinds.Withdrawn():
                del self._memory.promises[event.job]
                self._warn(event.job, "PromiseWithdrawn", f"No start is promised: {event.cause}")
            case kinds.Rebooked() | kinds.Borrowed() | kinds.Covered():
                self._attempted.add(event.task)

    def _evict(self, event: kinds.Evicted, work: Work) -> None:
        view = self._view
        view.dealing(work.name).stopping = event.until
        view.historian.evicted(work.task, event.at)
        message = f"Preempted on {event.node} by {event.for_task} ({event.reason}): "
        note = self._note(work.name, "Preempted", message + _WHY[event.reason])
        stop = Stop(note.about, work.grace, note, counted=event.at)
        self.stops[self._job(event.for_task)].append(stop)
        if work.terms.cooldown:
            self._memory.cooldowns[note.about.uid] = Cooldown(
                job_of(work.task), work.name, event.at, work.terms.cooldown, event.until
            )

    def _record_attempts(self) -> None:
        if not self.outcome.events:
            return
        after = fold(self._state.cluster, self.outcome.events)
        self._memory.lanes = {lane: n for lane, n in after.lanes.items() if n > self._view.now}
        for name in self._attempted:
            task = after.tasks[name]
            # The end that an eviction sets is not kept, as the eviction may yet be refused.
            until = self._state.cluster.tasks[name].until if task.terminating else task.until
            self._memory.attempts[self._view.ref(name).uid] = Attempt(
                task.started, until, task.on_promise, task.borrows, task.judged
            )
            self._view.touch(name)

    def _record_gangs(self) -> None:
        state = self._state
        for first, *others in self.binds.values():
            jobs = (state.job_of[state.works[bind.pod.name]] for bind in (first, *others))
            if (job := max(jobs, key=lambda job: len(job.tasks))).gang and len(job.tasks) > 1:
                gangs.begin(self._view, job.gang.name, [w.name for w in job.tasks], starting=True)
        victims: dict[str, list[str]] = defaultdict(list)
        for work in self.outcome.evicted:
            if work.task.gang:
                victims[work.task.gang].append(work.name)
        for gang, names in victims.items():
            gangs.begin(self._view, gang, names, starting=False)

    def _record_nominations(self, outcome: Outcome) -> None:
        """A gang that is being bound is nominated too, so that a new leader completes it."""
        view, state, nominated = self._view, outcome.draft.state, self._memory.nominated
        held = {
            work.name: work.task.nominated
            for start in holds_of(state).nominations
            for work in start.job.tasks
        }
        held |= self._nominated
        held |= {b.pod.name: b.node for job in self.binds.values() if job[1:] for b in job}
        for name in {w.name for job in state.waiting for w in job.tasks if w.task.nominated} - {
            *held
        }:
            nominated.pop(view.ref(name).uid, None)
            view.touch(name)
        for name, node in held.items():
            if node and nominated.get(uid := view.ref(name).uid) != node:
                nominated[uid] = node
                view.touch(name)

    def _note(self, name: str, reason: str, message: str, *, warning: bool = False) -> Note:
        return Note(self._view.ref(name), reason, message, self._view.now, warning)

    def _warn(self, name: str, reason: str, message: str) -> None:
        self.notes.append(self._note(name, reason, message, warning=True))
