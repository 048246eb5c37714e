"""The running work that a waiting job cannot get past, and the jobs that would stage it."""

from collections.abc import Mapping
from dataclasses import dataclass

from apportion.core.state.quota.accounts import Account
from apportion.core.state.work import Work
from apportion.proofs.policy.counterexamples.script import Script
from apportion.proofs.policy.model.holdings import Counts, Holdings, Kind, Sort, Stake
from apportion.proofs.policy.model.smt import Clock
from apportion.proofs.policy.model.survey import Group, Survey, is_spared
from apportion.spec.model.amounts import split_pool
from apportion.spec.model.tenants import Tenant
from apportion.spec.output.units import show_amount, show_names
from apportion.spec.rules import preemption


@dataclass(frozen=True)
class Contender:
    """A waiting job of a vertex. It is held by that vertex's guarantee, or by none."""

    vertex: Tenant
    guaranteed: bool
    priority: int = 0
    preempts: bool = False

    def blockers(self, holdings: Holdings, account: Account) -> str:
        return holdings.of_others(account, self.vertex, self.judge(holdings))

    def judge(self, holdings: Holdings) -> Counts:
        standing = self.vertex.depth * self.guaranteed
        job = preemption.Challenger(self.priority, standing, self.preempts)
        is_global = holdings.survey.policy.priority_scope == "global"

        def stays(sort: Sort, common: int) -> bool:
            listed = bool(sort.group.keys(self.vertex.guarantee, holdings.resource))
            victim = preemption.Incumbent(sort.kind.priority, sort.standing, listed)
            right = preemption.eviction_reason(
                job, victim, preemption.Kinship(False, common, is_global)
            )
            return sort.kind.permanent or sort.kind.sheltered or right is None

        return stays


def as_of_now(survey: Survey, resource: str, clock: Clock, rival: Work) -> Holdings:
    """Holdings for a job that cannot wait for work to end or to become evictable."""

    def kind_of(work: Work, group: Group) -> Kind:
        on_promise = work.terms.claims and survey.promises_in(group)
        is_exposed = preemption.is_evictable(work.preemptible, 0, work.min_runtime)
        sheltered = on_promise or is_spared(work) or not is_exposed
        priority = rival.priority - (work.priority < rival.priority)
        return Kind(work.permanent, survey.lasts(work), sheltered, priority)

    return Holdings(survey, resource, clock, kind_of)


def outsiders(holdings: Holdings, vertex: Tenant) -> list[Stake]:
    return [stake for stake in holdings.stakes if vertex not in stake.owner.path]


def stage(
    holdings: Holdings,
    case: Mapping[Stake, int],
    script: Script,
    duration: int | None = None,
    leave: int = 0,
) -> int:
    """Add the jobs of a case, deepest seats first. Returns a time at which they all run."""
    resource, tick = holdings.resource, holdings.survey.policy.tick
    # Permanent work would take the seat of its tenant's other work, so that is permanent too.
    fixed = {(s.owner, s.sort.group): s.work for s in case if s.sort.kind.permanent}
    standings = sorted({stake.sort.standing for stake in case if stake.work}, reverse=True)
    for stake in sorted(case, key=lambda stake: (-stake.sort.standing, stake.owner.name)):
        group = stake.sort.group
        if work := stake.work and fixed.get((stake.owner, group), stake.work):
            at = tick * standings.index(stake.sort.standing)
            beside = _ticket(stake.holder, resource, group)
            script.fill(
                work,
                resource,
                case[stake],
                group.nodes,
                at=at,
                duration=duration,
                beside=beside,
                leave=leave,
            )
    return tick * len(standings)


def _ticket(holder: Tenant, resource: str, group: Group) -> str | None:
    """What a job must also ask for, to be held by a guarantee that omits its resource."""
    if group.keys(holder.guarantee, resource):
        return None
    listed = (key for key, amount in holder.guarantee.items() if amount and group.counts_for(key))
    return next((split_pool(key)[0] for key in listed), None)


def describe(holdings: Holdings, case: Mapping[Stake, int]) -> str:
    parts = []
    for stake in sorted(case, key=lambda stake: (-case[stake], stake.owner.name)):
        if stake.work is None:
            how = "kept private"
        elif stake.sort.standing and stake.holder is stake.owner:
            how = "within its guarantee"
        elif is_spared(stake.work):
            how = "under an `eviction_budget` of 0"
        elif stake.sort.kind.permanent:
            how = "that cannot be taken back"
        else:
            how = (
                f"within the guarantee of {stake.holder.name}" if stake.holder.depth else "borrowed"
            )
        pools = stake.sort.group.pools
        where = f" in {' and '.join(pools)}" if pools and len(holdings.groups) > 1 else ""
        parts.append(
            f"{stake.owner.name}'s {show_amount(holdings.resource, case[stake])}{where} ({how})"
        )
    return show_names(parts)
