"""Faults in the code around the rules, each cut down to a few steps."""

import pytest
from msgspec.structs import replace

from apportion.adapters.memory_store import MemoryStore
from apportion.core.cycle import run_cycle
from apportion.core.ledger.leader import Leader
from apportion.core.ledger.store import DeposedError
from apportion.core.reservations.keeper import keep_room
from apportion.core.state.observed.memory import Attempt, Memory, Pledge
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import Promise, Reservation
from apportion.spec.model.constraints import HostPort
from apportion.spec.model.events import (
    Evicted,
    NodeChanged,
    Placed,
    PolicyChanged,
    Rebooked,
    Reserved,
    Withdrawn,
)
from apportion.spec.model.lifecycle import Phase
from apportion.spec.model.observations import GangUnsettled, TaskSeen
from apportion.spec.model.proposal import Code
from support.build import NOW, cluster, node, pod, policy, proposal, start, state, term

POLICY = """
aging: 1s
tick: 2s
classes: {batch: {priority: 0, yields: true, term: 4s}}
tenants: {a: {}, b: {}}
"""


def leader_of_one_node():
    leader = Leader(MemoryStore(), NOW, 60)
    leader.change_policy(NOW, policy(POLICY))
    leader.change_node(NOW, node("n", 4))
    return leader


def crash(*_):
    raise RuntimeError("the solver has died")


@pytest.mark.parametrize("helper", ["proposer", "scout"])
def test_a_helper_that_raises_does_not_cost_the_kernel_its_pass(helper):
    leader = leader_of_one_node()
    leader.submit(NOW, [pod("a/x", 4)])
    with pytest.raises(RuntimeError, match="has died"):
        leader.tick(NOW + 1, **{helper: crash})
    assert leader.books.phases["a/x"] is Phase.RUNNING


def test_a_promised_member_does_not_start_in_the_pass_that_evicts_its_gang():
    member = {"class_name": "batch", "gang": "a/g", "grace": 0, "age": 10}
    facts = cluster(
        node("n", 4),
        node("m", 4),
        pod("a/g-0", 4, on="n", until=NOW + 2, **member),
        pod("a/g-1", 4, **member),
        pod("b/x", 4, class_name="batch", age=10),
        gangs={"a/g": 2},
        promises={
            "a/g-1": Promise("a", NOW, {"a/g-1": "m"}),
            "b/x": Promise("b", NOW + 2, {"b/x": "n"}),
        },
    )
    events = run_cycle(state(facts, POLICY), None).events
    assert [event.task for event in events if isinstance(event, Evicted)] == ["a/g-0"]
    assert [event.job for event in events if isinstance(event, Withdrawn)] == ["a/g-1"]
    assert not any(isinstance(event, Placed) for event in events)


def test_a_submitted_task_brings_no_past_with_it():
    leader, task = leader_of_one_node(), pod("a/x", 4)
    past = {"started": 1, "until": 2, "nominated": "n", "terminating": True, "on_promise": True}
    leader.submit(NOW, [replace(task, **past)])
    assert leader.books.cluster.tasks == {"a/x": task}


def test_a_task_under_an_unknown_budget_is_refused_before_it_can_break_a_pass():
    leader = leader_of_one_node()
    with pytest.raises(InputError, match="a/missing"):
        leader.submit(NOW, [pod("a/x", 4, budgets=("a/missing",))])
    assert not leader.books.cluster.tasks


def test_a_task_on_a_lost_node_counts_towards_the_limit_on_its_pool_until_it_is_gone():
    leader = Leader(MemoryStore(), NOW, 60)
    limited = "pools: {p: {pool: p}}\ntenants: {a: {limit: {GPU@p: 4}}}"
    leader.change_policy(NOW, policy(limited))
    for name in "nm":
        leader.change_node(NOW, node(name, 4, pool="p"))
    leader.submit(NOW, [pod("a/x", 4), pod("a/y", 4)])
    leader.tick(NOW, lambda _: proposal(start({"a/x": "n"})))
    assert leader.lose_node(NOW, "n")
    assert not leader.lose_node(NOW, "n")
    second = proposal(start({"a/y": "m"}))
    assert leader.tick(NOW + 1, lambda _: second).refusal.code is Code.LIMIT_EXCEEDED
    leader.release(NOW + 2, "a/x", 1)
    assert leader.tick(NOW + 2, lambda _: second).refusal is None
    assert list(leader.books.cluster.nodes) == ["m"]


def resumed(memory, *pods, text=POLICY):
    """A leader on Kubernetes that has taken over, and has seen one node and these pods."""
    leader = Leader(MemoryStore(), NOW, 0)
    leader.resume(NOW, memory, policy(text))
    setting = [PolicyChanged(at=NOW, policy=policy(text)), NodeChanged(at=NOW, node=node("n", 4))]
    leader.observe(NOW, [*setting, *(TaskSeen(at=NOW, task=each, uid=each.name) for each in pods)])
    return leader


def test_the_gate_knows_the_bookings_that_the_last_leader_remembered():
    running = pod("a/x", 4, on="n", class_name="batch", grace=0)
    waiting = pod("b/x", 4, class_name="batch", age=10)
    leader = resumed(Memory(attempts={"a/x": Attempt(NOW, until=NOW + 6)}), running, waiting)
    outcome = leader.tick(NOW)
    assert not outcome.refusal
    assert leader.books.cluster.promises["b/x"].due == NOW + 6


def test_the_gate_keeps_no_promise_to_a_pod_that_left_while_nobody_led():
    pledges = {n: Pledge(Promise("a", NOW + 9, {n: "n"}), {n: n}) for n in ("a/x", "a/gone")}
    assert list(resumed(Memory(promises=pledges), pod("a/x", 4)).books.gate.reserved) == ["a/x"]


def test_a_deposed_leader_stays_deposed_though_its_gate_is_ahead_of_its_books():
    leader = Leader(store := MemoryStore(), NOW, 60)
    leader.change_policy(NOW, policy(POLICY))
    leader.change_node(NOW, node("n", 4))
    leader.submit(NOW, [pod("a/x", 4)])
    store.take_over()
    with pytest.raises(DeposedError):
        leader.tick(NOW + 1)
    with pytest.raises(DeposedError), leader.batch():
        leader.release(NOW + 1, "a/x", 1)


def test_a_victim_without_grace_is_not_late_in_the_cycle_that_stops_it():
    facts = cluster(
        node("n", 4),
        pod("a/x", 4, on="n", class_name="batch", grace=0, age=10, until=NOW + 1),
        pod("b/y", 4, class_name="batch", age=10),
        promises={"b/y": Promise("b", NOW + 1, {"b/y": "n"})},
        lanes={"b": NOW + 1},
    )
    before = state(facts, POLICY)
    after = before.after(keep_room(before).events)
    assert after.terminating
    assert not keep_room(after, is_last=True).events


GUARANTEE = "reclaim_delay: 1m\ntenants: {a: {guarantee: {GPU: 4}}}"
PORT = {"host_ports": (HostPort(8080),)}
CLASHES = {"port": PORT, "anti-affinity": {"anti_affinity": (term("x"),)}}


@pytest.mark.parametrize("clash", CLASHES)
def test_a_budget_is_overridden_where_the_borrower_only_clashes(clash):
    borrower = pod("b/y", 1, on="n", rules=CLASHES[clash], budgets=("b/pdb",))
    owner = pod("a/x", 1, age=60, rules=PORT, labels={"app": "x"})
    facts = cluster(node("n", 4), borrower, owner, budgets={"b/pdb": 0})
    events = run_cycle(state(facts, GUARANTEE), None).events
    assert [(e.task, e.overrides) for e in events if isinstance(e, Evicted)] == [
        ("b/y", ("b/pdb",))
    ]


@pytest.mark.parametrize("clash", CLASHES)
def test_no_start_may_clash_with_a_nominee(clash):
    nominee = pod("a/x", 1, nominated="n", rules=PORT, labels={"app": "x"})
    facts = cluster(node("n", 4), nominee, pod("b/y", 1, rules=CLASHES[clash]))
    outcome = run_cycle(state(facts), lambda _: proposal(start({"b/y": "n"})))
    assert outcome.refusal.code is Code.ROOM_HELD
    assert [work.name for work in outcome.placed] == ["a/x"]


def test_a_nominee_has_the_free_room_in_whatever_order_it_is_proposed():
    leaving = pod("a/leaving", 2, on="n", terminating=True)
    facts = cluster(node("n", 4), leaving, pod("a/x", 2, nominated="n"), pod("b/y", 2))
    outcome = run_cycle(state(facts), lambda _: proposal(start({"b/y": "n"})))
    waits = {work.name: event.after for work, event in outcome.placed.items()}
    assert waits == {"a/x": (), "b/y": ("a/leaving",)}


@pytest.mark.parametrize("own", [{}, {"a/evictor": Promise("a", NOW + 50, {"a/evictor": "n"})}])
def test_a_term_is_not_renewed_into_the_room_that_a_nominee_and_a_promise_need_together(own):
    batch = {"class_name": "batch", "grace": 0}
    facts = cluster(
        node("n", 4),
        pod("a/runs", 2, on="n", age=4, until=NOW + 2, **batch),
        pod("a/evictor", 2, nominated="n", **batch),
        pod("b/promised", 2, age=10, **batch),
        promises={"b/promised": Promise("b", NOW + 5, {"b/promised": "n"}), **own},
        lanes={"a": NOW + 50, "b": NOW + 5},
    )
    events = run_cycle(state(facts, POLICY), None).events
    assert Rebooked(at=NOW, task="a/runs", until=NOW + 5) in events
    assert [event.task for event in events if isinstance(event, Placed)] == ["a/evictor"]


def test_a_gang_that_is_undone_gets_no_more_grace_than_a_victim():
    member = pod("b/g-0", 1, on="n", gang="b/g", grace=10**6)
    leader = resumed(Memory(), member, pod("b/g-1", 1, gang="b/g"), text=GUARANTEE)
    leader.observe(NOW, [GangUnsettled(at=NOW, gang="b/g", members=("b/g-1",), starting=True)])
    leader.observe(NOW + 100, [])
    assert [event.until - event.at for event in leader.stop_stranded(NOW + 100)] == [60]


def test_a_promised_job_does_not_evict_where_it_would_then_outlast_another_promise():
    facts = cluster(
        node("n", 4),
        pod("a/victim", 4, on="n", priority=-1, grace=4, max_runtime=2, until=NOW + 8),
        pod("a/x", 4, class_name="batch", grace=0, age=10),
        pod("b/y", 4, class_name="batch", grace=0, age=10),
        promises={
            "b/y": Promise("b", NOW + 8, {"b/y": "n"}),
            "a/x": Promise("a", NOW + 16, {"a/x": "n"}),
        },
        lanes={"a": NOW + 16, "b": NOW + 8},
    )
    outcome = run_cycle(state(facts, POLICY), lambda _: proposal(start({"a/x": "n"}, "a/victim")))
    assert outcome.refusal.code is Code.ROOM_PROMISED


def test_a_job_is_not_evicted_in_the_cycle_that_keeps_its_promise():
    promises = {"b/y": Promise("b", NOW, {"b/y": "n"})}
    facts = cluster(node("n", 4), pod("b/y", 4, age=9999), pod("a/x", 4), promises=promises)
    outcome = run_cycle(state(facts, GUARANTEE), lambda _: proposal(start({"a/x": "n"}, "b/y")))
    assert outcome.refusal.code is Code.VICTIM_PROTECTED
    assert [work.name for work in outcome.placed] == ["b/y"]


def test_a_nominee_waits_for_no_task_that_only_an_expired_loan_counts():
    facts = cluster(
        node("n", 8),
        node("m", 4),
        pod("b/expired", 4, on="m", age=100, borrows=True, judged=NOW - 100),
        pod("b/leaving", 2, on="n", terminating=True),
        pod("b/evictor", 2, nominated="n"),
        pod("a/waits", 8),
    )
    outcome = run_cycle(state(facts, "borrow_for: 10s\n" + GUARANTEE), None)
    assert {work.name: event.after for work, event in outcome.placed.items()} == {"b/evictor": ()}


def test_an_abridged_pass_counts_the_hidden_jobs_that_use_up_a_guarantee():
    leader = Leader(MemoryStore(), NOW, 60)
    leader.change_policy(NOW, policy("tenants: {a: {guarantee: {GPU: 4}}}"))
    leader.change_node(NOW, node("n", 4))
    leader.submit(NOW, [pod("b/runs", 1)])
    leader.tick(NOW, lambda _: proposal(start({"b/runs": "n"})))
    leader.submit(NOW, [pod("b/big", 4), *(pod(f"a/{n}", 1) for n in range(4))])
    leader.submit(NOW + 1, [pod("a/fifth", 1, cpus=2)])
    held = Reservation(
        nodes={"b/big": "n"}, holds="nodes", began=0, progressed=NOW, review_at=2 * NOW, obstacles=1
    )
    leader.record([Reserved(at=NOW + 1, job="b/big", reservation=held)])
    outcome = leader.tick(NOW + 2, lambda _: proposal(start({"a/fifth": "n"})), abridged=True)
    assert outcome.refusal.code is Code.ROOM_PROMISED


def test_a_job_of_no_class_takes_no_place_that_is_reserved_for_the_default_class():
    leader = Leader(MemoryStore(), NOW, 60)
    urgent = "classes: {urgent: {priority: 9, reserved_pending: 1}}\n"
    leader.change_policy(
        NOW, policy(urgent + "tenants: {a: {default_class: urgent, max_pending: 1}}")
    )
    leader.submit(NOW, [pod("a/x", 1, priority=3)])
    leader.submit(NOW, [pod("a/y", 1)])
    assert list(leader.books.tasks) == ["a/x", "a/y"]


@pytest.mark.xfail(strict=True, reason="room that is held for a guarantee is only amounts")
@pytest.mark.parametrize("clash", CLASHES)
def test_no_borrower_may_start_that_clashes_with_a_job_that_room_is_held_for(clash):
    young = pod("b/young", 3, on="n", class_name="steady", age=1)
    later = pod("b/later", class_name="steady", rules=CLASHES[clash])
    facts = cluster(node("n", 4), young, later, pod("a/x", 4, rules=PORT, labels={"app": "x"}))
    text = "classes: {steady: {min_runtime: 1m}}\n" + GUARANTEE
    assert run_cycle(state(facts, text), lambda _: proposal(start({"b/later": "n"}))).refusal
