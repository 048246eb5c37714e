"""One cycle, with the solver as its proposer."""

import math
import time
from datetime import datetime
from difflib import get_close_matches
from typing import Literal

from msgspec.structs import replace

from apportion.adapters.fields import show
from apportion.adapters.kubernetes.decoding.typos import is_our_name_misspelt
from apportion.api.arguments import expect
from apportion.core.cycle import Outcome, run_cycle
from apportion.core.explain.report import report, warnings
from apportion.core.explain.story import tell
from apportion.core.ledger.gating import admitted, dry_run
from apportion.core.state.observed.tracked import as_of
from apportion.core.state.state import State
from apportion.solver.autoscale.demand import demand
from apportion.solver.defragment.advice import defragmentations
from apportion.solver.scout import SCOUT_SHARE, EarliestScout
from apportion.solver.search import propose
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import SCHEDULER_NAME, Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.model.proposal import Proposal
from apportion.spec.model.schedulers import beside_others, is_in_use, of_others
from apportion.spec.output.plan import Plan, Story
from apportion.spec.output.vocabulary import PLAN, Vocabulary

DEFAULT_TIME_LIMIT = 5.0

Scope = Literal["own", "all"]


def plan(
    cluster: Cluster,
    policy: Policy | None = None,
    *,
    now: datetime | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    defragment: bool = False,
    scope: Scope | None = None,
) -> Plan:
    """Decide what starts, what is evicted and what waits. Nothing is changed.

    `now` needs a time zone, and defaults to the latest time in the cluster's objects.
    `time_limit` is the solver's, in seconds. `defragment` adds the moves that would start jobs
    which wait on fragmentation. With the `scope` "own", other schedulers' pods are neither placed
    nor evicted, as by `apportion kube`; that is the default if any pod names apportion. With "all",
    every pod is apportion's to schedule.
    """
    expect("defragment", defragment, bool, "True or False")
    scope = _scope_of(cluster, scope)
    outcome, seconds = _decide(cluster, policy, now, time_limit, scope)
    return replace(
        report(outcome, seconds),
        scope=scope,
        other_schedulers=len(of_others(cluster)),
        demand=demand(outcome),
        defragment=defragmentations(outcome) if defragment else None,
    )


def explain(
    cluster: Cluster,
    task: str,
    policy: Policy | None = None,
    *,
    now: datetime | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    scope: Scope | None = None,
) -> Story:
    """Plan as `plan` does, and tell the part of one task, named `namespace/name`."""
    return explain_in(PLAN, cluster, task, policy, now, time_limit, scope)


def explain_in(
    words: Vocabulary,
    cluster: Cluster,
    task: str,
    policy: Policy | None,
    now: datetime | None,
    time_limit: float,
    scope: Scope | None = None,
) -> Story:
    scope = _scope_of(cluster, scope)
    if task not in cluster.tasks:
        named = [name for name in cluster.tasks if name.partition("/")[2] == task]
        similar = [name for name in cluster.tasks if name[-2:] == task[-2:] or name[:3] == task[:3]]
        near = named or get_close_matches(task, similar[:5000], n=1)
        fix = f"try {near[0]}" if near else "name an unfinished pod as NAMESPACE/POD"
        raise InputError("", f"the input holds no unfinished pod {task!r}", fix=fix)
    outcome, _ = _decide(cluster, policy, now, time_limit, scope)
    scheduler = "" if cluster.tasks[task].node else cluster.other_schedulers.get(task, "")
    if task not in outcome.before.works:
        return Story(
            task=task,
            outcome="pending",
            facts=(),
            decision=("It is no part of this plan.", _left_to(scheduler)),
            remedy="plan with `--scope all` to see what apportion would do with it",
            warnings=tuple(warnings(outcome)),
        )
    story = tell(outcome, outcome.before.works[task], words)
    story = replace(story, warnings=tuple(warnings(outcome)))
    if scheduler:
        return replace(story, decision=(*story.decision, _left_to(scheduler)))
    return story


def _left_to(scheduler: str) -> str:
    if is_our_name_misspelt(scheduler):
        return (
            f"But its schedulerName, {show(scheduler)}, looks like a misspelling of "
            f"{SCHEDULER_NAME}: it stays Pending unless a scheduler of that name runs. "
            f"Create it again with `schedulerName: {SCHEDULER_NAME}`."
        )
    return (
        f"Its schedulerName is {show(scheduler)}, so `apportion kube` leaves it to that scheduler, "
        "which may decide otherwise."
    )


def _scope_of(cluster: Cluster, asked: Scope | None) -> Scope:
    expect("cluster", cluster, Cluster, "what load_cluster returns")
    if asked not in (None, "own", "all"):
        raise InputError("", f"{asked!r} is not a scope", field="scope", fix='give "own" or "all"')
    return asked or ("own" if is_in_use(cluster) else "all")


def _decide(
    cluster: Cluster, policy: Policy | None, now: datetime | None, time_limit: float, scope: Scope
) -> tuple[Outcome, float]:
    expect("policy", policy or Policy(), Policy, "what load_policy returns")
    expect("now", now or datetime.min, datetime, "a datetime")
    expect("time_limit", time_limit, int | float, "a number of seconds")
    if not 0 <= time_limit < math.inf:
        raise InputError("", f"{time_limit} is not a number of seconds", field="time limit")
    if now is not None and now.utcoffset() is None:
        raise InputError("", f"{now} has no time zone", field="now", fix="give it one, such as UTC")
    instant = cluster.observed if now is None else math.floor(now.timestamp())
    policy = policy or Policy()
    cluster = beside_others(cluster) if scope == "own" else cluster
    tasks = {name: as_of(task, instant, policy) for name, task in cluster.tasks.items()}
    state = State(replace(cluster, tasks=tasks), policy, instant)
    begin, seconds = time.monotonic(), 0.0
    left = time_limit * (1 if state.policy.ages_after is None else 1 - SCOUT_SHARE)

    def proposer(later: State) -> Proposal:
        nonlocal seconds, left
        proposal, left = propose(later, left), left / 4  # Now and then it is asked twice.
        seconds = time.monotonic() - begin
        return proposal

    outcome = run_cycle(state, proposer, EarliestScout(time_limit * SCOUT_SHARE))
    return admitted(outcome, dry_run), seconds
