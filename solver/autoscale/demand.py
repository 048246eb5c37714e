"""The new nodes that would start the jobs which a plan leaves waiting."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import chain
from typing import Literal, NamedTuple

from msgspec.structs import replace

from apportion.core.cycle import Outcome
from apportion.core.explain.waiting import why_waiting
from apportion.core.memo import memoized
from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.core.state.quota.accounts import CLASS, QUOTA, TENANT, Postings
from apportion.core.state.state import State
from apportion.solver.aftermath import aftermath, commit_places
from apportion.solver.autoscale.expansion import Expansion
from apportion.solver.autoscale.node_kinds import NodeKind, grown, node_kinds
from apportion.solver.autoscale.node_stock import Stock, is_tied
from apportion.solver.placement.greedy import Greedy
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.proposal import Refusal
from apportion.spec.output.plan import Demand, NodeDemand, PendingReason

MOST_NODES = 500
_MOST_CHECKS = 5
_NOT_READY = (PendingReason.UNSUPPORTED, PendingReason.BACKOFF, PendingReason.GANG_INCOMPLETE)
_HELD_BACK = (PendingReason.QUOTA, PendingReason.CLAIMED)


class Growth(NamedTuple):
    demand: Demand = Demand()
    starts: Set[str] = frozenset()  # The jobs that the new nodes start, by name.


def demand(outcome: Outcome) -> Demand:
    return growth(outcome).demand


def is_at_limit(state: State, job: Job, used: Postings) -> bool:
    """Whether something stops it that is the same however many nodes there are."""
    exceeded = state.accounts.exceeded(used, state.accounts.job_limits(job, ()))
    return bool(job.forbidden_class()) or any(a[0] in (TENANT, CLASS, QUOTA) for a in exceeded)


@memoized
def growth(outcome: Outcome) -> Growth:
    state, draft = outcome.draft.state, outcome.draft
    reasons = {
        job: why.reason
        for job, why in why_waiting(outcome).items()
        if why.reason not in _NOT_READY
        and not (why.reason is PendingReason.QUOTA and is_at_limit(state, job, draft.used))
    }
    jobs, works = list(reasons), [work for job in reasons for work in job.tasks]
    if not works:
        return Growth()
    bound = chain(((work, work.node) for work in state.staying), draft.placed.items())
    stock = Stock(state, node_kinds(state, bound), works, MOST_NODES)
    offered = {name: kind for kind, names in stock.names.items() for name in names}
    if not offered:
        return Growth()
    base = _alone(state, jobs) if _stand_alone(outcome, jobs) else aftermath(outcome)
    trial = State(grown(base, offered, charged=False), state.policy, state.now)
    held_back = {job.name for job in jobs if reasons[job] in _HELD_BACK}
    only_new: set[Job] = set()
    while True:
        expansion = Expansion(trial, stock, MOST_NODES, only_new)
        starts = expansion.run()
        if (places := _checked(base, offered, trial, _places(trial, starts))) is None:
            return Growth(Demand(limited_by="work"))
        # What may be borrowed grows with the cluster. A job that borrowed on the strength of
        # stock that nobody took must take some itself.
        dropped = held_back - places.keys()
        leaning = {start.job for start in starts if start.job.name in dropped}
        if only_new or not leaning:
            break
        only_new = leaning
    helped = _helped(trial, offered, places, held_back)
    bound_hit: Literal["work", "nodes"] | None
    bound_hit = "work" if expansion.out_of_work else "nodes" if expansion.out_of_nodes else None
    pods = sum(len(job.tasks) for job in helped)
    return Growth(
        Demand(nodes=_by_kind(offered, places), pods=pods, limited_by=bound_hit),
        {job.name for job in helped},
    )


def _stand_alone(outcome: Outcome, jobs: Sequence[Job]) -> bool:
    """Whether no existing node or running task can bear on which of these jobs start."""
    state = outcome.draft.state
    # Past the bound on nodes the order counts, and that depends on every tenant's share.
    if len(jobs) > MOST_NODES or state.promises or state.guarantees.keys:
        return False
    return not any(
        job.gang
        or why_waiting(outcome)[job].reason in (PendingReason.DEFERRED, *_HELD_BACK)
        or is_tied(state, job.tasks[0])
        or any(vertex.limit for vertex in job.tenant.path)
        or job.tasks[0].task.quotas
        for job in jobs
    )


def _alone(state: State, jobs: Sequence[Job]) -> Cluster:
    tasks = {work.name: work.task for job in jobs for work in job.tasks}
    return replace(state.cluster, nodes={}, tasks=tasks, promises={}, reservations={})


def _places(state: State, starts: Iterable[Start]) -> dict[str, str]:
    return {work.name: state.nodes.all[n].name for start in starts for work, n in start.tasks}


def _checked(
    base: Cluster, offered: Mapping[str, NodeKind], trial: State, places: dict[str, str]
) -> dict[str, str] | None:
    """The places that the kernel accepts once the unused stock, which they may lean on, is gone."""
    for _ in range(_MOST_CHECKS):
        taken = {node: offered[node] for node in places.values() if node in offered}
        if not taken:
            return {}
        state = State(grown(base, taken), trial.policy, trial.now)
        if not isinstance(commit_places(state, places), Refusal):
            return places
        greedy = Greedy(state)
        for job in dict.fromkeys(state.job_of[state.works[name]] for name in places):
            greedy.attempt(Start(job, tuple(state.nodes.index[places[w.name]] for w in job.tasks)))
        places = _places(state, greedy.draft.starts)
    return None


def _helped(
    state: State, offered: Mapping[str, NodeKind], places: Mapping[str, str], held_back: Set[str]
) -> set[Job]:
    """A job wholly on old nodes owes its start to new ones only if it was held back from those,
    or through its gang or its ties.
    """
    jobs = dict.fromkeys(state.job_of[state.works[name]] for name in places)
    helped: set[Job] = set()
    for job in jobs:
        drawn = helped and any(state.neighbours.ties(work).order_matters for work in job.tasks)
        is_new = any(places[work.name] in offered for work in job.tasks)
        if is_new or drawn or job.follows in helped or job.name in held_back:
            helped.add(job)
    return helped


def _by_kind(offered: Mapping[str, NodeKind], places: Mapping[str, str]) -> tuple[NodeDemand, ...]:
    hosts = [node for node in places.values() if node in offered]
    pods = Counter(offered[node] for node in hosts)
    counts = Counter(offered[node] for node in set(hosts))
    return tuple(
        NodeDemand(
            like=kind.example.name,
            count=counts[kind],
            pods=pods[kind],
            allocatable=dict(sorted(kind.example.allocatable.items())),
            labels=dict(sorted(kind.labels.items())),
            taints=kind.taints,
        )
        for kind in sorted(counts, key=lambda kind: (-counts[kind], kind.example.name))
    )
