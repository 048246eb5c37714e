"""The writes that carry out what the leader has decided."""

import logging
from collections import defaultdict
from collections.abc import Iterable

from apportion.core.cycle import Outcome
from apportion.core.explain.readers import reader_of
from apportion.core.ledger.time_outs import is_past_its_class
from apportion.core.state.backlog import unit_of
from apportion.core.state.observed.cooldowns import job_of
from apportion.core.state.work import Work
from apportion.service.kube.effects.binder import Bind
from apportion.service.kube.feed import Feed
from apportion.service.kube.stops.stopper import Stop
from apportion.service.kube.stops.victims import Victims
from apportion.service.kube.writes import Note
from apportion.service.reservation_changes import Change, reservation_changes
from apportion.spec.model import events as kinds
from apportion.spec.model.cluster import Task
from apportion.spec.model.events import Event, EvictionReason
from apportion.spec.model.observations import GangUndone
from apportion.spec.output.units import show_duration, show_names, show_time
from apportion.spec.rules import preemption, reservations

_WHY_EVICTED = {
    EvictionReason.PRIORITY: "it has a higher priority",
    EvictionReason.RECLAIM: "its tenant takes back room that it is guaranteed",
    EvictionReason.STARVATION: "it was promised this room, and this pod's term is over",
    EvictionReason.FAIR_SHARE: "its tenant has less than its fair share, and this pod's has more",
}
_OF_RESERVATION: dict[Change, tuple[str, str]] = {
    "made": ("Reserved", "Room is reserved on {}"),
    "moved": ("ReservationMoved", "Room is now reserved on {}"),
    "paused": ("ReservationPaused", "No room is held for now"),
    "resumed": ("ReservationResumed", "Room is reserved again, on {}"),
    "withdrawn": ("ReservationWithdrawn", "No room is reserved any more"),
}
_WHY_UNDONE = {
    "bind": "could not be bound whole",
    "eviction": "has been evicted",
    "member": "has lost a member, and no other has started in its place",
}
_log = logging.getLogger(__name__)


def undo(feed: Feed, events: Iterable[GangUndone]) -> list[list[Stop]]:
    """By gang."""
    stops = defaultdict(list)
    for event in events:
        stops[event.gang].append(_undoing(feed, event))
    return list(Victims(feed.tasks, lambda gang, rest: True).joined(stops).values())


def _undoing(feed: Feed, event: GangUndone) -> Stop:
    message = f"Stopped, as its gang {event.gang} {_WHY_UNDONE[event.cause]}"
    note = Note(feed.ref(event.task), "GangUndone", message, event.at, warning=True)
    return Stop(note.about, event.until - event.at, note, forced=event.cause == "bind")


def _why_overdue(work: Work, now: int) -> str:
    if is_past_its_class(work, now):
        limit = show_duration(work.terms.max_runtime or 0)
        return f"Stopped at the max_runtime of the class {work.class_name}, {limit}"
    limit = show_duration(work.max_runtime or 0)
    return f"Stopped past its deadline of {limit}, as the bounded_pool or a promise counts on that"


class Orders:
    """For a cycle that has been stored."""

    def __init__(self, feed: Feed, outcome: Outcome) -> None:
        self._feed, self._state = feed, outcome.before
        self.binds: dict[str, list[Bind]] = defaultdict(list)  # By job, as are the stops.
        self.stops: dict[str, list[Stop]] = defaultdict(list)
        self.later: dict[str, list[Bind]] = defaultdict(list)  # Once that job's victims are gone.
        self._overdue: dict[str, list[Stop]] = {}
        self.notes: list[Note] = []
        for event in outcome.events:
            self._take(event)
        for work, event in outcome.placed.items() if self.stops else ():
            job, pod = unit_of(work.task), feed.ref(work.name)
            if event.after and job in self.stops and pod.uid:
                note = Note(pod, "", "", event.at)
                self.later[job].append(Bind(pod, event.node, note, is_trial=True))
        victims = Victims(self._state.cluster.tasks, self._is_broken)
        self.stops = victims.joined(self.stops) | victims.joined(self._overdue)
        for change, reserved in reservation_changes(outcome):
            self._tell_of_reservation(change, reserved)

    def _is_broken(self, name: str, rest: Iterable[Task]) -> bool:
        gang, works = self._state.gangs[name], [self._state.works[task.name] for task in rest]
        return gang.is_joint and not (works and gang.is_whole(works))

    def _take(self, event: Event) -> None:
        works = self._state.works
        match event:
            case kinds.Placed(after=()):
                note = self._note(event.task, "Scheduled", f"Assigned to {event.node}")
                self.binds[unit_of(works[event.task].task)].append(
                    Bind(note.about, event.node, note)
                )
            case kinds.Evicted():
                job = unit_of(works[event.for_task].task)
                self.stops[job].append(self._eviction(event)._replace(for_job=job))
            case kinds.TimedOut():
                work = works[event.task]
                message = _why_overdue(work, event.at)
                note = self._note(event.task, "MaxRuntimeExceeded", message, warning=True)
                stop = Stop(note.about, event.until - event.at, note, forced=True, ends=True)
                self._overdue.setdefault(f"overdue {job_of(work.task)}", []).append(stop)
            case kinds.Promised():
                when = show_time(reservations.start_by(event.due, self._state.policy.tick))
                if event.cause:
                    self._warn(event.job, "PromiseMoved", f"Now to start by {when}: {event.cause}")
                else:
                    self.notes.append(self._note(event.job, "Promised", f"To start by {when}"))
            case kinds.Withdrawn():
                self._warn(event.job, "PromiseWithdrawn", f"No start is promised: {event.cause}")

    def _eviction(self, event: kinds.Evicted) -> Stop:
        state, why = self._state, _WHY_EVICTED[event.reason]
        # Also where no budget was seen, since its owner can make one at any moment.
        forced = preemption.overrides_budget(
            event.reason is EvictionReason.RECLAIM,
            state.now,
            state.job_of[state.works[event.for_task]].since,
            state.policy.reclaim_delay,
        )
        if event.overrides:
            why += f", which overrides the disruption budget {show_names(event.overrides)}"
        message = f"Preempted on {event.node} by {event.for_task} ({event.reason}): {why}"
        _log.info("%s: %s", event.task, message)  # Its Event names no other tenant's pod.
        note = self._note(event.task, "Preempted", message, warning=bool(event.overrides))
        return Stop(note.about, event.until - event.at, note, forced)

    def _tell_of_reservation(self, change: Change, event: kinds.Reserved) -> None:
        nodes = sorted(set(event.reservation.nodes.values())) if event.reservation else []
        reason, wording = _OF_RESERVATION[change]
        message = ": ".join(filter(None, (wording.format(show_names(nodes)), event.cause)))
        self.notes.append(self._note(event.job, reason, message, warning=bool(event.cause)))

    def _note(self, name: str, reason: str, message: str, *, warning: bool = False) -> Note:
        message = reader_of(self._state, name).text(message)
        return Note(self._feed.ref(name), reason, message, self._state.now, warning)

    def _warn(self, name: str, reason: str, message: str) -> None:
        self.notes.append(self._note(name, reason, message, warning=True))
