"""A whole gang that loses a member has first claim on room for another.

Stopping the rest loses work, so that takes evidence. In doubt they run on.
"""

import zlib
from collections.abc import Iterator

from msgspec import json
from msgspec.structs import replace

from apportion.core.state.fold import Requeued, unbound
from apportion.core.state.jobs import is_whole, minimums_of
from apportion.core.state.observed.memory import Claim, Loss, Memory, Needs
from apportion.core.state.observed.tracked import patience
from apportion.core.state.observed.tracker import Tracker
from apportion.spec.model import events as kinds
from apportion.spec.model import observations as seen
from apportion.spec.model.cluster import Cluster, Task
from apportion.spec.model.observations import AnyEvent
from apportion.spec.model.policy import Policy


def _runs(task: Task) -> bool:
    return bool(task.gang and task.node and not task.terminating)


def is_presumed(members: list[Task]) -> bool:
    """They may be independent tasks, so none is ever stopped for the lack of another."""
    return any(task.gang_terms.presumed for task in members)


def _needs(running: list[Task], size: int) -> Needs:
    return minimums_of(running) | {"": size}


def _shape(task: Task) -> int:
    return zlib.crc32(json.encode((task.request, task.constraints), order="deterministic"))


class Losses(Tracker):
    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        super().__init__(cluster, policy)
        self._whole: dict[str, Needs] = {}  # The running gangs that were so at the last review.
        self._touched: set[str] = set()  # Since then.
        self._lost: dict[str, Task] = {}  # By the uid of each member that has a claim.

    def restore(self, memory: Memory, policy: Policy, now: int) -> None:
        """A gang that no longer meets the needs that it met has lost a member while nobody led."""
        super().restore(memory, policy, now)
        self.losses = {gang: Loss(needs) for gang, needs in memory.whole.items()}
        for gang, each in memory.losses.items():
            self.losses[gang] = replace(each, shapes=list(each.shapes), deadline=None)
        for gang in (gang for gang, each in memory.gangs.items() if each.lost):
            del self.unsettled[gang]
            self.losses[gang] = Loss(None, is_final=True)

    def remembered(self) -> Memory:
        whole = {gang: needs for gang, needs in self._whole.items() if not self._waiting(gang)}
        return replace(super().remembered(), whole=whole, losses=self.losses)

    def apply(self, event: AnyEvent | Requeued) -> None:
        match event:
            case seen.TaskGone() if (task := self.tasks.get(event.task)) and task.gang:
                self._touched.add(task.gang)
                if _runs(task) and self._is_a_loss(event, task.gang):
                    self._note_loss(task, was_taken=not (event.finished or event.unexplained))
            case kinds.TimedOut():
                self._open_loss(self.tasks[event.task], was_taken=True)
            case seen.SettingsSeen():
                self._touched.update(gang for gang, _ in self.gangs.items() ^ event.gangs.items())
        super().apply(event)
        if isinstance(event, seen.TimePassed):
            self._review_losses()

    def unreplaced(self) -> Iterator[str]:
        """The gangs whose time is up."""
        for gang, loss in self.losses.items():
            if loss.deadline is not None and self.now >= loss.deadline:
                yield gang

    def stand_ins(self) -> dict[str, Task]:
        """A waiting task for each lost member whose controller has yet to make another.

        The Job controller takes 10 s to 10 minutes, and by then another job would have the room.
        """
        filled = set(self.places.heirs.values())
        return {
            uid: task
            for uid, task in self._lost.items()
            if uid not in filled
            if (claim := self.places.vacancies[uid].claim) and claim.covers(task, self.now)
        }

    def _show(self, name: str, attempt: Task | None = None) -> None:
        before = self.tasks.get(name)
        super()._show(name, attempt)
        each, after = self.tracked[name], self.tasks[name]
        if gang := each.seen.task.gang:
            self._touched.add(gang)
            if after.node and not _runs(after) and (not before or _runs(before)) and not each.told:
                self._note_loss(replace(after, gang=gang), was_taken=True)

    def _is_a_loss(self, event: seen.TaskGone, gang: str) -> bool:
        if event.unexplained:  # If it succeeded, a spare that waits would pass for its replacement.
            return not self._waiting(gang)
        return event.failed or not event.finished

    def _open_loss(self, task: Task, *, was_taken: bool) -> bool:
        """Whether its gang was whole, before this loss or an earlier one."""
        gang = task.gang or ""
        if gang in self._whole:
            self.losses.setdefault(gang, Loss(self._whole[gang]))
        if loss := self.losses.get(gang):
            loss.is_final |= was_taken and not task.owner
            if task.service and (shape := _shape(task)) not in loss.shapes:
                loss.shapes.append(shape)
        return loss is not None

    def _note_loss(self, task: Task, *, was_taken: bool) -> None:
        if not self._open_loss(task, was_taken=was_taken):
            return
        reported = self.tracked[task.name].seen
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
            self._whole.pop(gang, None)
            if running and size and not is_presumed(running):
                if is_whole(running, size):
                    self._whole[gang] = _needs(running, size)
                elif gang in self.losses:
                    self._set_deadline(gang, running, size)
                    continue
            if gang in self.losses and self._is_being_written(gang):  # That may yet fail.
                self.losses[gang].deadline = None
            else:
                self.losses.pop(gang, None)
        self._touched.clear()
        self._lost = {
            uid: task
            for uid, task in self._lost.items()
            if uid in self.places.vacancies and task.gang in self.losses
            if task.gang not in self._whole and task.gang not in self.unsettled
        }
        for name in self.places.heirs:
            self._show(name)

    def _set_deadline(self, gang: str, running: list[Task], size: int) -> None:
        """The patience runs only for as long as there is a case for stopping the rest."""
        loss, needs = self.losses[gang], _needs(running, size)
        loss.needs = loss.needs or needs
        asking = [task for task in self._waiting(gang) if not task.gates]
        if any(task.service and task.owner for task in running):
            # Another shape is a new version of the service, which must not end the old one.
            asking = [task for task in asking if _shape(task) in loss.shapes]
        was_asked, loss.is_asked = loss.is_asked, is_whole(running + asking, size)
        is_hopeless = loss.is_final and not any(task.owner for task in running)
        is_in_doubt = (
            not (loss.is_asked or is_hopeless)
            or any(least > loss.needs.get(role, 0) for role, least in needs.items())
            or is_whole(running + [task for task in self._waiting(gang) if task.nominated], size)
            or any(self.tasks[name].terminating for name in self.members[gang])
            or self._is_being_written(gang)
        )
        if is_in_doubt:
            loss.deadline = None
        elif loss.deadline is None or (loss.is_asked and not was_asked):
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
