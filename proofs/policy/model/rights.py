"""Who can evict whom (rules 5 and 9), at the standings that each can have."""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import product
from typing import NamedTuple

from msgspec.structs import replace

from apportion.core.state.rights import powers_of
from apportion.core.state.work import Work
from apportion.proofs.policy.model.policy_model import PolicyModel, eviction_allowance
from apportion.proofs.policy.model.smt import SmtSession, call, no
from apportion.proofs.policy.model.standings import Standing, Standings
from apportion.spec.model.events import EvictionReason
from apportion.spec.model.tenants import Tenant, common_depth
from apportion.spec.rules import preemption, reservations

_USUAL = preemption.Powers()


class EvictionRight(NamedTuple):
    """One way in which a class can evict another."""

    reason: EvictionReason
    standing: int  # Of the victim.
    opts_out: bool  # Of the victim.


class _Role(NamedTuple):
    """All that decides what one class of one tenant can do, or suffer."""

    class_name: str
    priority: int
    standings: tuple[Standing, ...]
    marked: tuple[Standing, ...]  # Those at which a job that opts out can still be a victim.
    preempts: bool = False
    powers: preemption.Powers = _USUAL


_Meeting = tuple[int, bool, int, bool]
"""The victim's standing, whether it can go even if it opts out, the evictor's standing, and whether
the victim can hold something that the evictor's guarantee lists."""

Between = Mapping[tuple[str, str], tuple[EvictionRight, ...]]
"""By the victim's class and the evictor's."""


class EvictionRights:
    def __init__(self, model: PolicyModel, ask: SmtSession, standings: Standings) -> None:
        self.model, self._ask, self._standings = model, ask, standings
        self._casts: dict[tuple[_Role, ...], int] = {}
        self._cast = cache(self._find_cast)
        self._between, self._plainest = cache(self._find_between), cache(_plainest)
        self._is_exposed = cache(self._can_be_evictable)

    def between(self, victim: Tenant, evictor: Tenant) -> Between:
        """Equal answers are one object."""
        kinship = victim is evictor, common_depth(victim, evictor)
        return self._between(self._cast(victim, True), self._cast(evictor, False), *kinship)

    def against(self, victim: Work) -> Iterator[tuple[Work, EvictionRight]]:
        model = self.model
        for tenant in model.inhabited:
            for (name, by), rights in self.between(victim.tenant, tenant).items():
                if name == victim.task.class_name and (evictor := model.probe(tenant, by)):
                    yield from ((evictor, right) for right in rights if not right.opts_out)

    def claimants(self, victim: Work) -> Iterator[Work]:
        """The work for whose promise it can be evicted."""
        model = self.model
        if not reservations.may_starve(victim.may_yield, self.is_exposed(victim), True):
            return
        if victim.max_runtime is not None and victim.max_runtime <= victim.terms.term:
            return  # Its one term ends with it.
        for work in model.works:
            places = filter(model.promises_in, model.reach(work))
            if model.may_claim(work) and any(places) and model.reach(victim):
                yield work

    def is_exposed(self, work: Work) -> bool:
        return self._is_exposed(work.preemptible, work.min_runtime, work.max_runtime, None)

    def is_exposed_sooner(self, work: Work, than: Work) -> bool:
        terms = work.preemptible, work.min_runtime, work.max_runtime
        return self._is_exposed(*terms, than.min_runtime)

    def _can_be_evictable(
        self, preemptible: bool, least: int, most: int | None, once_least: int | None
    ) -> bool:
        runtime = self._ask.scratch(0)
        facts = [call(">=", runtime, 0), call("is_evictable", preemptible, runtime, least)]
        if most is not None:
            facts.append(call("<", runtime, most + self.model.policy.tick))
        if once_least is not None:
            facts.append(no(call("is_evictable", True, runtime, once_least)))
        return self._ask.is_possible(*facts)

    def _find_cast(self, tenant: Tenant, running: bool) -> int:
        """A number for the roles of a tenant's classes."""
        # What a system class could evict is no news once its pods have become ordinary.
        system = [] if running else self.model.system_probes[tenant]
        roles = tuple(
            self._as_victim(w) if running else self._as_evictor(w)
            for w in (*self.model.probes[tenant], *system)
            if not running or (self.is_exposed(w) and eviction_allowance(w) != 0)
        )
        return self._casts.setdefault(roles, len(self._casts))

    def _as_victim(self, work: Work) -> _Role:
        """Only what bears on that part, so that many tenants have equal roles."""
        standings = tuple(
            each._replace(listed=frozenset()) for each in self._standings.of(self.model, work)
        )
        marked = tuple(
            each
            for each in (() if work.terms.opt_out else standings)
            if not preemption.is_spared(True, each.depth, work.tenant.own_depth)
        )
        return _Role(work.task.class_name, work.priority, standings, marked)

    def _as_evictor(self, work: Work) -> _Role:
        standings = tuple(
            each._replace(holds=frozenset()) for each in self._standings.of(self.model, work)
        )
        powers = powers_of(work.tenant.terms)
        return _Role(work.task.class_name, work.priority, standings, (), work.preempts, powers)

    def _find_between(self, victims: int, evictors: int, same: bool, common: int) -> Between:
        kin = preemption.Kinship(same, common, self.model.policy.priority_scope == "global")
        casts, by_share = list(self._casts), self.model.policy.evict_for_share
        return {
            (victim.class_name, evictor.class_name): rights
            for victim in casts[victims]
            for evictor in casts[evictors]
            if (rights := self._rights(victim, evictor, kin, by_share))
        }

    def _rights(
        self, victim: _Role, evictor: _Role, kin: preemption.Kinship, by_share: bool
    ) -> tuple[EvictionRight, ...]:
        """The victim is taken to be newer than the evictor, and beyond its fair share."""
        meetings = tuple(
            (held.depth, held in victim.marked, own.depth, not held.holds.isdisjoint(own.listed))
            for held, own in product(victim.standings, evictor.standings)
        )
        job = preemption.Challenger(evictor.priority, 0, evictor.preempts, evictor.powers)
        return self._plainest(job, victim.priority, meetings, kin, by_share)


def _plainest(
    job: preemption.Challenger,
    priority: int,
    meetings: tuple[_Meeting, ...],
    kin: preemption.Kinship,
    by_share: bool,
) -> tuple[EvictionRight, ...]:
    """One right for each reason and mark, at the plainest standings."""
    found: dict[tuple[EvictionReason, bool], EvictionRight] = {}
    for standing, is_marked, depth, may_hold in meetings:
        for holds_listed in (may_hold, False):
            incumbent = preemption.Incumbent(
                priority,
                standing,
                holds_listed,
                created=job.created + 1,
                in_share=not by_share,
                holds_owed=by_share,
            )
            if reason := preemption.eviction_reason(replace(job, standing=depth), incumbent, kin):
                for marked in (False, is_marked):
                    found.setdefault((reason, marked), EvictionRight(reason, standing, marked))
    return tuple(found.values())
