"""A whole gang that loses a member has first claim on room for another, for a while."""

from collections.abc import Iterator

from msgspec.structs import replace

from apportion.core.state.fold import Requeued, unbound
from apportion.core.state.jobs import is_whole
from apportion.core.state.observed.memory import Claim, Loss, Memory
from apportion.core.state.observed.tracked import patience
from apportion.core.state.observed.tracker import Tracker
from apportion.spec.model import events as kinds
from apportion.spec.model import observations as seen
from apportion.spec.model.cluster import Cluster, Task
from apportion.spec.model.observations import AnyEvent
from apportion.spec.model.policy import Policy


def _runs(task: Task) -> bool:
    return bool(task.gang and task.node and not task.terminating)


class Losses(Tracker):
    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        super().__init__(cluster, policy)
        self._whole: set[str] = set()  # The running gangs that were so at the last review.
        self._touched: set[str] = set()  # Since then.
        self._lost: dict[str, Task] = {}  # By the uid of each member that has a claim.

    def restore(self, memory: Memory, policy: Policy, now: int) -> None:
        """Any gang may have lost a member while nobody led. Each has the whole patience."""
        super().restore(memory, policy, now)
        self._whole = set(memory.whole)
        self.losses = {gang: Loss(may_be_final=True) for gang in memory.whole}
        self.losses |= {gang: Loss(each.may_be_final) for gang, each in memory.losses.items()}
        for gang in (gang for gang, each in memory.gangs.items() if each.lost):
            del self.unsettled[gang]
            self.losses[gang] = Loss()

    def remembered(self) -> Memory:
        return replace(super().remembered(), whole=sorted(self._whole), losses=self.losses)

    def apply(self, event: AnyEvent | Requeued) -> None:
        match event:
            case seen.TaskGone() if (task := self.tasks.get(event.task)) and task.gang:
                self._touched.add(task.gang)
                if _runs(task) and (event.failed or not event.finished):
                    self._note_loss(task, may_be_final=event.failed)
            case kinds.TimedOut() if (gang := self.tasks[event.task].gang) in self._whole:
                self.losses[gang or ""] = Loss()
            case seen.SettingsSeen():
                self._touched.update(gang for gang, _ in self.gangs.items() ^ event.gangs.items())
        super().apply(event)
        if isinstance(event, seen.TimePassed):
            self._review_losses()

    def unreplaced(self) -> Iterator[str]:
        """The gangs whose time is up, unless room is being cleared for all that they lack."""
        for gang, loss in self.losses.items():
            if loss.deadline is not None and self.now >= loss.deadline:
                coming = [task for task in self._waiting(gang) if task.nominated]
                is_mending = is_whole(self._running(gang) + coming, self.gangs.get(gang) or 0)
                if not is_mending and not self._is_being_written(gang):
                    yield gang

    def stand_ins(self) -> dict[str, Task]:
        """A waiting task for each lost member whose controller has yet to make another.

        The Job controller takes 10 s or more, and by then another job would have the room.
        """
        wanted, filled = {}, set(self.places.heirs.values())
        for uid, task in self._lost.items():
            vacancy, limit = self.places.vacancies[uid], patience(self.historian.policy)
            is_late = self.now >= (vacancy.idle_since or self.now) + limit
            is_open = vacancy.claim and vacancy.claim.covers(task, self.now)
            if is_open and uid not in filled and not is_late:
                wanted[uid] = task
        return wanted

    def _show(self, name: str, attempt: Task | None = None) -> None:
        before = self.tasks.get(name)
        super()._show(name, attempt)
        each, after = self.tracked[name], self.tasks[name]
        if gang := each.seen.task.gang:
            self._touched.add(gang)
            if after.node and not _runs(after) and (not before or _runs(before)) and not each.told:
                self._note_loss(replace(after, gang=gang), may_be_final=False)

    def _note_loss(self, task: Task, *, may_be_final: bool) -> None:
        gang, reported = task.gang or "", self.tracked[task.name].seen
        if gang not in self._whole and gang not in self.losses:
            return
        self.losses.setdefault(gang, Loss(may_be_final)).may_be_final &= may_be_final
        # Or a gang could outlive its class's limit by replacing one member after another.
        terms, place = self._terms(task), self.places.taken.get(reported.uid)
        until = (task.started or 0) + terms.max_runtime if terms and terms.max_runtime else None
        until = place.claim_until if place and place.claim_until else until
        self.places.vacate(reported.uid, task, self.now, Claim(task.request, until))
        if task.owner and not reported.task.fixed:
            self._lost[reported.uid] = replace(
                unbound(reported.task),
                name=f"{task.name}/replacement",
                created=self.now,
                deletion=None,
                budgets=(),
                preempts=False,
                replaces=True,
            )

    def _review_losses(self) -> None:
        for gang in self._touched | self.losses.keys():
            running, size = self._running(gang), self.gangs.get(gang)
            is_intact = bool(running and size and is_whole(running, size))
            (self._whole.add if is_intact else self._whole.discard)(gang)
            if gang not in self.losses:
                continue
            if running and size and not is_intact:
                self._set_deadline(gang, self.losses[gang])
            elif not self._is_being_written(gang):
                del self.losses[gang]
        self._touched.clear()
        self._lost = {
            uid: task
            for uid, task in self._lost.items()
            if uid in self.places.vacancies and task.gang in self.losses
            if task.gang not in self._whole and task.gang not in self.unsettled
        }
        for name in self.places.heirs:
            self._show(name)

    def _set_deadline(self, gang: str, loss: Loss) -> None:
        """Some controllers make no replacement before the member is gone."""
        is_leaving = any(self.tasks[name].terminating for name in self.members[gang])
        if loss.may_be_final and not self._waiting(gang):
            loss.deadline = None
        elif loss.deadline is None and not is_leaving:
            loss.deadline = self.now + patience(self.historian.policy)

    def _is_being_written(self, gang: str) -> bool:
        members = (self.tracked[name] for name in self.members.get(gang, ()))
        return any(
            each.stopping is not None
            or (self.tasks[each.seen.task.name].node and not each.seen.task.node)
            for each in members
        )

    def _running(self, gang: str) -> list[Task]:
        return list(filter(_runs, (self.tasks[n] for n in sorted(self.members.get(gang, ())))))

    def _waiting(self, gang: str) -> list[Task]:
        names = (n for n in self.members.get(gang, ()) if not self.tracked[n].seen.stands_in)
        return [self.tasks[name] for name in names if not self.tasks[name].node]
