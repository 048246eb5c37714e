"""Bugs planted in the trusted code, each of which a machine must find."""

from functools import partial

import pytest
from msgspec.structs import replace

from apportion.adapters.memory_store import MemoryStore
from apportion.core import cycle
from apportion.core.commit import holds, kernel, releases
from apportion.core.ledger import delays
from apportion.core.ledger.journal import Journal
from apportion.core.ledger.leader import Leader
from apportion.core.queue.admission import RefusedError
from apportion.core.queue.order import Queue
from apportion.core.reservations import keeper, promises, terms
from apportion.core.reservations.calendar import Calendar
from apportion.core.reservations.timeline import Timeline
from apportion.core.state import jobs
from apportion.core.state.affinity import relations
from apportion.core.state.affinity.neighbours import Neighbours
from apportion.core.state.backlog import Backlog
from apportion.core.state.bookings import Bookings
from apportion.core.state.draft import Draft
from apportion.core.state.fold import Folding
from apportion.core.state.observed import cooldowns
from apportion.core.state.observed.facts import Facts
from apportion.core.state.observed.tracker import Tracker
from apportion.core.state.quota import lending
from apportion.core.state.quota.accounts import CLASS, HEADROOM, QUOTA, TENANT, Accounts
from apportion.core.state.quota.claims import ClaimedAccounts
from apportion.core.state.quota.history import Historian
from apportion.core.state.quota.loans import Loans
from apportion.core.state.quota.standing import Standing
from apportion.core.state.rights import Evictions
from apportion.core.state.setting import Setting
from apportion.core.state.state import State
from apportion.proofs.machines.subject import ViolationError
from apportion.spec.model.events import Cancelled, EvictionReason, Submitted
from apportion.spec.model.proposal import Code
from apportion.spec.rules import leases, preemption, rates, reservations
from support.machines import base, subjects
from support.machines.deadlines import Deadlines
from support.machines.focused import FOCUSED
from support.machines.kube import KubeMachine
from support.machines.planting import edit, wrap
from support.machines.safety import SafetyMachine
from support.machines.structures import ProbingMachine
from support.machines.subjects import PATIENCE, RANKS, run, subject
from support.machines.timeline import TimelineMachine
from support.machines.waiting import WaitingMachine

pytestmark = pytest.mark.long

GATE, RESERVED = "gate-accepts-the-kernel", "reserved-room-is-kept"
TWO_TENANTS = "tenants: {a: {guarantee: {GPU: 2}}, b: {guarantee: {GPU: 2}}}\n"
PINNED = "classes: {x: {priority: 0, preemptible: false}}\n"
BRIEF = """classes:
  x: {priority: 0, preemptible: false, max_runtime: 9s}
  y: {priority: 0, min_runtime: 15s}
"""


def safety():
    return ProbingMachine(subject())


def kube():
    return KubeMachine(subject())


def unaided():
    return WaitingMachine(subject(), "silent")


def besieged():
    return WaitingMachine(subject(), "hostile")


def under(text, *edits, nodes=3, machine=SafetyMachine):
    return partial(machine, subjects.under(text, *edits, nodes=nodes))


def focus(name):
    return FOCUSED[name].machine()


def give_room_twice(real, releases, entry):
    ungiven = {account: dict(rooms) for account, rooms in releases._ungiven.items()}
    real(releases, entry)
    releases._ungiven.update(ungiven)


def overlook(code, when, real, draft, entry):
    return (r for r in real(draft, entry) if r.code is not code or not when(entry.start, r))


def renew_unconfirmed(_, journal, renewal, fence):
    return journal.replica.books.gate.admit([renewal], fence, {})


def skip_the_ancestor(real, accounts, work, pools):
    postings = real(accounts, work, pools).items()
    return {key: n for key, n in postings if key[0] != TENANT or key[1] == work.tenant.name}


def free_the_lane_on_cancel(real, folding, event):
    real(folding, event)
    for promise in folding.promises.values() if isinstance(event, Cancelled) else ():
        if event.task in promise.nodes:
            folding.lanes[promise.lane] = event.at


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


# What is replaced, by what (given the real one first), and which machine then reports what.
PLANTED = {
    "a ResourceQuota is never posted to": (
        (Accounts, "limit_postings", partial(skip_accounts, QUOTA)),
        (under(""), GATE),
    ),
    "a victim's room is given twice": (
        (releases._Releases, "give_room", give_room_twice),
        (under(RANKS, nodes=1), "no-room-given-twice"),
    ),
    "rule 8 is unchecked without victims": (
        (
            kernel,
            "check_last",
            partial(overlook, Code.BORROWS_FOR_GOOD, lambda s, _: not s.victims),
        ),
        (under(PINNED + TWO_TENANTS, nodes=1), "no-borrowing-for-good"),
    ),
    "taints are checked on a gang's first node only": (
        (
            kernel,
            "check_last",
            partial(overlook, Code.NODE_RULED_OUT, lambda s, r: r.task != s.job.tasks[0].name),
        ),
        (under(""), "node-suits-the-task"),
    ),
    "an extension does not refresh the lease": (
        (Journal, "renew", lambda _, journal, *renewal: journal.confirm()),
        (under(""), "punctual-holder-keeps-its-lease"),
    ),
    "a deposed leader grants an extension": (
        (Journal, "renew", renew_unconfirmed),
        (under(""), "deposed-leader-is-powerless"),
    ),
    "expiry ignores the grace": (
        (Leader, "terms", lambda real, *task: replace(real(*task), grace=0)),
        (under(""), GATE),
    ),
    "no room is held for a guarantee": (
        (holds, "_find_holds", lambda *_: []),
        (under(BRIEF + "tenants: {a: {guarantee: {GPU: 4}}, b: {}}", nodes=1), "room-is-held"),
    ),
    "an expired loan freezes nobody": (
        (Loans, "freezes", lambda *_: {}),
        (under("borrow_for: 2s\n" + TWO_TENANTS, nodes=2), "expired-loan-does-not-grow"),
    ),
    "a lender keeps nothing private": (
        (lending, "private_parts", lambda real, *key: dict.fromkeys(real(*key), 0)),
        (
            under("tenants: {a: {guarantee: {GPU: 3}, lending_limit: {GPU: 0}}}", nodes=1),
            "private-room-is-kept",
        ),
    ),
    "a tenant keeps its standing once its last job is gone": (
        (
            Standing,
            "updated",
            lambda real, old, jobs, tops: real(old, jobs, {j.tenant.path[0] for j in jobs} & tops),
        ),
        (under(TWO_TENANTS), "state-matches-scratch"),
    ),
    "the youngest takes up a guarantee first": (
        (preemption, "seat_order", lambda real, *job: real(*job[:2], -job[2])),
        (under(TWO_TENANTS), "standing-matches-reference"),
    ),
    "a half-bound gang is left so": (
        (Facts, "stranded", lambda *_: ()),
        (under("", machine=KubeMachine), "no-gang-stays-partial"),
    ),
    "a failed bind keeps its room": (
        (Tracker, "_fail", lambda *_: None),
        (under("", machine=KubeMachine), "leader-knows-the-cluster"),
    ),
    "a new leader forgets the promises": (
        (Tracker, "remembered", lambda real, facts: replace(real(facts), promises={})),
        (kube, "promise-kept"),
    ),
    "a gang's members are never forgotten": (
        (
            Tracker,
            "_leave_gang",
            lambda real, facts, task: real(facts, task) or facts.members[task.gang or ""],
        ),
        (under("", machine=KubeMachine), "nothing-leaks"),
    ),
    "a posting skips an ancestor": (
        (Accounts, "limit_postings", skip_the_ancestor),
        (besieged, GATE),
    ),
    "a peak looks only at its first instant": (
        (Timeline, "peak", lambda _, timeline, begin, until: timeline.level(begin)),
        (TimelineMachine, "timeline-matches-reference"),
    ),
    "a lane is served newest first": (
        (keeper, "lanes", reverse_the_lanes),
        (besieged, "bounded-wait"),
    ),
    "no promise is ever made": (
        (keeper._Keeper, "_serve_lanes", lambda *_: ()),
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
        (ClaimedAccounts, "postings", lambda _, *task: Accounts.postings(*task)),
        (besieged, f"{GATE}|promise-stands|{RESERVED}"),
    ),
    "terminating tasks are not counted": (
        (kernel, "awaited", lambda _, draft: {job: [] for job in draft.entries}),
        (safety, f"{GATE}|no-clash"),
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
        (under(RANKS), "no-stale-result"),
    ),
    "anyone may be reclaimed from": (
        (Evictions, "reason", lambda *_: EvictionReason.RECLAIM),
        (besieged, "victims-are-legal"),
    ),
    "a start on a promise is not noted": (
        (Folding, "_bind", forget_the_promise_on_start),
        (besieged, "books-match-events"),
    ),
    "a fresh start is not spared": (
        (State, "is_evictable", lambda _, state, work: state.is_preemptible(state.job_of[work])),
        (besieged, "protected-work-spared"),
    ),
    "a promise starts one member of a gang": (
        (promises.Promises, "_started", lambda real, *promise: list(real(*promise))[:1]),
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
    "a reservation keeps out nobody": (
        (reservations, "reserved_level", lambda _, used, reserved: used),
        (focus("reservations"), RESERVED),
    ),
    "any job that fits nowhere else takes reserved room": (
        (reservations, "may_pass", lambda _, rivalry, has_place, can_reclaim: not has_place),
        (focus("reservations"), RESERVED),
    ),
    "a reserved port can be taken": (
        (State, "promised_rivals", lambda *_: []),
        (focus("reserved ports"), RESERVED),
    ),
    "no room is kept for a nominee": (
        (holds, "_find_nominations", lambda _, state: []),
        (under(RANKS), "evictor-starts"),
    ),
    "a later start has the room that cleared for a nominee": (
        (releases, "_goes_first", lambda *_: False),
        (under(RANKS, nodes=1), "evictor-starts"),
    ),
    "a term is renewed into a nominee's room": (
        (promises.Promises, "_book_nominations", lambda *_, **__: None),
        (besieged, "evictor-starts"),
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
        (under(RANKS + "tenants: {a: {class_limits: {low: {GPU: 2}}}}"), GATE),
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


# Bugs that were chosen without sight of the machines: a function, a text in it, and its stand-in.
EDITED = {
    "a gang defends with its lowest priority": (
        (jobs.form_gang, "max(work.priority", "min(work.priority"),
        (focus("unequal gangs"), "standing-matches-reference"),
    ),
    "a requeued task keeps its age": (
        (Folding._requeue, "replace(unbound(task), since=now)", "unbound(task)"),
        (safety, "books-match-events|promise-is-earned"),
    ),
    "only a leaf's eviction budget is charged": (
        (Historian.evicted, ".path:", ".path[-1:]:"),
        (focus("a parent's eviction budget"), "rate-never-exceeded"),
    ),
    "a parent forgets its children's private parts": (
        (lending.private_parts, "max(own, sum(kept[child] for child in vertex.children))", "own"),
        (focus("a lender below a parent"), "private-room-is-kept"),
    ),
    "minDomains is ignored": (
        (Neighbours.within_skew, "max(1, skew.min_domains)", "1"),
        (focus("spread"), "spread-is-kept"),
    ),
    "a cooldown passes to every new pod": (
        (cooldowns.heirs, "left.pop()", "left[-1]"),
        (focus("replicas that cool down"), "cooldown-passes-to-one-pod"),
    ),
    "a parent's share goes stale": (
        (
            Queue.chose,
            "branch.share, branch = None, branch.parent",
            "self._leaves[job.tenant].share, branch = None, branch.parent",
        ),
        (focus("shares in a tree"), "order-matches-reference"),
    ),
    "a hold forgets the earlier borrowers": (
        (holds._Outlook.spare, "taken, kept)", "kept)"),
        (focus("brief borrowers"), "room-is-held"),
    ),
    "room that is given stays ungiven": (
        (releases._Releases.give_room, "rooms[work] -= given", "pass"),
        (under(RANKS, nodes=1), "no-room-given-twice"),
    ),
    "evictions for promises each have the whole budget": (
        (terms._Stopper.stop, "self._spent = spent", "pass"),
        (focus("budgets of work that yields"), "budget-never-exceeded"),
    ),
    "the binds of a gang of two are not followed": (
        (delays.sequels, ".tasks[1:]", ".tasks[2:]"),
        (focus("small gangs on Kubernetes"), "no-gang-stays-partial"),
    ),
    "a lane that is freed at once is not passed on": (
        (cycle.run_cycle, "lanes_freed\n        or deferred", "before.due"),
        (unaided, "free-lane-is-given"),
    ),
}


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_found(bug, monkeypatch):
    fault, (machine, invariant) = PLANTED[bug]
    wrap(monkeypatch, *fault)
    expect_violation(machine, invariant, monkeypatch)


@pytest.mark.parametrize("bug", EDITED)
def test_a_bug_edited_into_the_source_is_found(bug, monkeypatch):
    fault, (machine, invariant) = EDITED[bug]
    edit(monkeypatch, *fault)
    if invariant == "budget-never-exceeded":  # Or no promise would count on those evictions.
        monkeypatch.setattr(Bookings, "shield", lambda *_: None)
    expect_violation(machine, invariant, monkeypatch)


def expect_violation(machine, invariant, monkeypatch):
    if not invariant.startswith(("state-", "standing-")):
        # The oracle would notice many at once. Without it, they must be caught where they do harm.
        monkeypatch.setattr(base, "compare_state", lambda *_: None)
    if invariant == "bounded-wait":  # The deadline itself must fail, not the lanes before it.
        monkeypatch.setattr(Deadlines, "_judge_lanes", lambda *_: None)
    with pytest.raises(ViolationError, match=f"^({invariant}):"):
        run(machine, PATIENCE)
