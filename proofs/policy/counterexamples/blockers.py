"""The running work that a waiting job cannot get past, and the jobs that would set it up."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from apportion.core.state.quota.accounts import Account
from apportion.core.state.rights import powers_of
from apportion.core.state.work import Work
from apportion.proofs.policy.counterexamples.workload import WorkloadBuilder
from apportion.proofs.policy.model.holdings import Counts, Holding, HoldingClass, Holdings, Obstacle
from apportion.proofs.policy.model.policy_model import NodeGroup, PolicyModel, is_spared
from apportion.proofs.policy.model.smt import Deadline
from apportion.spec.model.amounts import split_pool
from apportion.spec.model.tenants import Tenant
from apportion.spec.output.units import show_amount, show_names
from apportion.spec.rules import preemption


@dataclass(frozen=True)
class WaitingJob:
    """A waiting job of a vertex. It is held by that vertex's guarantee, or by none."""

    vertex: Tenant
    guaranteed: bool
    priority: int = 0
    preempts: bool = False

    def blockers(self, holdings: Holdings, account: Account) -> str:
        return holdings.of_others(account, self.vertex, self.judge(holdings))

    def judge(self, holdings: Holdings) -> Counts:
        model, vertex = holdings.model, self.vertex
        is_global, powers = model.policy.priority_scope == "global", powers_of(vertex.terms)
        in_share = self.guaranteed or not model.policy.evict_for_share
        # A guarantee that may not reclaim has fewer rights than none, so each possible one counts.
        depths = (0, *(above.depth for above in vertex.path if above.guarantee))
        jobs = [
            preemption.Challenger(self.priority, depth, self.preempts, powers, in_share=in_share)
            for depth in ((vertex.depth,) if self.guaranteed else depths)
        ]

        @cache
        def stays(sort: HoldingClass, common: int) -> bool:
            listed = model.lists(vertex, sort.group, holdings.resource)
            victim = preemption.Incumbent(sort.kind.priority, sort.standing, listed)
            kin = preemption.Kinship(False, common, is_global)
            may_go = all(preemption.eviction_reason(job, victim, kin) for job in jobs)
            return sort.kind.permanent or sort.kind.sheltered or not may_go

        return stays


def as_of_now(model: PolicyModel, resource: str, clock: Deadline) -> Holdings:
    """Holdings for a job that cannot wait for work to end or to become evictable."""

    def kind_of(work: Work, group: NodeGroup) -> Obstacle:
        is_promised = model.may_claim(work) and model.promises_in(group)
        on_promise = is_promised and model.policy.binds_promises
        is_exposed = preemption.is_evictable(work.preemptible, 0, work.min_runtime)
        sheltered = on_promise or is_spared(work) or not is_exposed
        return Obstacle(work.permanent, model.lasts(work), sheltered, work.priority)

    return Holdings(model, resource, clock, kind_of)


def outsiders(holdings: Holdings, vertex: Tenant) -> list[Holding]:
    return [holding for holding in holdings.variables if vertex not in holding.owner.path]


def add_blockers(
    holdings: Holdings,
    case: Mapping[Holding, int],
    builder: WorkloadBuilder,
    duration: int | None = None,
    leave: int = 0,
) -> int:
    """Add the jobs of a case, deepest seats first. Returns a time at which they all run."""
    resource, tick = holdings.resource, holdings.model.policy.tick
    # Permanent work would take the seat of its tenant's other work, so that is permanent too.
    fixed = {(s.owner, s.sort.group): s.work for s in case if s.sort.kind.permanent}
    standings = sorted({holding.sort.standing for holding in case if holding.work}, reverse=True)
    for holding in sorted(case, key=lambda holding: (-holding.sort.standing, holding.owner.name)):
        group = holding.sort.group
        if work := holding.work and fixed.get((holding.owner, group), holding.work):
            at = tick * standings.index(holding.sort.standing)
            beside = _ticket(holding.guarantor, resource, group)
            builder.fill(
                work,
                resource,
                case[holding],
                group.nodes,
                at=at,
                duration=duration,
                beside=beside,
                leave=leave,
            )
    return tick * len(standings)


def _ticket(guarantor: Tenant, resource: str, group: NodeGroup) -> str | None:
    """What a job must also ask for, to be held by a guarantee that omits its resource."""
    if group.keys(guarantor.guarantee, resource):
        return None
    listed = (
        key for key, amount in guarantor.guarantee.items() if amount and group.counts_for(key)
    )
    return next((split_pool(key)[0] for key in listed), None)


def describe(holdings: Holdings, case: Mapping[Holding, int]) -> str:
    parts = []
    for holding in sorted(case, key=lambda holding: (-case[holding], holding.owner.name)):
        if holding.work is None:
            how = "kept private"
        elif holding.sort.standing and holding.guarantor is holding.owner:
            how = "within its guarantee"
        elif is_spared(holding.work):
            how = "under an `eviction_budget` of 0"
        elif holding.sort.kind.permanent:
            how = "that cannot be taken back"
        else:
            how = (
                f"within the guarantee of {holding.guarantor.name}"
                if holding.guarantor.depth
                else "borrowed"
            )
        if holding.work and holding.work.task.opts_out:
            how += ", opting out"
        pools = holding.sort.group.pools
        where = f" in {' and '.join(pools)}" if pools and len(holdings.groups) > 1 else ""
        parts.append(
            f"{holding.owner.name}'s {show_amount(holdings.resource, case[holding])}{where} ({how})"
        )
    return show_names(parts)
