"""The schedulers that apportion is compared with: proposers for the same kernel."""

from collections.abc import Hashable, Iterable, Iterator

from msgspec.structs import replace

from apportion.core.state.draft import Draft, Start
from apportion.core.state.jobs import Job
from apportion.core.state.rooms import Rooms, Search
from apportion.core.state.state import State
from apportion.sim.schedulers.baseline_victims import DefaultPreemption
from apportion.solver.placement.greedy import Greedy
from apportion.solver.preemption.tidy import acceptable, without_spare_victims
from apportion.spec.model.amounts import total
from apportion.spec.model.policy import Policy
from apportion.spec.model.proposal import Proposal


def fifo(state: State) -> Proposal:
    """By submission, without preemption. The first job that waits for room blocks the rest."""
    if not state.waiting:
        return Proposal()
    greedy, empty = Greedy(state), Rooms(state, {})
    queue = sorted(state.waiting, key=lambda job: (job.created, job.name))
    failed: set[Hashable] = set()
    for job, signature in _turns(greedy.draft, queue, failed):
        if not greedy.fit(job):
            if _waits_for_room(greedy.draft, job, empty):
                break
            failed.add(signature)
    return _proposal(state, greedy.draft.starts)


def priority(state: State) -> Proposal:
    """By priority and then age, with preemption. A job that cannot start is passed over."""
    if not state.waiting:
        return Proposal()
    greedy = Greedy(state)
    preemptor = DefaultPreemption(greedy)
    queue = sorted(state.waiting, key=lambda job: (-job.priority, job.created, job.name))
    failed: set[Hashable] = set()
    for job, signature in _turns(greedy.draft, queue, failed):
        if not greedy.fit(job) and not preemptor.start(job):
            failed.add(signature)
    starts = greedy.draft.starts
    if greedy.draft.gone:  # A later job's victims can make an earlier job's needless.
        starts = acceptable(state, without_spare_victims(greedy.draft, greedy.costs), greedy.costs)
    return _proposal(state, starts)


def baseline_policy(policy: Policy) -> Policy:
    """The policy without the rules that only apportion has, which the kernel would enforce."""
    return replace(
        policy,
        aging="never",
        bounded_pool=None,
        half_life=None,
        borrow_for=None,
        priority_scope="global",
        victim_cost="tasks",
        own_victim_weight=1,
        classes={
            name: replace(terms, headroom={}, cooldown=0) for name, terms in policy.classes.items()
        },
        tenants={
            name: replace(tenant, guarantee=None, borrow_for=None, eviction_budget=None)
            for name, tenant in policy.tenants.items()
        },
    )


def _turns(
    draft: Draft, queue: Iterable[Job], failed: set[Hashable]
) -> Iterator[tuple[Job, Hashable]]:
    """The jobs worth trying, with their signatures, as the draft and `failed` grow."""
    for job in queue:
        if job in draft.entries or not job.ready or job.forbidden_class():
            continue
        if job.follows and job.follows not in draft.entries:
            continue
        if (signature := draft.state.signature(job)) not in failed:
            yield job, signature


def _waits_for_room(draft: Draft, job: Job, empty: Rooms) -> bool:
    """As in Slurm, a job that is over a limit, or that no nodes could take now, blocks nobody."""
    state, within_limits = draft.state, 0
    for pools, nodes in state.nodes.by_pools.items():
        postings = total(state.accounts.limit_postings(work, pools) for work in job.tasks)
        if not any(state.accounts.exceeded(draft.used, postings)):
            within_limits |= nodes
    search = Search(
        empty, lambda work: state.in_service(work) & within_limits, neighbours=draft.neighbours
    )
    return search.find(job) is not None


def _proposal(state: State, starts: Iterable[Start]) -> Proposal:
    return Proposal(tuple(start.by_name(state) for start in starts))
