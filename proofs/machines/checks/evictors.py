"""Rule 7: a job that has evicted then starts, unless a fact intervenes."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from apportion.proofs.machines.checks.picture import Picture
from apportion.proofs.machines.subject import require
from apportion.spec.model import events as kinds
from apportion.spec.model.cluster import FOREVER
from apportion.spec.model.events import Event
from apportion.spec.model.proposal import Proposal


class _Evictor(NamedTuple):
    nodes: dict[str, str]
    after: set[str]
    facts: object
    gone: int  # By when its victims should be.


class Evictors:
    """Facts are compared from one pass to the next, since Kubernetes reports them by no event."""

    def __init__(self, picture: Picture, reached: Counter[str]) -> None:
        self._picture, self._reached = picture, reached
        self._waiting: list[_Evictor] = []
        self._staying: set[tuple[str, int | None]] = set()
        self._awaited: set[str] = set()

    def judge(self, events: Sequence[Event], now: int) -> None:
        """Before the picture is shown the pass."""
        picture, placed = self._picture, _placements(events)
        has_room = self._attempts() <= self._staying  # No pod is stuck, or has named its node.
        undisturbed = [e for e in self._waiting if has_room and e.facts == self._facts(e.nodes)]
        leaving = {task.name for task, _ in picture.bound() if task.terminating}
        if picture.promises:  # Once a victim or a pass is late, a promise may need the room.
            tick = picture.policy.tick
            undisturbed = [
                e
                for e in undisturbed
                if now < e.gone or (now <= e.gone + tick and not e.after & leaving)
            ]
        self._reached["evictor that a fact disturbs"] += undisturbed != self._waiting
        self._waiting = undisturbed
        for nodes, after, *_ in undisturbed:
            require(placed.keys() >= nodes.keys(), "evictor-starts", "it has lost its room", nodes)
            is_moved = any(placed[name].node != node for name, node in nodes.items())
            if not is_moved and not after & leaving:
                self._reached["start of an evictor"] += 1
                # Nominees may swap their rooms, and one may need another start before its own.
                waits_for = {other for n in nodes for other in placed[n].after} - self._awaited
                if any(map(self._needs_company, nodes)):
                    continue
                require(not waits_for, "evictor-starts", f"it now waits for {waits_for}", nodes)

    def note(self, events: Sequence[Event], plan: Proposal) -> None:
        """After the picture is shown the pass."""
        placed, known = _placements(events), {n for each in self._waiting for n in each.nodes}
        self._waiting, self._staying = [], self._attempts()
        self._awaited = {other for event in placed.values() for other in event.after}
        for start in plan.starts:
            nodes = dict(start.nodes)
            after = {other for name in nodes for other in placed[name].after}
            if after and (start.victims or known >= nodes.keys()):
                gone = max(self._picture.tasks[name].until or FOREVER for name in after)
                self._waiting.append(_Evictor(nodes, after, self._facts(nodes), gone))

    def _needs_company(self, name: str) -> bool:
        task = self._picture.tasks[name]
        return bool(task.gang or task.constraints.affinity)

    def _attempts(self) -> set[tuple[str, int | None]]:
        return {(task.name, task.started) for task in self._picture.staying()}

    def _facts(self, nodes: dict[str, str]) -> object:
        """All that may rightly keep the job from starting, but for new load."""
        picture = self._picture
        job = [picture.tasks[name] for name in nodes if name in picture.tasks]
        gangs = {task.gang: picture.gangs.get(task.gang) for task in job if task.gang}
        needs_neighbours = any(t.constraints.affinity or t.constraints.spread for t in job)
        company = {
            (task.name, task.created, task.node, task.terminating, task.retry_at)
            for task in picture.tasks.values()
            if task.name in nodes or task.gang in gangs or (needs_neighbours and task.node)
        }
        return dict(picture.nodes), picture.policy, picture.base.quotas, gangs, company


def _placements(events: Sequence[Event]) -> dict[str, kinds.Placed]:
    return {event.task: event for event in events if isinstance(event, kinds.Placed)}
