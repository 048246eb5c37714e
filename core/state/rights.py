"""A starting job and a running one, reduced to what decides whether the first may evict."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import astuple, replace

from apportion.core.state.jobs import Gang, Job
from apportion.core.state.quota.standing import Standing
from apportion.core.state.work import Work
from apportion.spec.model.events import EvictionReason
from apportion.spec.model.policy import Policy, TenantPolicy
from apportion.spec.model.tenants import Tenant, common_depth
from apportion.spec.rules import preemption

_NOTHING: frozenset[str] = frozenset()


def powers_of(terms: TenantPolicy) -> preemption.Powers:
    return preemption.Powers(
        reclaims=terms.reclaims != "never",
        reclaims_any=terms.reclaims != "lower",
        preempts_own=terms.preempts_own != "never",
        preempts_newer=terms.preempts_own == "lower_or_newer",
        preempts_while_borrowing=terms.preempts_while_borrowing is not False,
        is_capped=terms.max_victim_priority is not None,
        max_victim_priority=terms.max_victim_priority or 0,
    )


def seniority(job: Job) -> int:
    """Its age, where that is a right. Elsewhere jobs of all ages are alike."""
    return job.created if job.tenant.terms.preempts_own == "lower_or_newer" else 0


class Rights(Struct, frozen=True, gc=False):
    """All about a starting job that decides whom it may evict."""

    tenant: Tenant
    guarantor: Tenant
    priority: int
    preempts: bool
    powers: preemption.Powers
    created: int = 0
    in_share: bool = True
    owed: frozenset[str] = _NOTHING  # What it asks, if that still leaves its tenant in its share.

    @property
    def to_strangers(self) -> Hashable:
        """Equal for rights that are the same over the tenants of other trees."""
        guarantor, terms = self.guarantor, (self.priority, self.preempts, self.powers)
        return guarantor.depth, *guarantor.guarantee, terms, self.in_share, self.owed


@dataclass(frozen=True, eq=False, slots=True)
class Exposure:
    """All about a running job that decides who may evict it."""

    tenant: Tenant
    guarantor: Tenant
    priority: int
    holds: frozenset[str]
    created: int
    excess: frozenset[str]  # What it holds, if that is beyond its tenant's fair share.


class Evictions:
    """Who may evict whom in one cycle, budgets and minimum runtimes aside."""

    def __init__(self, running: Sequence[Job], standing: Standing, policy: Policy) -> None:
        self._running, self._standing, self._policy = running, standing, policy
        self._powers: dict[Tenant, preemption.Powers] = {}
        self._reasons: dict[tuple[Rights, Exposure], EvictionReason | None] = {}
        self._strangers: dict[Hashable, set[Exposure]] = {}

    def rights(self, job: Job, guarantor: Tenant) -> Rights:
        if (tenant := job.tenant) not in self._powers:
            self._powers[tenant] = powers_of(tenant.terms)
        powers, created = self._powers[tenant], seniority(job)
        rights = Rights(tenant, guarantor, job.priority, job.preempts, powers, created)
        if (shares := self._standing.shares) is None:
            return rights
        in_share = shares.would_hold(job, guarantor, created, self._standing.guarantors)
        return replace(rights, in_share=in_share, owed=shares.owed.get(job, _NOTHING))

    def reclaiming(self, job: Job, guarantor: Tenant) -> Rights:
        """Only those that its guarantee gives."""
        powers = powers_of(job.tenant.terms)
        return Rights(
            job.tenant, guarantor, job.priority * (not powers.reclaims_any), False, powers
        )

    def kind(self, job: Job) -> Hashable:
        """Equal for waiting jobs that have the same rights at every standing."""
        if self._standing.shares is None:
            return job.tenant, job.priority, job.preempts, seniority(job)
        root = self._standing.guarantees.root
        return tuple(astuple(self.rights(job, vertex)) for vertex in (root, *job.tenant.path))

    @cached_property
    def exposures(self) -> Mapping[Work, Exposure]:
        """For each running task. Equal exposures are one object."""
        standing, known, exposures = self._standing, dict[Hashable, Exposure](), {}
        loads, excesses = standing.guarantees.loads, standing.shares and standing.shares.excesses
        # A gang goes whole, so a member that holds nothing must not shield the others.
        of_gang = defaultdict[Gang | None, frozenset[str]](frozenset)
        for job in (job for job in loads if job.gang and job.gang.is_joint):
            of_gang[job.gang] |= frozenset(loads[job])
        for job in self._running:
            holds = of_gang.get(job.gang) or frozenset(loads.get(job, ()))
            excess = excesses.get(job, _NOTHING) if excesses else _NOTHING
            key = job.tenant, standing.guarantors[job], job.priority, holds, seniority(job), excess
            exposure = known.get(key) or known.setdefault(key, Exposure(*key))
            for work in job.tasks:
                exposures[work] = exposure
        return exposures

    @cached_property
    def _lowest(self) -> float:
        return min(map(attrgetter("priority"), self._running), default=inf)

    @cached_property
    def _families(self) -> Mapping[Tenant, set[Exposure]]:
        families: dict[Tenant, set[Exposure]] = defaultdict(set)
        for exposure in self.exposures.values():
            families[exposure.tenant.path[0]].add(exposure)
        return families

    def exposed_to(self, rights: Rights) -> set[Exposure]:
        """Every exposure over which these rights hold. Strangers' are worked out only once."""
        if not (
            rights.guarantor.depth
            or rights.owed
            or rights.priority + rights.powers.preempts_newer > self._lowest
        ):
            return set()
        if (kind := rights.to_strangers) not in self._strangers:
            nobody = replace(rights, tenant=self._standing.guarantees.root)
            everyone = (each for family in self._families.values() for each in family)
            self._strangers[kind] = {each for each in everyone if self.reason(nobody, each)}
        family = self._families.get(rights.tenant.path[0], set())
        return self._strangers[kind] - family | {e for e in family if self.reason(rights, e)}

    def reason(self, rights: Rights, victim: Exposure) -> EvictionReason | None:
        if (pair := (rights, victim)) not in self._reasons:
            self._reasons[pair] = preemption.eviction_reason(*self.confront(rights, victim))
        return self._reasons[pair]

    def confront(
        self, rights: Rights, victim: Exposure
    ) -> tuple[preemption.Challenger, preemption.Incumbent, preemption.Kinship]:
        """A starting job and a running one, in the terms of the rules."""
        listed = self._standing.guarantees.sizes(rights.guarantor)
        return (
            preemption.Challenger(
                rights.priority,
                rights.guarantor.depth,
                rights.preempts,
                rights.powers,
                rights.created,
                rights.in_share,
            ),
            preemption.Incumbent(
                victim.priority,
                victim.guarantor.depth,
                holds_listed=not victim.holds.isdisjoint(listed),
                created=victim.created,
                in_share=not victim.excess,
                holds_owed=not victim.excess.isdisjoint(rights.owed),
            ),
            preemption.Kinship(
                rights.tenant is victim.tenant,
                common_depth(rights.tenant, victim.tenant),
                self._policy.priority_scope == "global",
            ),
        )
