"""The jobs that would set up the running work of a case, and words for it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import product

from apportion.core.state.work import Work
from apportion.proofs.policy.counterexamples.workload import HOUR, WorkloadBuilder
from apportion.proofs.policy.findings import Candidate, Starves
from apportion.proofs.policy.model.holdings import Holding, Holdings
from apportion.proofs.policy.model.node_groups import NodeGroup
from apportion.proofs.policy.model.policy_model import PolicyModel, eviction_allowance, show_class
from apportion.spec.model.amounts import Amounts, split_pool
from apportion.spec.model.cluster import FOREVER
from apportion.spec.model.tenants import Tenant
from apportion.spec.output.units import show_amount, show_names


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
    fixed = {(s.owner, s.sort.group): s for s in case if s.sort.kind.permanent}
    standings = sorted({holding.sort.standing for holding in case if holding.work}, reverse=True)
    for holding in sorted(case, key=lambda holding: (-holding.sort.standing, holding.owner.name)):
        group = holding.sort.group
        if holding.work:
            like = fixed.get((holding.owner, group), holding)
            work, first = like.work or holding.work, len(builder.jobs)
            at = tick * standings.index(holding.sort.standing)
            beside = partial(_ticket, holding.guarantor, resource, group)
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
            builder.entrench(first, work, like.mate, group)
    return tick * len(standings)


def settled_after(model: PolicyModel, works: Iterable[Work]) -> int:
    """By then a waiting job has had every right to evict these that it will have."""
    policy = model.policy
    spared = max((work.min_runtime + work.terms.term + work.grace for work in works), default=0)
    return (policy.ages_after or 0) + policy.reclaim_delay + spared + 4 * policy.tick


def kept_waiting(
    holdings: Holdings,
    case: Mapping[Holding, int],
    waiter: Work,
    ask: Callable[[WorkloadBuilder, int], list[str]],
) -> Iterator[Candidate]:
    """The work of a case, and then the jobs that `ask` adds, which cannot take its room."""
    model, tick = holdings.model, holdings.model.policy.tick
    works = [work for each in case for work in (each.work, each.mate) if work]
    stints = [work.max_runtime for work in works if work.max_runtime]
    yielding = (each.work for each in case if each.work and not each.sort.kind.lasts)
    stints += (max(w.terms.term, w.min_runtime) for w in yielding if not w.max_runtime)
    delays = [0]
    if case and model.policy.binds_promises and model.tree.lent_keys:
        delays.append((model.policy.ages_after or 0) + 2 * tick)  # A promise outranks a lender.
    for delay, has_budgets in product(delays, (False, True)[: 1 + bool(case)]):
        builder = WorkloadBuilder(model, has_budgets=has_budgets)
        ready = add_blockers(holdings, case, builder, max(stints) + HOUR if stints else None)
        wanted = tuple(ask(builder, ready + delay))
        within = max(tick, min(stints) - ready - 2 * tick) if stints else None
        waits = min(settled_after(model, works), (within or FOREVER) + tick)
        goes_on = stints or any(work.may_yield for work in (waiter, *works))
        until = ready + delay + waits if goes_on else None
        yield Candidate(tuple(builder.jobs), Starves(wanted, within), until=until)


def _ticket(guarantor: Tenant, resource: str, group: NodeGroup, part: int) -> Amounts:
    """What a job must also ask for, to be held by a guarantee that omits its resource."""
    if group.keys(guarantor.guarantee, resource):
        return {}
    for key, amount in guarantor.guarantee.items():
        if amount and group.counts_for(key):
            listed = split_pool(key)[0]
            share = group.shares.get((listed, resource), (part, part))[1]
            return {listed: max(1, min(amount, part // share))}
    return {}


def describe(holdings: Holdings, case: Mapping[Holding, int]) -> str:
    parts = []
    for holding in sorted(case, key=lambda holding: (-case[holding], holding.owner.name)):
        if holding.work is None:
            how = "kept private"
        elif holding.sort.standing and holding.guarantor is holding.owner:
            how = "within its guarantee"
        elif (most := eviction_allowance(holding.work)) is not None:
            how = f"in gangs of more than {most} tasks, " * bool(most)
            how += f"under an `eviction_budget` of {most}"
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
        if holding.mate:
            how += f", in a gang with a pod of {show_class(holding.mate)}"
        pools = holding.sort.group.pools
        where = f" in {' and '.join(pools)}" if pools and len(holdings.groups) > 1 else ""
        parts.append(
            f"{holding.owner.name}'s {show_amount(holdings.resource, case[holding])}{where} ({how})"
        )
    return show_names(parts)
