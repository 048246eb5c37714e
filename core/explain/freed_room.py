"""The room that there would be, beside a finished plan, if certain running work were gone."""

from collections import defaultdict
from dataclasses import dataclass

from msgspec.structs import replace

from apportion.core.state.draft import Draft
from apportion.core.state.quorums import spared_of
from apportion.core.state.rights import Exposure, Rights
from apportion.core.state.rooms import Rooms
from apportion.core.state.work import Work
from apportion.spec.model.amounts import add_to
from apportion.spec.rules.preemption import Powers


@dataclass(frozen=True, slots=True)
class FreedRoom:
    rooms: Rooms
    gone: dict[int, list[Work]]  # By node.


@dataclass(frozen=True, slots=True)
class PreemptionLevels:
    """Each holds more room than the one before."""

    unbudgeted: FreedRoom  # Without the legal victims that no budget covers.
    legal: FreedRoom  # Without any legal victim.
    ripened: FreedRoom  # Also without those that only their `min_runtime` protects.
    outranked: FreedRoom  # Without anything that the job outranks, protected or not.


class PreemptionEstimator:
    def __init__(self, draft: Draft) -> None:
        self._draft, self._state = draft, draft.state
        self.as_planned = FreedRoom(Rooms(draft.state, draft.used), {})
        self._by_exposure: dict[Exposure, list[Work]] = defaultdict(list)
        for work, exposure in draft.state.evictions.exposures.items():
            if work not in draft.gone:
                self._by_exposure[exposure].append(work)
        self._by_rights: dict[Rights, PreemptionLevels] = {}
        self._by_targets: dict[tuple[tuple[Exposure, ...], ...], PreemptionLevels] = {}

    def of(self, rights: Rights) -> PreemptionLevels:
        if rights not in self._by_rights:
            exposed = self._state.evictions.exposed_to(rights)
            legal = tuple(filter(exposed.__contains__, self._by_exposure))
            lower = self._lower(rights)
            if (legal, lower) not in self._by_targets:
                self._by_targets[legal, lower] = self._estimate(legal, lower)
            self._by_rights[rights] = self._by_targets[legal, lower]
        return self._by_rights[rights]

    def _lower(self, rights: Rights) -> tuple[Exposure, ...]:
        """With all that it could evict, but for its tenant's rights."""
        unbounded = self._state.evictions.exposed_to(replace(rights, powers=Powers()))
        across = self._state.policy.priority_scope == "global"
        return tuple(
            victim
            for victim in self._by_exposure
            if victim in unbounded
            or (
                rights.preempts
                and victim.priority < rights.priority
                and (across or victim.tenant is rights.tenant)
            )
        )

    def _estimate(
        self, legal: tuple[Exposure, ...], lower: tuple[Exposure, ...]
    ) -> PreemptionLevels:
        state = self._state
        exposed = [work for exposure in legal for work in self._by_exposure[exposure]]
        evictable = dict.fromkeys(filter(state.is_evictable, exposed))
        victims = self._keeping_gangs_whole(evictable)
        unbudgeted = self._keeping_gangs_whole({w: None for w in victims if not w.budgets})
        outranked = dict.fromkeys(exposed + [w for e in lower for w in self._by_exposure[e]])
        first = self._without(self.as_planned, unbudgeted)
        second = self._without(first, victims)
        ripe = {work: None for work in exposed if state.is_preemptible(state.job_of[work])}
        third = self._without(
            second,
            list({**dict.fromkeys(victims), **dict.fromkeys(self._keeping_gangs_whole(ripe))}),
        )
        return PreemptionLevels(first, second, third, self._without(third, list(outranked)))

    def _keeping_gangs_whole(self, works: dict[Work, None]) -> list[Work]:
        """Those that can go together: all of a gang, or as many as leave it a quorum."""
        going, gone = dict(works), self._draft.gone
        for gang in {self._state.job_of[work].gang: None for work in works}:
            if gang:
                alive = [work for work in gang.running if work not in gone]
                leaving = [work for work in alive if work in works]
                if len(leaving) < len(alive):
                    spared = spared_of(self._state, gang, alive, reversed(leaving))
                    for work in set(leaving).difference(spared):
                        del going[work]
        return list(going)

    def _without(self, narrower: FreedRoom, works: list[Work]) -> FreedRoom:
        if len(works) == sum(map(len, narrower.gone.values())):
            return narrower
        used = dict(self._draft.used)
        add_to(used, self._state.accounts.held_by(works), -1)
        gone: dict[int, list[Work]] = defaultdict(list)
        for work in works:
            gone[work.node].append(work)
        return FreedRoom(Rooms(self._state, used), dict(gone))
