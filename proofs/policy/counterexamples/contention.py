"""Candidates in which two jobs want the same node. The likely ones come first; a replay decides."""

from collections.abc import Iterator
from itertools import islice, product

from msgspec.structs import replace

from apportion.core.state.work import Work
from apportion.proofs.policy.counterexamples.workload import (
    HOUR,
    USUAL_GRACE,
    WorkloadBuilder,
    round_unit,
)
from apportion.proofs.policy.findings import Candidate, Evicts, NeverFinishes, Starves, WaitsLonger
from apportion.proofs.policy.model.node_groups import NodeGroup
from apportion.proofs.policy.model.policy_model import PolicyModel
from apportion.spec.model.amounts import SLOTS
from apportion.spec.model.cluster import Node
from apportion.spec.model.events import EvictionReason

_MOST_TURNS = 100


def _arenas(model: PolicyModel, one: Work, other: Work) -> Iterator[tuple[str, NodeGroup, Node]]:
    """A resource that both can get, devices first, and the node that has most of it."""
    for resource in model.resources:
        shared = set(model.places(other, resource)) if resource != SLOTS else set()
        for group in (group for group in model.places(one, resource) if group in shared):
            yield resource, group, max(group.nodes, key=lambda n: n.allocatable.get(resource, 0))


def _challenges(
    model: PolicyModel,
    builder: WorkloadBuilder,
    work: Work,
    resource: str,
    group: NodeGroup,
    node: Node,
) -> Iterator[tuple[dict[str, int], bool]]:
    """Requests that do not fit beside what runs on the node; or do, but for a port."""
    free, size = builder.free(node, resource), node.allocatable[resource]
    unit = round_unit(resource, size - free)
    if free + unit <= min(size, model.most(work, group, resource)):
        yield {resource: free + unit}, False
    held = (
        r for v in reversed(work.tenant.path) for r in model.resources if group.keys(v.guarantee, r)
    )
    for wanted in dict.fromkeys([resource, *held]):
        if most := min(model.most(work, group, wanted), node.allocatable.get(wanted, 0)):
            yield {wanted: round_unit(wanted, most)}, True


def _bouts(
    model: PolicyModel,
    incumbent: Work,
    standing: int | None,
    challenger: Work,
    at: int,
    durations: tuple[int | None, int | None],
) -> Iterator[tuple[WorkloadBuilder, list[str], str]]:
    """The workload, and each side's jobs. The incumbent has no deeper `standing`."""
    deeper = () if standing is None else incumbent.tenant.path[standing:]
    arenas = list(_arenas(model, incumbent, challenger))
    for by_port, (resource, group, node) in product((False, True), arenas):
        seated = [v.guarantee[key] for v in deeper for key in group.keys(v.guarantee, resource)]
        size = min(node.allocatable[resource], model.most(incumbent, group, resource))
        unit, ballast = round_unit(resource, size), max(seated, default=0)
        for amount in dict.fromkeys((unit,) if by_port else (size, unit)):
            builder = WorkloadBuilder(model)
            last = builder.add(incumbent, {resource: amount}, [node], duration=durations[0])
            if amount <= ballast:  # It comes second, so that the rest takes the seats.
                builder.delay(last, model.policy.tick)
                rest = ballast + unit - amount
                builder.fill(incumbent, resource, rest, group.nodes, duration=durations[0])
            held = [job.name for job in builder.jobs]
            for request, clashes in _challenges(model, builder, challenger, resource, group, node):
                if clashes == by_port:
                    bout = builder.copy()
                    name = bout.add(challenger, request, [node], at=at, duration=durations[1])
                    if clashes:
                        bout.clash(last, name)
                    yield bout, held, name


def evictions(
    model: PolicyModel,
    victim: Work,
    standing: int | None,
    evictor: Work,
    reason: EvictionReason,
    before: int | None,
) -> Iterator[Candidate]:
    tick = model.policy.tick
    at = victim.min_runtime + -victim.min_runtime % tick + tick * (1 + (before is None))
    wait = (model.policy.ages_after or 0) + 2 * victim.terms.term
    stays = at + HOUR + wait * (reason is EvictionReason.STARVATION)
    for builder, held, _ in _bouts(model, victim, standing, evictor, at, (stays, tick)):
        yield Candidate(tuple(builder.jobs), Evicts(tuple(held), reason, before))
    if reason is EvictionReason.PRIORITY and victim.priority == evictor.priority:
        yield from _by_seniority(model, victim, evictor, at + tick, before)
    if reason is EvictionReason.FAIR_SHARE:
        yield from _beyond_a_share(model, victim, evictor, at, before)


def _by_seniority(
    model: PolicyModel, victim: Work, evictor: Work, at: int, before: int | None
) -> Iterator[Candidate]:
    """The evictor comes first, and waits for one port while the victim takes another."""
    tick = model.policy.tick
    for resource, _, node in _arenas(model, victim, evictor):
        builder, unit = WorkloadBuilder(model), {resource: round_unit(resource, 1)}
        first = builder.add(evictor, unit, [node], duration=at + tick)
        older = builder.add(evictor, unit, [node], at=tick, duration=tick)
        newer = builder.add(victim, unit, [node], at=2 * tick, duration=at + HOUR)
        builder.clash(first, older)
        builder.clash(older, newer)
        yield Candidate(tuple(builder.jobs), Evicts((newer,), EvictionReason.PRIORITY, before))


def _beyond_a_share(
    model: PolicyModel, victim: Work, evictor: Work, at: int, before: int | None
) -> Iterator[Candidate]:
    """The victim's tenant takes all that there is."""
    for resource, group, _ in _arenas(model, victim, evictor):
        builder = WorkloadBuilder(model)
        nodes = [node for each in model.places(victim, resource) for node in each.nodes]
        amount = sum(node.allocatable.get(resource, 0) for node in nodes)
        builder.fill(victim, resource, amount, nodes, duration=at + HOUR)
        held = tuple(job.name for job in builder.jobs)
        unit = {resource: round_unit(resource, amount)}
        builder.add(evictor, unit, group.nodes, at=at, duration=model.policy.tick)
        yield Candidate(tuple(builder.jobs), Evicts(held, EvictionReason.FAIR_SHARE, before))


def starvations(model: PolicyModel, blocker: Work, starved: Work) -> Iterator[Candidate]:
    """One job that never goes."""
    tick = model.policy.tick
    for builder, _, name in _bouts(model, blocker, None, starved, 2 * tick, (None, tick)):
        *running, waiting = builder.jobs
        kept = (replace(job, disruption_budget=0) if blocker.may_yield else job for job in running)
        yield Candidate((*kept, waiting), Starves((name,)))


def slow_stops(
    model: PolicyModel, blocker: Work, starved: Work, within: int
) -> Iterator[Candidate]:
    """One job that takes longer to stop than another may wait."""
    tick = model.policy.tick
    for builder, _, name in _bouts(model, blocker, None, starved, 2 * tick, (2 * within, tick)):
        *running, waiting = builder.jobs
        slow = (replace(job, grace=2 * within) for job in running)
        yield Candidate((*slow, waiting), Starves((name,), within))


def turn_takings(model: PolicyModel, work: Work, term: int) -> Iterator[Candidate]:
    """Jobs that want one port, so that each is evicted for the next."""
    turn, aging = term + USUAL_GRACE + 3 * model.policy.tick, model.policy.ages_after or 0
    longest = work.max_runtime or 2 * (aging + turn)
    counts = dict.fromkeys((2, min(aging // turn + 2, _MOST_TURNS)))
    arenas = (each for each in _arenas(model, work, work) if model.promises_in(each[1]))
    for (resource, _, node), jobs in product(islice(arenas, 2), counts):
        builder, unit = WorkloadBuilder(model), {resource: round_unit(resource, 1)}
        names = tuple(builder.add(work, unit, [node], duration=longest) for _ in range(jobs))
        builder.clash(*names)
        until = 3 * (aging + jobs * turn) + aging
        if jobs > 2:  # The smallest jobs of a queue would claim room only once in each `aging`.
            builder.add(work, {}, [node], duration=until)
        yield Candidate(tuple(builder.jobs), NeverFinishes(names), until=until)


def longer_waits(
    model: PolicyModel, blocker: Work, waiter: Work, stays: int
) -> Iterator[Candidate]:
    tick = model.policy.tick
    for builder, _, name in _bouts(model, blocker, None, waiter, 2 * tick, (stays, tick)):
        yield Candidate(tuple(builder.jobs), WaitsLonger(name))


def overtakings(
    model: PolicyModel, small: Work, large: Work, within: int, endless: Work | None = None
) -> Iterator[Candidate]:
    """A job that needs a whole node never finds it empty. `endless` work there bars a promise."""
    tick = model.policy.tick
    for resource, group, node in _arenas(model, small, large):
        if model.policy.bounded_pool not in (None, *group.pools):
            continue  # No bound speaks of these nodes.
        if 2 < (size := node.allocatable[resource]) <= model.most(large, group, resource):
            builder, unit = WorkloadBuilder(model), round_unit(resource, size // 3)
            if endless:
                builder.add(endless, {resource: unit}, [node])
            if builder.stream(small, {resource: unit}, [node], within + 2 * tick):
                name = builder.add(large, {resource: size}, [node], at=tick, duration=tick)
                yield Candidate(tuple(builder.jobs), Starves((name,), within))
