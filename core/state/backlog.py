"""The waiting jobs, sorted into groups of equals, so that a cycle need not look at them all.

Of equal jobs, a later one starts, is promised room or has room kept only if the earlier ones do.
So a cycle that leaves one of a group untouched would have left all behind it untouched too.
"""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Set
from dataclasses import dataclass, field

from apportion.spec.model.cluster import Task
from apportion.spec.model.tenants import Owner, owner_of

_Entry = tuple[int, str, str]  # A time, the job's name, and its unit.
_LEAST_SHOWN = 2


def unit_of(task: Task) -> str:
    """Its gang, or itself."""
    return f"gang {task.gang}" if task.gang else task.name


@dataclass(eq=False, slots=True)
class _Group:
    by_age: list[_Entry] = field(default_factory=list)
    by_wait: list[_Entry] = field(default_factory=list)
    shown: int = _LEAST_SHOWN
    tasks: dict[str, Task] | None = None  # Those of its fronts, until it changes.

    def fronts(self) -> tuple[list[_Entry], list[_Entry]]:
        return self.by_age[: self.shown], self.by_wait[: self.shown]


def _kind(task: Task) -> Hashable:
    """All about a waiting task that bears on where and whether it may start."""
    return (
        (owner_of(task), task.class_name, task.policy_version),
        (task.priority, task.preempts, task.opts_out, task.immovable, task.max_runtime, task.grace),
        (frozenset(task.request.items()), task.constraints, frozenset(task.labels.items())),
        tuple((quota, frozenset(charge.items())) for quota, charge in task.quotas.items()),
        (task.service, task.budgets, task.gates, task.unsupported),
    )


def _queue_of(task: Task) -> tuple[Owner, str]:
    """A task with a priority of its own and no class does not get its tenant's default class."""
    return owner_of(task), task.class_name or ("(none)" if task.priority else "")


class Backlog:
    """Call `note` whenever a task changes. `gangs` is read as it is at the time."""

    def __init__(self, gangs: Mapping[str, int | None]) -> None:
        self._gangs = gangs
        self.units: dict[str, dict[str, Task]] = defaultdict(dict)
        self.active: dict[str, Task] = {}  # The tasks of every unit that is in no group.
        self._groups: dict[Hashable, _Group] = {}
        self._filed: dict[str, tuple[Hashable, _Entry, _Entry]] = {}
        self._waiting: Counter[tuple[Owner, str]] = Counter()
        self._counted: dict[str, Task] = {}
        self._stale: dict[str, None] = {}

    def note(self, before: Task | None, after: Task | None) -> None:
        if before:
            del self.units[unit_of(before)][before.name]
            self.active.pop(before.name, None)
            self._stale[unit_of(before)] = None
        if after:
            self.units[unit_of(after)][after.name] = after
            self._stale[unit_of(after)] = None

    def waiting(self) -> Mapping[tuple[Owner, str], int]:
        """How many jobs wait, by owner and class."""
        self._refile()
        return self._waiting

    def shown(self) -> dict[str, Task]:
        """The tasks that hold or await room, and the front of each group."""
        self._refile()
        tasks = dict(self.active)
        for group in self._groups.values():
            if group.tasks is None:
                units = dict.fromkeys(entry[2] for front in group.fronts() for entry in front)
                group.tasks = {n: task for unit in units for n, task in self.units[unit].items()}
            tasks.update(group.tasks)
        return tasks

    def widen(self, touched: Set[str]) -> bool:
        """Show more of each group whose front a cycle has used up. Returns whether any was."""
        used_up = [
            group
            for group in self._groups.values()
            if len(group.by_age) > group.shown
            and (group.by_age[0][1] in touched or group.by_wait[0][1] in touched)
            and any(all(entry[1] in touched for entry in front) for front in group.fronts())
        ]
        for group in used_up:
            group.shown, group.tasks = group.shown * 4, None
        return bool(used_up)

    def narrow(self) -> None:
        self._refile()
        for group in self._groups.values():
            if group.shown > _LEAST_SHOWN:
                group.shown, group.tasks = group.shown * 7 // 8, None

    def _refile(self) -> None:
        for unit in self._stale:
            self._unfile(unit)
            if not (tasks := list(self.units[unit].values())):
                del self.units[unit]
                continue
            if first := next((task for task in tasks if not task.node), None):
                self._counted[unit] = first
                self._waiting[_queue_of(first)] += 1
            if any(task.node or task.nominated for task in tasks):
                self.active.update(self.units[unit])
            else:
                self._file(unit, tasks)
        self._stale.clear()

    def _file(self, unit: str, tasks: list[Task]) -> None:
        for task in tasks:
            self.active.pop(task.name, None)
        tasks.sort(key=lambda task: task.name)
        first = tasks[0]
        kind = (tuple(map(_kind, tasks)), first.gang and self._gangs.get(first.gang))
        created = min(task.created or 0 for task in tasks)
        since = max(created, *(task.since or 0 for task in tasks))
        by_age, by_wait = (created, first.name, unit), (since, first.name, unit)
        group = self._groups.get(kind) or self._groups.setdefault(kind, _Group())
        group.tasks = None
        insort(group.by_age, by_age)
        insort(group.by_wait, by_wait)
        self._filed[unit] = kind, by_age, by_wait

    def _unfile(self, unit: str) -> None:
        if counted := self._counted.pop(unit, None):
            self._waiting[_queue_of(counted)] -= 1
        if filed := self._filed.pop(unit, None):
            kind, by_age, by_wait = filed
            group = self._groups[kind]
            group.tasks = None
            del group.by_age[bisect_left(group.by_age, by_age)]
            del group.by_wait[bisect_left(group.by_wait, by_wait)]
            if not group.by_age:
                del self._groups[kind]
