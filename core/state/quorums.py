"""Which members a running gang can lose and live on."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, combinations, islice
from typing import NamedTuple

from apportion.core.state.jobs import Gang
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.rules import preemption

_MOST_QUORUMS = 64


class Minimum(NamedTuple):
    """None of these members may go if fewer than `least` of them would stay."""

    members: Sequence[Work]
    least: int

    @property
    def spare(self) -> int:
        return preemption.spare_members(len(self.members), self.least)


def minimums(state: State, gang: Gang, alive: Sequence[Work]) -> list[Minimum]:
    """Over its members that are alive. The last is that of the whole gang."""
    found = []
    if gang.indivisible:
        inseparable = _inseparable(state, gang, alive)
        found.append(Minimum(inseparable, len(inseparable)))
    if gang.minimums:
        roles: dict[str, list[Work]] = defaultdict(list)
        for work in alive:
            roles[work.task.role].append(work)
        found += (Minimum(role, gang.minimums.get(name, 0)) for name, role in roles.items())
    return [*found, Minimum(alive, max(1, gang.quorum))]


def _inseparable(state: State, gang: Gang, alive: Sequence[Work]) -> list[Work]:
    """An extra that stands below the rest may go alone, or they would shield what it borrows."""
    exposures, core = state.evictions.exposures, state.job_of[gang.running[0]]
    heights = {w: (exposures[w].guarantor.depth, not exposures[w].excess) for w in gang.running}
    top = max(heights.values())
    return [work for work in alive if heights[work] == top or state.job_of[work] is core]


def can_spare(state: State, gang: Gang, alive: Sequence[Work], going: Collection[Work]) -> bool:
    """Whether the rest of those alive could run on without these."""
    return all(
        sum(work in going for work in each.members) <= each.spare
        for each in minimums(state, gang, alive)
    )


def essential(state: State, gang: Gang, alive: Sequence[Work]) -> set[Work]:
    """Those that can go only with all the others."""
    return {w for each in minimums(state, gang, alive) if not each.spare for w in each.members}


def spared_of(state: State, gang: Gang, alive: Sequence[Work], works: Iterable[Work]) -> list[Work]:
    """As many of these as the gang can spare together, the first by preference."""
    left = [(set(each.members), each.spare) for each in minimums(state, gang, alive)]
    going = []
    for work in works:
        if all(spare for members, spare in left if work in members):
            left = [(members, spare - (work in members)) for members, spare in left]
            going.append(work)
    return going


def quorums(state: State, gang: Gang, among: Sequence[Work]) -> Iterator[tuple[Work, ...]]:
    """The least sets of these members that would keep it alive: all, up to a fixed number."""
    most = max(_MOST_QUORUMS, len(among))
    sets: Iterable[tuple[Work, ...]] = [()]
    for each in minimums(state, gang, among):
        sets = list(islice(chain.from_iterable(_brought_up(kept, each) for kept in sets), most))
    return iter({frozenset(kept): kept for kept in sets}.values())


def _brought_up(kept: tuple[Work, ...], minimum: Minimum) -> Iterator[tuple[Work, ...]]:
    known = set(kept)
    others = [work for work in minimum.members if work not in known]
    lacking = max(0, len(others) - minimum.spare)
    return ((*kept, *more) for more in combinations(others, lacking))
