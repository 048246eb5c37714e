"""Which stops belong together, and which of them may take a whole job."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

from apportion.service.kube.stops.stopper import Stop
from apportion.spec.model.cluster import Task


class Victims:
    def __init__(
        self, tasks: Mapping[str, Task], is_broken: Callable[[str, list[Task]], bool]
    ) -> None:
        """`is_broken`: whether a gang cannot run on with only these members."""
        self._tasks, self._is_broken = tasks, is_broken

    def joined(self, groups: Mapping[str, list[Stop]]) -> dict[str, list[Stop]]:
        """Groups that share a gang become one, even if its members leave for different jobs."""
        roots = {key: key for key in groups}

        def root(key: str) -> str:
            while roots[key] != key:
                roots[key] = roots[roots[key]]
                key = roots[key]
            return key

        first: dict[str, str] = {}
        for key, stops in groups.items():
            for gang in self._gangs_of(stops):
                roots[root(key)] = root(first.setdefault(gang, key))
        joined: dict[str, list[Stop]] = defaultdict(list)
        for key, stops in groups.items():
            joined[root(key)] += stops
        return {key: self._with_owners(stops) for key, stops in joined.items()}

    def _with_owners(self, stops: Sequence[Stop]) -> list[Stop]:
        names = {stop.pod.name for stop in stops}
        for gang in self._gangs_of(stops):
            members = self._live["", gang]
            rest = [task for task in members if task.node and task.name not in names]
            if self._is_broken(gang, rest):
                names.update(task.name for task in members)
        going, tasks = frozenset(names), [self._tasks[stop.pod.name] for stop in stops]
        whole = {
            key
            for key in {(task.namespace, task.owner) for task in tasks if task.owner}
            if all(task.name in going for task in self._live[key])
        }
        return [
            stop._replace(
                owner=task.owner or "",
                going=going if (task.namespace, task.owner) in whole else frozenset(),
                has_budget=bool(task.budgets),
            )
            for stop, task in zip(stops, tasks, strict=True)
        ]

    def _gangs_of(self, stops: Iterable[Stop]) -> list[str]:
        return sorted({gang for stop in stops if (gang := self._tasks[stop.pod.name].gang)})

    @cached_property
    def _live(self) -> dict[tuple[str, str], list[Task]]:
        """By namespace and owner, and with no namespace by gang."""
        live = defaultdict(list)
        for task in self._tasks.values():
            if task.gang and not task.terminating:
                live["", task.gang].append(task)
            if task.owner and not task.terminating:
                live[task.namespace, task.owner].append(task)
        return live
