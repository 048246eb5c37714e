"""Backpressure: the submissions that are refused, why, and when to try again."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Literal

from msgspec.structs import replace

from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet
from apportion.core.state.quota import tallies
from apportion.core.state.quota.accounts import HEADROOM
from apportion.core.state.quota.history import NO_PAST
from apportion.core.state.rooms import Rooms, Search
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.constraints import CORDON, Toleration
from apportion.spec.model.tenants import Owner, Tenant
from apportion.spec.output.phrases import Phrase, Say, show
from apportion.spec.rules import rates

Cause = Literal["unfit", "max_pending", "submit_rate"]


class RefusedError(Exception):
    """Nothing was stored. `retry_after` is in seconds, or None if waiting would not help."""

    def __init__(self, reason: Cause, why: Phrase, retry_after: int | None) -> None:
        self.reason, self.why, self.retry_after = reason, why, retry_after

    def __str__(self) -> str:
        return show(self.why)


def admit(arriving: State, waiting: Mapping[tuple[Owner, str], int]) -> None:
    """`arriving` holds only the new tasks; `waiting` counts the jobs before them."""
    jobs = [job for job in arriving.waiting if not job.follows]
    for job in jobs if arriving.policy.refuse_unfit else ():
        if cause := _never_starts(arriving, job):
            raise RefusedError("unfit", Say.NEVER_STARTS(job=job.name, cause=cause), None)
    ordinary = [job for job in jobs if not _has_a_reserved_place(arriving, job, jobs, waiting)]
    refusals: list[RefusedError] = []
    for vertex in dict.fromkeys(vertex for job in ordinary for vertex in job.tenant.path):
        count = sum(vertex in job.tenant.path for job in ordinary)
        refusals += _check_queue(arriving, vertex, count, waiting)
        refusals += _check_rate(arriving, vertex, count)
    if refusals:  # The one that lasts longest, or the time to try again would be too soon.
        raise max(refusals, key=lambda each: (each.retry_after is None, each.retry_after))


def _has_a_reserved_place(
    state: State, job: Job, arriving: list[Job], waiting: Mapping[tuple[Owner, str], int]
) -> bool:
    first = job.tasks[0]
    places = min(work.terms.reserved_pending for work in job.tasks)
    if not places or job.forbidden_class():
        return False
    tenants, default = state.tenants, state.cluster.default_class
    taken = sum(
        count
        for (who, name), count in waiting.items()
        if tenants.find(who) is job.tenant
        and tenants.class_in(job.tenant.name, name, default) == first.class_name
    )
    kind = (job.tenant, first.class_name)
    wanted = sum((other.tenant, other.tasks[0].class_name) == kind for other in arriving)
    return rates.may_queue(taken, wanted, places)


def _check_queue(
    state: State, vertex: Tenant, count: int, waiting: Mapping[tuple[Owner, str], int]
) -> Iterator[RefusedError]:
    if (most := vertex.terms.max_pending) is None:
        return
    before = sum(n for (who, _), n in waiting.items() if vertex in state.tenants.find(who).path)
    if not rates.may_queue(before, count, most):
        why = Say.QUEUE_FULL(tenant=vertex.name, waiting=before, most=most)
        # A place comes free no sooner than the next pass.
        yield RefusedError("max_pending", why, state.policy.tick if count <= most else None)


def _check_rate(state: State, vertex: Tenant, count: int) -> Iterator[RefusedError]:
    if (rate := vertex.terms.submit_rate) is None:
        return
    tally = state.cluster.history.get(vertex.name, NO_PAST).submitted
    if not rates.may_queue(0, count, tallies.allowance(tally, rate, state.now)):
        why = Say.TOO_FAST(tenant=vertex.name, count=rate.count, per=rate.per)
        slot = tallies.next_slot(tally, rate, state.now, count) if count <= rate.count else None
        yield RefusedError("submit_rate", why, None if slot is None else slot - state.now)


def _never_starts(state: State, job: Job) -> Phrase | None:
    if forbidden := job.forbidden_class():
        return Say.CLASS_FORBIDDEN(tenant=forbidden[0].name, name=forbidden[1] or "(none)")
    accounts = state.plain_accounts
    limits = accounts.job_limits(job, ())
    for kind, owner, key in accounts.exceeded({}, limits):
        if kind == HEADROOM and not _all_open(state):
            continue
        limit = key, accounts.ceiling((kind, owner, key))
        return Say.PAST_THE_LIMIT(limit=limit, kind=kind, owner=owner)
    if not state.nodes.all:  # Nodes may simply not have joined yet.
        return None
    # What it wants to be near may yet come, so only its own members bear on it here.
    alone = not any(work.constraints.affinity for work in job.tasks)
    neighbours = state.neighbours if alone else None
    search = Search(Rooms(state, {}), partial(_suitable, state), neighbours=neighbours)
    if search.find(job) or search.gave_up:
        return None
    return Say.NO_PLACE(request=tuple(job.request.items()))


def _all_open(state: State) -> bool:
    """Headroom is taken from the nodes that are open now, so it is only final while all are."""
    keys = {taint.key for node in state.nodes.all for taint in node.taints}
    return bool(state.nodes.all) and CORDON.key not in keys


def _suitable(state: State, work: Work) -> NodeSet:
    """A cordon passes, so it does not count."""
    rules = work.constraints
    tolerant = replace(rules, tolerations=(*rules.tolerations, Toleration(CORDON.key)))
    return state.nodes.eligible(tolerant) & ~state.barred(work)
