"""What a set of victims costs (rule 6)."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from apportion.core.draft import Start
from apportion.core.state import State
from apportion.core.work import Work

Cost = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Objective:
    price: Callable[[Work], int]
    decisive: bool = True  # Whether `optimal` speaks of it.

    def of(self, victims: Iterable[Work]) -> int:
        return sum(map(self.price, victims))


TASKS = Objective(lambda _: 1, decisive=False)


def _tasks_at(level: int, *, decisive: bool) -> Objective:
    return Objective(lambda work: int(work.priority == level), decisive)


class Costs:
    def __init__(self, state: State) -> None:
        self.by_work = state.policy.victim_cost == "work"
        lost_work = Objective(state.lost_work, decisive=self.by_work)
        levels = sorted({work.priority for work in state.staying}, reverse=True)
        tasks = [_tasks_at(level, decisive=not self.by_work) for level in levels]
        self.objectives = [lost_work, *tasks] if self.by_work else [*tasks, lost_work]

    def of(self, victims: Collection[Work]) -> Cost:
        return tuple(objective.of(victims) for objective in self.objectives)


def victims_of(starts: Iterable[Start]) -> list[Work]:
    return [victim for start in starts for victim in start.victims]
