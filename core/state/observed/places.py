"""A stopped pod returns under a new uid, so its place in the queue passes to its successor."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from apportion.core.state.observed.cooldowns import SKEW, job_of
from apportion.core.state.observed.memory import Claim, Memory, Place, Vacancy
from apportion.core.state.observed.tracked import Tracked
from apportion.spec.model.cluster import Task

_AFTER_A_LOSS = 660  # The Job controller backs off for up to ten minutes.
_UNDER_A_QUOTA = 86_400  # No successor may be made until the gang that went first has ended.


def _family(task: Task) -> str:
    return f"{job_of(task)} {task.role}"


class Places:
    def __init__(self, memory: Memory) -> None:
        # Both go by uid: that of the pod which left, and that of its successor once it is bound.
        self.vacancies = {uid: replace(each) for uid, each in memory.vacancies.items()}
        self.taken = dict(memory.places)
        self.heirs: dict[str, str] = {}  # Each waiting successor's vacancy, by its own name.

    def vacate(self, uid: str, task: Task, now: int, claim: Claim | None = None) -> None:
        if task.created is not None:
            self.vacancies[uid] = Vacancy(_family(task), task.name, now, task.created, claim)
            if claim:
                self.vacancies[uid].kept_for = _AFTER_A_LOSS

    def set_aside(self, uid: str, task: Task, now: int) -> None:
        """A waiting task is gone, to free its quota. It passes on a place that it had inherited."""
        self.vacancies.pop(self.heirs.get(task.name, ""), None)
        self.vacate(uid, task, now)
        if vacancy := self.vacancies.get(uid):
            vacancy.kept_for = _UNDER_A_QUOTA

    def placed(self, task: Task, uid: str, now: int, *, is_needed: bool) -> Task:
        """Its wait still counts from its own creation. `is_needed`: its gang is too small."""
        vacancy = self.vacancies.get(self.heirs.get(task.name, ""))
        if not (place := self.taken.get(uid) or vacancy):
            return task
        claim = vacancy.claim if vacancy and is_needed and not task.node else None
        return replace(
            task,
            created=place.created,
            since=max(task.since or 0, task.created or 0),
            replaces=bool(claim and claim.covers(task, now)),
        )

    def review(self, tracked: Mapping[str, Tracked], now: int) -> set[str]:
        """Returns the tasks whose places may have changed."""
        before, self.heirs = self.heirs, {}
        for uid, vacancy in list(self.vacancies.items()):
            each = tracked.get(vacancy.victim)
            if each and each.seen.uid == uid:
                if not (each.seen.deleted or each.stopping):  # It was never stopped.
                    del self.vacancies[uid]
            elif vacancy.idle_since is None:
                vacancy.idle_since = now
        for each, uid in list(self._successors(tracked, before)):
            vacancy = self.vacancies[uid]
            if each.seen.task.node:
                until = vacancy.claim.until if vacancy.claim else None
                self.taken[each.seen.uid] = Place(self.vacancies.pop(uid).created, until)
            else:
                self.heirs[each.seen.task.name] = uid
            before.setdefault(each.seen.task.name, uid)
        for uid in self.vacancies.keys() - self.heirs.values():
            vacancy = self.vacancies[uid]
            if vacancy.idle_since is not None and now >= vacancy.idle_since + vacancy.kept_for:
                del self.vacancies[uid]
        return set(before)

    def _successors(
        self, tracked: Mapping[str, Tracked], earlier: Mapping[str, str]
    ) -> Iterator[tuple[Tracked, str]]:
        """For each vacancy, the first pod made since; after a loss, any member that waits."""
        left: defaultdict[str, list[str]] = defaultdict(list)
        for uid, vacancy in sorted(self.vacancies.items(), key=lambda item: -item[1].at):
            left[vacancy.job].append(uid)
        related = [
            each
            for each in (tracked.values() if left else ())
            if _family(each.seen.task) in left and not (each.seen.stands_in or each.seen.deleted)
            if each.seen.uid not in self.taken and each.seen.uid not in self.vacancies
        ]
        related.sort(
            key=lambda each: (
                not each.seen.task.node,
                each.seen.task.created or 0,
                each.seen.task.name,
            )
        )
        for each in related:
            task = each.seen.task
            if uids := left[_family(task)]:
                vacancy = self.vacancies[uids[-1]]
                is_new = (task.created or 0) >= vacancy.at - SKEW
                has_waited = task.name in earlier or (task.started or 0) > vacancy.at
                if (is_new or vacancy.claim) and (has_waited or not task.node):
                    yield each, uids.pop()
