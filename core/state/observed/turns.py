"""Gangs that keep each other's pods from being made under a quota take turns.

A quota is charged when a pod is made, so the waiting pods of incomplete gangs can use it all up.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from apportion.core.state.jobs import Gang, short_roles
from apportion.spec.model.amounts import Amounts, add_to
from apportion.spec.model.cluster import Task

STALL = 10  # For so long a gang has got no further pod.
LONGEST_TURN = 300  # The Job controller tries a failed creation again within a minute.
_FIRST_REST, _LONGEST_REST = 600, 9600
_ASK_AGAIN_AFTER = 30

_Charges = dict[tuple[str, str], int]  # By quota and key.


@dataclass(eq=False)
class Turn:
    gang: str
    quota: str
    until: int
    aside: dict[str, int] = field(default_factory=dict)  # When each was last to be suspended.
    kept: set[str] = field(default_factory=set)  # Those that cannot be. Any thread may add one.
    is_over: bool = False


class _Rest(NamedTuple):
    until: int
    seconds: int


class _Partial(NamedTuple):
    """An incomplete gang, none of whose members runs."""

    name: str
    urgency: tuple[int, int, str]
    size: int
    held: _Charges
    missing: _Charges  # The least that its other pods will be charged.
    is_known: bool  # Each role that it lacks has a pod to judge by.


class Turns:
    """One at a time in a namespace. None is stored: a new leader resumes all, and looks anew."""

    def __init__(self) -> None:
        self.current: dict[str, Turn] = {}  # By namespace.
        self._unchanged: dict[tuple[str, int, bool], int] = {}  # Since when, by gang and its state.
        self._rests: dict[str, _Rest] = {}  # Of gangs that a turn did not make whole.

    def favoured_over(self, task: Task) -> str | None:
        """The gang for which this task's own is set aside."""
        turn = self.current.get(task.namespace)
        is_aside = turn and task.gang in turn.aside and task.gang not in turn.kept
        return turn.gang if turn and is_aside and not task.node else None

    def review(
        self,
        gangs: Mapping[str, Gang],
        tasks: Iterable[Task],
        quotas: Mapping[str, Amounts],
        now: int,
    ) -> list[tuple[Turn, Gang]]:
        """Returns the gangs whose owners are to be suspended until that turn is over."""
        partial: defaultdict[str, list[_Partial]] = defaultdict(list)
        for gang in gangs.values() if quotas else ():
            if gang.running:
                self._rests.pop(gang.name, None)
            elif gang.min_member and gang.waiting and gang.incomplete:
                partial[gang.waiting[0].task.namespace].append(_partial(gang))
        self._rests = {g: r for g, r in self._rests.items() if now < r.until + _LONGEST_REST}
        contested = {name for name, own in partial.items() if own[1:]} | self.current.keys()
        charged: dict[str, list[Task]] = {name: [] for name in contested}
        for task in tasks if contested else ():
            if task.quotas and task.namespace in contested:
                charged[task.namespace].append(task)
        before, self._unchanged, orders = self._unchanged, {}, []
        for namespace in sorted(contested):
            contest = _Contest(partial[namespace], charged[namespace], quotas)
            stalls = {}
            for each in contest.gangs:
                key = each.name, each.size, contest.is_blocked(each)
                self._unchanged[key] = before.get(key, now)
                stalls[each.name] = now - self._unchanged[key]
            for turn, name in self._decide(namespace, contest, stalls, now):
                turn.aside[name] = now
                orders.append((turn, gangs[name]))
        return orders

    def _decide(
        self, namespace: str, contest: "_Contest", stalls: Mapping[str, int], now: int
    ) -> Iterator[tuple[Turn, str]]:
        def is_passed_over(gang: _Partial) -> bool:
            rests = gang.name in self._rests and now < self._rests[gang.name].until
            is_idle = not contest.is_blocked(gang) and stalls[gang.name] >= LONGEST_TURN
            return rests or is_idle or contest.is_hopeless(gang)

        line = sorted(contest.gangs, key=lambda gang: (is_passed_over(gang), gang.urgency))
        if (turn := self.current.get(namespace)) and self._ends(turn, contest, line, now):
            self.current.pop(namespace).is_over, turn = True, None
            line.sort(key=is_passed_over)
        for place, (gang, could_be_whole) in enumerate(contest.prospects(line)):
            if not turn or turn.gang != gang.name:
                is_stuck = stalls[gang.name] >= STALL and contest.is_blocked(gang)
                if not (is_stuck and could_be_whole) or is_passed_over(gang):
                    continue
                if not (rivals := _rivals(gang, line[place + 1 :])):
                    continue
                if turn:  # A more urgent gang has come.
                    turn.is_over = True
                quota = contest.tightest(gang, rivals)
                self.current[namespace] = turn = Turn(gang.name, quota, now + LONGEST_TURN)
            if could_be_whole and contest.is_blocked(gang):
                for name in (each.name for each in _rivals(gang, line[place + 1 :])):
                    is_due = name not in turn.aside or now >= turn.aside[name] + _ASK_AGAIN_AFTER
                    if is_due and name not in turn.kept:
                        yield turn, name
            return

    def _ends(self, turn: Turn, contest: "_Contest", line: list[_Partial], now: int) -> bool:
        """A gang that is not whole by then rests, unless other work has taken its room."""
        prospects = {gang.name: (gang, could) for gang, could in contest.prospects(line)}
        if turn.gang not in prospects:
            return True
        gang, could_be_whole = prospects[turn.gang]
        fixed = [each for each in line[line.index(gang) + 1 :] if each.name in turn.kept]
        ahead = line[: line.index(gang)]
        could_still = list(contest.prospects([*ahead, *fixed, gang]))[-1][1]
        has_failed = could_be_whole and (now >= turn.until or not could_still)
        if has_failed:
            last = self._rests.get(gang.name)
            seconds = min(2 * last.seconds, _LONGEST_REST) if last else _FIRST_REST
            self._rests[gang.name] = _Rest(now + seconds, seconds)
        return has_failed or now >= turn.until


class _Contest:
    """The quotas of one namespace, and the incomplete gangs under them."""

    def __init__(
        self, gangs: list[_Partial], tasks: list[Task], quotas: Mapping[str, Amounts]
    ) -> None:
        self.gangs, self._quotas = gangs, quotas
        self._used = _charges(tasks)
        self._lasting = _charges(task for task in tasks if task.service and not task.gang)

    def is_blocked(self, gang: _Partial) -> bool:
        return not gang.is_known or bool(self._exceeded(gang, self._used))

    def is_hopeless(self, gang: _Partial) -> bool:
        return bool(self._exceeded(gang, self._lasting, gang.held))

    def prospects(self, line: list[_Partial]) -> Iterator[tuple[_Partial, bool]]:
        """Whether each could be whole if, of the incomplete gangs, only those before it stayed."""
        used = dict(self._used)
        for gang in self.gangs:
            add_to(used, gang.held, -1)
        for gang in line:
            add_to(used, gang.held)
            yield gang, not self._exceeded(gang, used)

    def tightest(self, gang: _Partial, rivals: list[_Partial]) -> str:
        shared = gang.held.keys() & {key for each in rivals for key in each.held}
        return min(self._exceeded(gang, self._used) or shared)[0]

    def _exceeded(self, gang: _Partial, *used: _Charges) -> list[tuple[str, str]]:
        return [
            (quota, key)
            for (quota, key), n in gang.missing.items()
            if n + sum(each.get((quota, key), 0) for each in used) > self._quotas[quota][key]
        ]


def _rivals(gang: _Partial, others: Iterable[_Partial]) -> list[_Partial]:
    """All of them, as any that stayed could take what the rest give up."""
    return [each for each in others if not gang.held.keys().isdisjoint(each.held)]


def _partial(gang: Gang) -> _Partial:
    tasks = [work.task for work in gang.waiting]
    lacking, samples = short_roles(tasks, gang.minimums), {task.role: task for task in tasks}
    missing: _Charges = {}
    for role in lacking.keys() & samples.keys():
        add_to(missing, _charges([samples[role]]), lacking[role])
    if (others := gang.quorum - len(tasks) - sum(lacking.values())) > 0:
        add_to(missing, _charges(tasks[-1:]), others)
    priority = min(work.priority for work in gang.waiting)
    urgency = -priority, gang.waiting[0].created, gang.name
    is_known = lacking.keys() <= samples.keys()
    return _Partial(gang.name, urgency, len(tasks), _charges(tasks), missing, is_known)


def _charges(tasks: Iterable[Task]) -> _Charges:
    charges: _Charges = {}
    for task in tasks:
        for quota, charge in task.quotas.items():
            add_to(charges, {(quota, key): n for key, n in charge.items()})
    return charges
