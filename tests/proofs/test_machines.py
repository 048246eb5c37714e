"""The state machines on the real kernel. Set APPORTION_EXAMPLES for a longer run."""

import os
from functools import partial

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from apportion.adapters.memory_store import MemoryStore
from apportion.core.commit import kernel
from apportion.core.ledger.leader import Leader
from apportion.core.queue.admission import RefusedError
from apportion.core.reservations import promises
from apportion.core.reservations.calendar import Calendar
from apportion.core.reservations.timeline import Timeline
from apportion.core.state.affinity import relations
from apportion.core.state.backlog import Backlog
from apportion.core.state.draft import Draft
from apportion.core.state.fold import Folding
from apportion.core.state.jobs import Job
from apportion.core.state.quota.accounts import CLASS, HEADROOM, TENANT, Accounts
from apportion.core.state.quota.claims import ClaimedAccounts
from apportion.core.state.quota.history import Historian
from apportion.core.state.setting import Setting
from apportion.core.state.state import State
from apportion.proofs.machines.safety import SafetyMachine
from apportion.proofs.machines.subject import Subject, ViolationError
from apportion.proofs.machines.timeline import TimelineMachine
from apportion.proofs.machines.waiting import WaitingMachine
from apportion.solver.scout import EarliestScout
from apportion.solver.search import propose
from apportion.spec.model.events import Cancelled, EvictionReason, Submitted
from apportion.spec.rules import leases, rates, reservations
from support.build import cluster, node, policy

EXAMPLES = int(os.environ.get("APPORTION_EXAMPLES", "20"))
ROUND = 10  # Examples for each seed. Later ones are mostly small changes of earlier ones.
PATIENCE = 1000  # A search for one thing ends when it is found, which is far sooner.

POLICY = """
aging: 2s
tick: 2s
bounded_pool: short
pools: {short: {pool: short}}
classes:
  batch: {priority: 0, yields: true, term: 4s}
  steady: {priority: 1, yields: true, term: 3s, min_runtime: 5s, grace: 1s}
  urgent: {priority: 9, max_runtime: 5s}
  pinned: {priority: 2, preemptible: false, max_runtime: 4s}
  service: {priority: 5}
tenants:
  lab: {namespaces: [], limit: {GPU@short: 5}}
  vision: {parent: lab, guarantee: {GPU: 4}}
  speech: {parent: lab, guarantee: {GPU: 2}, limit: {GPU: 5}}
  ads: {guarantee: {GPU: 3}}
"""
EDITS = (
    ("aging: 2s\n", ""),
    ("bounded_pool: short\n", ""),
    ("yields: true, term: 4s", "term: 4s"),
    ("term: 4s", "term: 9s, min_runtime: 12s"),
    ("tick: 2s", "tick: 1s"),
    ("max_runtime: 5s", "max_runtime: 15s"),
    ("priority: 5", "priority: 5, yields: true, term: 2s"),
    ("speech: {parent: lab,", "speech: {"),
)
# The same cluster under every rule over time.
PACED = """
aging: 4s
tick: 2s
half_life: 10s
borrow_for: 3s
restart_rate: 2/9s
refuse_unfit: true
versioned: true
bounded_pool: short
pools: {short: {pool: short}}
classes:
  batch: {priority: 0, yields: true, term: 4s, cooldown: 6s}
  flaky: {priority: 1, yields: true, term: 3s, retries: 2, retry_delay: 4s, max_retry_delay: 6s}
  eager: {priority: 1, yields: true, term: 3s, retries: 1, cooldown: 3s}
  near: {priority: 2, yields: true, term: 4s, required_topology: rack, repeatable: false}
  urgent: {priority: 9, max_runtime: 5s, reserved_pending: 2, headroom: {GPU@short: 1}}
  service: {priority: 5, cooldown: 5s, claims: false}
tenants:
  lab: {namespaces: [], max_pending: 5, eviction_budget: 1/12s, retry_budget: 1/7s}
  vision: {parent: lab, guarantee: {GPU: 4}, class_limits: {batch: {GPU: 4}, urgent: {GPU: 2}}}
  speech: {parent: lab, guarantee: {GPU: 2}, submit_rate: 2/8s}
  ads: {guarantee: {GPU: 3}, eviction_budget: 2/20s}
"""
PACED_EDITS = (
    ("yields: true", "min_runtime: 7s, yields: true"),
    ("yields: true, ", ""),
    ("versioned: true\n", ""),
    ("aging: 4s\n", ""),
    ("restart_rate: 2/9s\n", ""),
    ("retries: ", "repeatable: false, retries: "),
    ("cooldown: ", "required_topology: rack, cooldown: 1"),
    ("speech: {parent: lab,", "speech: {"),
    ("claims: false", "headroom: {GPU: 2}"),
)


def subject(text=POLICY, edits=EDITS, **changes):
    nodes = [
        node("a", 4, 4, pool="short", rack="1"),
        node("b", 4, 4, pool="short", rack="2"),
        node("c", 4, 4, rack="2"),
    ]
    fields = {
        "cluster": cluster(*nodes, budgets={"any/budget": 2}),
        "policy": policy(text),
        "other_policies": tuple(policy(text.replace(*edit)) for edit in edits),
        "new_store": MemoryStore,
    }
    return Subject(**fields | changes)


def paced(**changes):
    return subject(PACED, PACED_EDITS, **changes)


def solved(kind=subject):
    return kind(
        proposer=lambda state: propose(state, 60),
        scout=lambda calendar, job: EarliestScout(60)(calendar, job),
    )


def run(machine, examples, steps=20, first_seed=0):
    # No shrinking: a long run is slow to repeat, and the message names what went wrong.
    repeatable = settings(
        max_examples=min(ROUND, max(2, examples)),
        stateful_step_count=steps,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    for number in range(max(1, examples // ROUND)):
        seeded = seed(first_seed + number)(lambda: machine())
        run_state_machine_as_test(seeded, settings=repeatable)


def safety():
    return SafetyMachine(subject())


def unaided():
    return WaitingMachine(subject(), "none")


def besieged():
    return WaitingMachine(subject(), "hostile")


def under(text, *edits):
    """A policy with one rule over time, which then comes into play in most runs."""
    return lambda: SafetyMachine(subject(f"tick: 2s\n{text}", edits))


EACH_SUBJECT = pytest.mark.parametrize("kind", [subject, paced], ids=["plain", "paced"])


@EACH_SUBJECT
def test_safety_holds_beside_the_solver(kind):
    run(partial(SafetyMachine, solved(kind)), EXAMPLES // 2, steps=12)


@EACH_SUBJECT
def test_every_job_starts_within_the_bound_with_no_proposer(kind):
    under_test = kind()
    run(partial(WaitingMachine, under_test, "none"), EXAMPLES // 2)
    assert under_test.reached["kept promise"]


@EACH_SUBJECT
def test_every_job_starts_within_the_bound_beside_the_solver(kind):
    under_test = solved(kind)
    run(partial(WaitingMachine, under_test, "real"), EXAMPLES // 4, steps=6)
    assert under_test.reached["early start"]


def test_a_timeline_equals_a_list_of_bookings():
    run(TimelineMachine, EXAMPLES)


def test_a_policy_that_does_not_bound_waiting_is_turned_away():
    with pytest.raises(ValueError, match="bounded_pool"):
        WaitingMachine(subject(policy=policy("aging: 2s")), "none")


IN_BOTH = {"starvation eviction", "term cut short", "backfill", "withdrawn promise", "gang start"}
PACED_IN_BOTH = (
    {"refused as unfit", "refused as max_pending", "refused as submit_rate", "frozen tenant"}
    | {"eviction_budget spent", "eviction_budget passed by right", "loan covered"}
    | {"start after a cooldown", "start after a retry delay", "retries spent"}
    | {"unrepeatable job cut short", "reserved place in a full queue", "retry put off by a rate"}
    | {"class account filled", "headroom account filled"}
)
RARE_STATES = {
    (SafetyMachine, subject): IN_BOTH
    | {"moved promise", "expired lease", "refused stale result", "deposed leader"}
    | {"refused hostile proposal", "start while an account is over its ceiling"}
    | {"reclaim eviction", "priority eviction", "crashed proposer"},
    (partial(WaitingMachine, proposer="hostile"), subject): IN_BOTH
    | {"kept promise", "early start", "reclaim eviction", "wait within half of B of its deadline"},
    (SafetyMachine, paced): PACED_IN_BOTH
    | {"start on kept terms", "gang comes back as one", "gang in one domain"},
    (partial(WaitingMachine, proposer="hostile"), paced): PACED_IN_BOTH | {"kept promise"},
}


@pytest.mark.parametrize(
    ("machine", "kind"), RARE_STATES, ids=["safety", "waiting", "paced safety", "paced waiting"]
)
def test_all_holds_against_a_hostile_proposer_and_the_rare_states_are_reached(machine, kind):
    under_test, missing = kind(), RARE_STATES[machine, kind]
    for attempt in range(max(PATIENCE, EXAMPLES) // ROUND):
        run(partial(machine, under_test), ROUND, first_seed=attempt)
        missing = missing - (+under_test.reached).keys()
        if not missing and (attempt + 1) * ROUND >= EXAMPLES:
            break
    assert not missing


def skip_the_ancestor(real, accounts, work, pools):
    postings = real(accounts, work, pools).items()
    return {key: n for key, n in postings if key[0] != TENANT or key[1] == work.tenant.name}


def free_the_lane_on_cancel(real, folding, event):
    real(folding, event)
    for promise in folding.promises.values() if isinstance(event, Cancelled) else ():
        if event.task in promise.nodes:
            folding._lanes[promise.lane] = event.at


def reverse_the_lanes(real, state):
    return {lane: jobs[::-1] for lane, jobs in real(state).items()}


def ignore_the_epoch(real, store, _, length, events):
    return real(store, store._epoch, length, events)


def free_leases_on_node_loss(real, leader, now, lost):
    for name, task in leader.books.cluster.tasks.items():
        if task.node == lost:
            leader.release(now, name, leader.books.leases[name].fence)
    return real(leader, now, lost)


def take_any_fence(real, leader, now, task, _, **result):
    return real(leader, now, task, leader.books.leases.get(task, leases.Lease()).fence, **result)


def forget_the_promise_on_start(real, folding, event):
    real(folding, event)
    folding._change(event.task, on_promise=False)


def forget_the_victims(real, draft, victim):
    draft.gone.pop(victim)
    draft.neighbours.add(victim, victim.node)


def skip_accounts(kind, real, accounts, work, pools):
    return {key: n for key, n in real(accounts, work, pools).items() if key[0] != kind}


def store_before_refusing(real, leader, now, tasks, min_member):
    try:
        return real(leader, now, tasks, min_member)
    except RefusedError:
        leader.record([Submitted(at=now, task=tasks[0], min_member=min_member)])
        raise


def apply_the_current_classes(real, setting, *sources):
    real(setting, *sources)
    setting.earlier = dict.fromkeys(setting.earlier, (setting.policy, setting.tenants))


RANKS = "classes: {low: {priority: -1}, high: {priority: 9}}\n"

# What is replaced, by what (given the real one first), and which machine then reports what.
PLANTED = {
    "a posting skips an ancestor": (
        (Accounts, "limit_postings", skip_the_ancestor),
        (besieged, "quota-never-exceeded"),
    ),
    "a peak looks only at its first instant": (
        (Timeline, "peak", lambda _, timeline, begin, until: timeline.level(begin)),
        (TimelineMachine, "timeline-matches-reference"),
    ),
    "a lane is served newest first": (
        (promises, "lanes", reverse_the_lanes),
        (unaided, "bounded-wait"),
    ),
    "no promise is ever made": (
        (promises._Keeper, "make", lambda *_: ()),
        (unaided, "bounded-wait"),
    ),
    "a lane is freed on cancel": (
        (Folding, "apply", free_the_lane_on_cancel),
        (unaided, "one-promise-per-lane|books-match-events"),
    ),
    "a term is renewed into a promise": (
        (Calendar, "next_claim", lambda *_: None),
        (unaided, "promise-stands"),
    ),
    "backfill ignores promises": (
        (ClaimedAccounts, "claims", lambda *_: ()),
        (besieged, "promise-stands"),
    ),
    "terminating tasks are not counted": (
        (kernel, "awaited", lambda _, draft: {job: [] for job in draft.entries}),
        (safety, "(capacity|quota)-never-exceeded|one-task-per-port"),
    ),
    "the store ignores the epoch": (
        (MemoryStore, "append", ignore_the_epoch),
        (safety, "deposed-leader-is-powerless"),
    ),
    "leases are freed on node loss": (
        (Leader, "lose_node", free_leases_on_node_loss),
        (safety, "single-lease-holder"),
    ),
    "a lease expires as soon as it is silent": (
        (leases, "has_expired", lambda _, *lease: leases.is_silent(*lease)),
        (safety, "single-lease-holder"),
    ),
    "a result is taken under any fence": (
        (Leader, "finish", take_any_fence),
        (safety, "no-stale-result"),
    ),
    "anyone may be reclaimed from": (
        (State, "right_over", lambda *_: EvictionReason.RECLAIM),
        (besieged, "guarantee-kept"),
    ),
    "a start on a promise is not noted": (
        (Folding, "_bind", forget_the_promise_on_start),
        (besieged, "books-match-events"),
    ),
    "a fresh start is not spared": (
        (Job, "is_evictable", lambda _, job, work: job.preemptible),
        (besieged, "protected-work-spared"),
    ),
    "a promise starts one member of a gang": (
        (promises._Keeper, "_started", lambda real, *promise: list(real(*promise))[:1]),
        (unaided, "gang-starts-whole"),
    ),
    "a pop does not restore its victims": (
        (Draft, "restore", forget_the_victims),
        (safety, "draft-matches-reference"),
    ),
    "B is half of what it should be": (
        (reservations, "wait_bound", lambda real, *spans: real(*spans) // 2),
        (unaided, "bounded-wait"),
    ),
    "evictions are not tallied": (
        (Historian, "evicted", lambda *_: None),
        (under(RANKS + "tenants: {a: {eviction_budget: 1/h}}"), "rate-never-exceeded"),
    ),
    "submissions are not tallied": (
        (Historian, "submitted", lambda *_: None),
        (under("tenants: {a: {submit_rate: 2/m}}"), "rate-never-exceeded"),
    ),
    "retries are not tallied": (
        (Historian, "retried", lambda *_: None),
        (
            under("restart_rate: 1/m\nclasses: {x: {priority: 0, retries: 9}}"),
            "rate-never-exceeded",
        ),
    ),
    "the door counts no waiting job": (
        (Backlog, "waiting", lambda *_: {}),
        (under("tenants: {a: {max_pending: 2}}"), "queue-is-bounded"),
    ),
    "a refused job is stored": (
        (Leader, "submit", store_before_refusing),
        (under("tenants: {a: {max_pending: 2}}"), "refusal-stores-nothing"),
    ),
    "a cooldown is half as long": (
        (rates, "cooldown_end", lambda real, since, *rest: (since + real(since, *rest)) // 2),
        (under(RANKS.replace("-1", "-1, cooldown: 20s")), "cooldown-is-served"),
    ),
    "a retry does not wait": (
        (rates, "is_resting", lambda *_: False),
        (under("classes: {x: {priority: 0, retries: 9, retry_delay: 30s}}"), "delay-is-served"),
    ),
    "there is one retry too many": (
        (rates, "may_retry", lambda real, *job: real(*job[:-1], job[-1] + 1)),
        (under("classes: {x: {priority: 0, retries: 0}}"), "attempts-are-bounded"),
    ),
    "every job is repeatable": (
        (rates, "may_retry", lambda real, _, *job: real(True, *job)),
        (under("classes: {x: {priority: 0, repeatable: false, retries: 9}}"), "never-rerun"),
    ),
    "a class limit is not posted to": (
        (Accounts, "limit_postings", partial(skip_accounts, CLASS)),
        (under(RANKS + "tenants: {a: {class_limits: {low: {GPU: 2}}}}"), "quota-never-exceeded"),
    ),
    "headroom is not posted to": (
        (Accounts, "limit_postings", partial(skip_accounts, HEADROOM)),
        (under(RANKS.replace("9", "9, headroom: {GPU: 8}")), "quota-never-exceeded"),
    ),
    "a gang's topology is ignored": (
        (relations._Builder, "tie_gangs", lambda *_: None),
        (under("classes: {x: {priority: 0, required_topology: rack}}"), "gang-in-one-domain"),
    ),
    "a job does not keep its terms": (
        (Setting, "__init__", apply_the_current_classes),
        (
            under("versioned: true\nclasses: {x: {priority: 0, retries: 9}}", ("9", "0")),
            "attempts-are-bounded",
        ),
    ),
}


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_found(bug, monkeypatch):
    (owner, name, fault), (machine, invariant) = PLANTED[bug]
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **named: fault(real, *args, **named))
    with pytest.raises(ViolationError, match=f"^({invariant}):"):
        run(machine, PATIENCE)
