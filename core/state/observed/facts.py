"""The whole fold. A gang is bound, and evicted, one task at a time, and none is left half-way."""

from collections.abc import Iterator
from typing import Literal

from apportion.core.state.fold import Requeued
from apportion.core.state.observed.memory import Unsettled
from apportion.core.state.observed.tracked import patience
from apportion.core.state.observed.tracker import Tracker
from apportion.core.state.work import grace_of
from apportion.spec.model import observations as seen
from apportion.spec.model.observations import AnyEvent, GangUndone
from apportion.spec.rules import preemption


class Facts(Tracker):
    def apply(self, event: AnyEvent | Requeued) -> None:
        if self.unsettled and isinstance(event, seen.TaskSeen | seen.TaskGone):
            self._count_as_bound(event)
        super().apply(event)
        if isinstance(event, seen.GangUnsettled):
            self._unsettle(event)
        elif isinstance(event, seen.TimePassed):
            self._review_gangs()

    def stranded(self) -> Iterator[GangUndone]:
        """The running members of each gang that has been too small for too long."""
        now = self.now
        for gang, each in self.unsettled.items():
            if each.deadline is not None and now >= each.deadline and self._is_split(gang, each):
                cause: Literal["bind", "eviction", "node"]
                cause = "node" if each.lost else "bind" if each.starting else "eviction"
                for name in self._running(gang):
                    if now >= self.tracked[name].left_until and not self.tasks[name].fixed:
                        until = now + self._grace(name)
                        yield GangUndone(at=now, task=name, gang=gang, cause=cause, until=until)

    def _grace(self, name: str) -> int:
        policy, tenants = self.historian.policy, self.historian.tenants
        return grace_of(self.tasks[name], self._cluster.default_class, policy, tenants)

    def _count_as_bound(self, event: seen.TaskSeen | seen.TaskGone) -> None:
        """A gang waits no more for a member's bind, nor takes its own end for an eviction."""
        if isinstance(event, seen.TaskGone):
            name = event.task
            gangs = [each for each in self.unsettled.values() if event.finished and not each.lost]
        else:
            name, own = event.task.name, self.unsettled.get(event.task.gang or "")
            gangs = [own] if own and own.starting and event.task.node else []
        for each in gangs:
            if each.members.get(name) == event.uid:
                del each.members[name]

    def _unsettle(self, event: seen.GangUnsettled) -> None:
        """Trying again gains a gang no time."""
        now, earlier = event.at, self.unsettled.get(event.gang)
        deadline = now + (patience(self.historian.policy) if event.starting else 0)
        if event.starting and earlier and earlier.starting and (earlier.deadline or 0) > now:
            deadline = earlier.deadline or deadline
        members = {name: self.tracked[name].seen.uid for name in event.members}
        was_split = earlier is not None and not event.starting
        self.unsettled[event.gang] = Unsettled(event.starting, members, deadline, False, was_split)

    def _review_gangs(self) -> None:
        """Forget the gangs that have settled, and note those that have lost a node."""
        for gang, each in list(self.unsettled.items()):
            if (is_split := self._is_split(gang, each)) is False:
                del self.unsettled[gang]
                for name in self.members.get(gang, ()):  # One that was refused gives its room back.
                    self._show(name)
            elif is_split and each.deadline is None:
                each.deadline = self.now + patience(self.historian.policy)
        # A task outlives its node for a while. Once it is gone, nothing else tells why.
        for gang in sorted(self.members.keys() - self.unsettled.keys()):
            if lost := sorted(filter(self._is_lost, self.members[gang])):
                members = {name: self.tracked[name].seen.uid for name in lost}
                self.unsettled[gang] = Unsettled(False, members, None, lost=True)

    def _is_split(self, gang: str, unsettled: Unsettled) -> bool | None:
        """None while a write is under way, or a node may yet come back."""
        for name in self.members.get(gang, ()):
            each = self.tracked[name]
            if each.stopping is not None or (self.tasks[name].node and not each.seen.task.node):
                return None
        members = [self._current(*member) for member in unsettled.members.items()]
        is_untouched = all(each and not each.seen.deleted for each in members)
        if unsettled.starting:
            is_all_or_nothing = not members
        elif unsettled.lost:
            is_all_or_nothing = is_untouched
            if is_untouched and any(map(self._is_lost, unsettled.members)):
                return None
        else:
            is_all_or_nothing = is_untouched and not unsettled.was_split
        running = len(self._running(gang))
        quorum = self.gangs.get(gang) or running + 1
        return not is_all_or_nothing and not preemption.is_whole(running, quorum)

    def _running(self, gang: str) -> list[str]:
        tasks = (self.tasks[name] for name in sorted(self.members.get(gang, ())))
        return [task.name for task in tasks if task.gang and task.node and not task.terminating]

    def _is_lost(self, name: str) -> bool:
        task = self.tracked[name].seen.task
        return (
            bool(task.node) and task.node not in self.nodes and not (task.immovable or task.fixed)
        )
