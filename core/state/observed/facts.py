"""The whole fold. A gang is bound, and evicted, one task at a time, and none is left half-way."""

from collections.abc import Iterator
from typing import Literal

from apportion.core.state.fold import Requeued
from apportion.core.state.jobs import is_whole
from apportion.core.state.observed.losses import Losses, is_presumed
from apportion.core.state.observed.memory import Unsettled
from apportion.core.state.observed.tracked import patience
from apportion.core.state.work import grace_of
from apportion.spec.model import observations as seen
from apportion.spec.model.observations import AnyEvent, GangUndone


class Facts(Losses):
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
        causes: dict[str, Literal["bind", "eviction", "member"]] = {
            gang: "member" for gang in self.unreplaced() if gang not in self.unsettled
        }
        for gang, each in self.unsettled.items():
            if self._is_late(each) and self._is_split(gang, each):
                causes[gang] = "bind" if each.starting else "eviction"
        for gang, cause in causes.items():
            for task in self._running(gang):
                if now >= self.tracked[task.name].left_until and not task.fixed:
                    until = now + self._grace(task.name)
                    yield GangUndone(at=now, task=task.name, gang=gang, cause=cause, until=until)

    def _grace(self, name: str) -> int:
        policy, tenants = self.historian.policy, self.historian.tenants
        return grace_of(self.tasks[name], self._cluster.default_class, policy, tenants)

    def _count_as_bound(self, event: seen.TaskSeen | seen.TaskGone) -> None:
        """A gang waits no more for a member's bind, nor takes its own end for an eviction."""
        if isinstance(event, seen.TaskGone):
            name, gangs = event.task, list(self.unsettled.values()) if event.finished else []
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
        """Forget the gangs that have settled."""
        for gang, each in list(self.unsettled.items()):
            is_split, is_late = self._is_split(gang, each), self._is_late(each)
            if is_split is False or (is_split and is_late and is_presumed(self._running(gang))):
                del self.unsettled[gang]
                for name in self.members.get(gang, ()):  # One that was refused gives its room back.
                    self._show(name)
            elif is_split and each.deadline is None:
                each.deadline = self.now + patience(self.historian.policy)

    def _is_late(self, unsettled: Unsettled) -> bool:
        return unsettled.deadline is not None and self.now >= unsettled.deadline

    def _is_split(self, gang: str, unsettled: Unsettled) -> bool | None:
        """None while a write is under way."""
        if self._is_being_written(gang):
            return None
        members = [self._current(*member) for member in unsettled.members.items()]
        if unsettled.starting:
            is_all_or_nothing = not members
        else:
            is_untouched = all(each and not each.seen.deleted for each in members)
            is_all_or_nothing = is_untouched and not unsettled.was_split
        running = self._running(gang)
        quorum = self.gangs.get(gang) or len(running) + 1
        return not is_all_or_nothing and not is_whole(running, quorum)
