"""Rule 9, to the second. The tick is 10 s and the grace 30 s, so a booking is its runtime + 40."""

import pytest
from msgspec.structs import replace

from apportion import api
from apportion.adapters.memory_store import MemoryStore
from apportion.core.ledger.leader import Leader
from apportion.solver.scout import EarliestScout
from apportion.solver.search import propose
from apportion.spec.model.constraints import HostPort
from apportion.spec.model.events import Evicted, Placed, Promised, Rebooked, Withdrawn
from apportion.spec.model.lifecycle import Phase
from apportion.spec.model.proposal import Code, Offer
from apportion.spec.output.units import show_time
from support.build import (
    NOW,
    cluster,
    node,
    placed,
    plan,
    pod,
    policy,
    proposal,
    reasons,
    selector,
    start,
    term,
    victims,
)

AGING = """
aging: 100
classes:
  firm: {priority: 0, max_runtime: 1000}
  soft: {priority: 0, yields: true, term: 300}
  meek: {priority: 0, max_runtime: 1000, claims: false}
  service: {priority: 0}
  pinned: {priority: 0, yields: true, preemptible: false}
  lax: {priority: 0, yields: true, opt_out: true}
  urgent: {priority: 9, max_runtime: 1000}
"""
LANES = AGING + "tenants: {a: {}, b: {}}\n"
POOLED = AGING + "pools: {batch: {pool: batch}}\nbounded_pool: batch\n"
PORT = {"host_ports": (HostPort(80),)}


def job(name, gpus, kind="firm", **fields):
    return pod(name, gpus, class_name=kind, **fields)


def holder(name, gpus, on, *, gone_at, **fields):
    """A running firm task whose booking ends `gone_at` seconds from now."""
    return job(name, gpus, on=on, age=1040 - gone_at, **fields)


def at(seconds):
    return show_time(NOW + seconds)


def promised(result):
    return {entry.task: entry.start_by for entry in result.pending if entry.start_by}


def message(result, task):
    return next(entry.message for entry in result.pending if entry.task == task)


def half_full(*objects):
    """One node of 8 GPUs, of which 4 are taken until 640."""
    return cluster(node("n", 8), holder("x/old", 4, "n", gone_at=640), *objects)


# One plan


@pytest.mark.parametrize(("age", "promises"), [(99, {}), (100, {"a/big": at(650)})])
def test_a_job_is_promised_room_once_it_has_waited_aging(age, promises):
    assert promised(plan(half_full(job("a/big", 8, age=age)), AGING)) == promises


def test_with_aging_never_nothing_is_promised():
    result = plan(half_full(job("a/big", 8, age=9999), job("b/small", 4)), "aging: never")
    assert (promised(result), placed(result)) == ({}, {"b/small": "n"})


def test_a_lane_promises_only_its_oldest_job_whatever_the_priority():
    result = plan(
        half_full(
            job("a/second", 8, age=200, preempts=False, kind="urgent"), job("a/first", 8, age=201)
        ),
        LANES,
    )
    assert promised(result) == {"a/first": at(650)}
    assert f"the lane of a is taken until {at(640)}" in message(result, "a/second")


def test_each_named_tenant_has_a_lane():
    result = plan(half_full(job("a/big", 8, age=300), job("b/big", 8, age=200)), LANES)
    assert promised(result) == {"a/big": at(650), "b/big": at(650 + 1040 + 10)}


def test_namespaces_that_the_policy_does_not_name_share_a_lane():
    result = plan(half_full(job("a/big", 8, age=300), job("b/big", 8, age=200)), AGING)
    assert promised(result) == {"a/big": at(650)}
    assert "all namespaces that the policy does not name" in message(result, "b/big")


def test_a_job_that_cannot_be_promised_does_not_block_its_lane():
    facts = half_full(
        job("a/huge", 9, age=400), job("a/meek", 8, "meek", age=300), job("a/big", 8, age=200)
    )
    result = plan(facts, LANES)
    assert promised(result) == {"a/big": at(650)}
    assert "no room is held for it: its class meek has `claims: false`" in message(result, "a/meek")


def test_the_promise_is_the_earliest_that_any_node_allows():
    ends = {"n1": 900, "n2": 300, "n3": 600}
    nodes = [node(name, 8) for name in ends]
    holders = [holder(f"x/{name}", 8, name, gone_at=end) for name, end in ends.items()]
    result = plan(cluster(*nodes, *holders, job("a/big", 8, age=100)), AGING)
    assert promised(result) == {"a/big": at(310)}
    assert message(result, "a/big").startswith(f"promised n2, to start by {at(310)}")


@pytest.mark.parametrize("priority", [-5, 5])
@pytest.mark.parametrize(("runtime", "starts"), [(600, True), (601, False), (None, False)])
def test_backfill_must_be_gone_by_the_second_that_the_promise_is_due(runtime, starts, priority):
    small = pod("b/small", 4, max_runtime=runtime, priority=priority, preempts=False)
    result = plan(half_full(job("a/big", 8, age=100), small), AGING)
    assert promised(result) == {"a/big": at(650)}
    assert placed(result) == ({"b/small": "n"} if starts else {})
    assert reasons(result).get("b/small") == (None if starts else "claimed")


def test_room_that_the_promise_does_not_need_is_free_for_any_work():
    facts = half_full(job("a/big", 6, age=100), pod("b/fits", 2), pod("b/surplus", 1))
    result = plan(facts, AGING)
    assert (placed(result), reasons(result)["b/surplus"]) == ({"b/fits": "n"}, "claimed")


@pytest.mark.parametrize(("runtime", "starts"), [(600, True), (601, False)])
def test_a_promise_books_the_limits_above_its_tenant(runtime, starts):
    tree = "tenants: {org: {limit: {GPU: 8}}, a: {parent: org}, b: {parent: org}}"
    facts = cluster(
        node("n", 64),
        holder("a/old", 4, "n", gone_at=640),
        job("a/big", 8, age=100),
        job("b/small", 4, max_runtime=runtime),
        job("c/outsider", 4),
    )
    result = plan(facts, AGING + tree)
    assert promised(result) == {"a/big": at(650)}
    assert set(placed(result)) == {"c/outsider", *["b/small"] * starts}
    assert reasons(result).get("b/small") == (None if starts else "claimed")


def test_a_promise_waits_for_a_host_port():
    facts = cluster(
        node("n", 8),
        holder("x/old", 1, "n", gone_at=640, rules=PORT),
        job("a/web", 1, age=100, rules=PORT),
    )
    assert promised(plan(facts, AGING)) == {"a/web": at(650)}


@pytest.mark.parametrize(("runtime", "starts"), [(600, True), (601, False)])
def test_a_promise_books_its_host_port(runtime, starts):
    rival = job("b/web", 0, max_runtime=runtime, rules=PORT)
    result = plan(half_full(job("a/big", 8, age=100, rules=PORT), rival), AGING)
    assert reasons(result).get("b/web") == (None if starts else "claimed")


def test_a_gang_is_promised_all_its_nodes_at_one_time():
    facts = cluster(
        *(node(name, 8) for name in ("n1", "n2", "n3")),
        holder("x/one", 8, "n1", gone_at=900),
        holder("x/two", 8, "n2", gone_at=500),
        job("a/g0", 8, age=100, gang="a/g"),
        job("a/g1", 8, gang="a/g"),
        job("b/long", 8),
        gangs={"a/g": 2},
    )
    result = plan(facts, AGING)
    assert promised(result) == {"a/g0": at(510), "a/g1": at(510)}
    assert "promised n2, n3," in message(result, "a/g1")
    assert reasons(result)["b/long"] == "claimed"


@pytest.mark.parametrize(("age", "start_by"), [(1, 349), (299, 51), (301, 349), (599, 51)])
def test_work_that_yields_is_left_to_finish_its_term(age, start_by):
    facts = cluster(
        node("n", 8), job("x/soft", 8, "soft", on="n", age=age), job("a/big", 8, age=100)
    )
    result = plan(facts, AGING)
    assert (promised(result), victims(result)) == ({"a/big": at(start_by)}, set())


@pytest.mark.parametrize("age", [300, 600])
def test_a_plan_evicts_work_that_is_exactly_at_the_end_of_a_term(age):
    facts = cluster(
        node("n", 8),
        job("x/soft", 8, "soft", on="n", age=age),
        node("other", 4),
        job("x/spared", 4, "soft", on="other", age=age),
        job("a/big", 8, age=100),
    )
    result = plan(facts, AGING)
    evictions = [(entry.victim, entry.for_task, entry.reason) for entry in result.preemptions]
    assert evictions == [("x/soft", "a/big", "starvation")]
    assert [(p.task, p.after) for p in result.placements] == [("a/big", ("x/soft",))]


def test_the_bounded_pool_takes_no_endless_work():
    facts = cluster(
        node("n", 8, pool="batch"), job("a/api", 1, "service", age=100), job("a/train", 1)
    )
    result = plan(facts, POOLED)
    assert (placed(result), reasons(result)) == ({"a/train": "n"}, {"a/api": "constraint"})
    assert "1 kept for work that ends or yields; no room can be held" in message(result, "a/api")


def test_promises_are_made_only_in_the_bounded_pool():
    def facts(gpus):
        return cluster(
            node("in", 8, pool="batch"),
            node("out", 16),
            holder("x/in", 8, "in", gone_at=900),
            holder("x/out", 16, "out", gone_at=300),
            job("a/big", gpus, age=100),
        )

    assert promised(plan(facts(8), POOLED)) == {"a/big": at(910)}
    outside = plan(facts(9), POOLED)
    assert promised(outside) == {}
    assert message(outside, "a/big").startswith("reserved out,")


@pytest.mark.parametrize(
    ("fields", "cure"),
    [
        ({"class_name": "service"}, "the class service a `max_runtime` or `yields: true`"),
        ({"class_name": "pinned"}, "the class pinned a `max_runtime` or `preemptible: true`"),
        (
            {"class_name": "lax", "opts_out": True},
            "the class lax a `max_runtime` or `opt_out: false`",
        ),
        ({}, "such work a class with a `max_runtime` or `yields: true`"),
    ],
)
def test_without_a_promise_the_message_names_the_endless_work_and_the_cure(fields, cure):
    facts = half_full(
        pod("web/api", 1, on="n", service=True, **fields),
        node("small", 4),
        pod("web/elsewhere", 4, on="small"),
        job("a/big", 8, age=100),
    )
    result = plan(facts, AGING)
    assert promised(result) == {}
    assert message(result, "a/big").endswith(
        f"services are in the way (web/api); give {cure}, or set `bounded_pool`"
    )


def test_no_class_setting_is_offered_against_a_daemon():
    facts = half_full(pod("kube/agent", 1, on="n", immovable=True), job("a/big", 8, age=100))
    assert message(plan(facts, AGING), "a/big").endswith("the system's own pods (kube/agent)")


def test_endless_work_is_not_blamed_when_the_job_alone_passes_a_limit():
    facts = cluster(node("n", 64), pod("a/api", 1, on="n"), job("a/big", 8, age=100))
    result = plan(facts, AGING + "tenants: {a: {limit: {GPU: 4}}}")
    assert message(result, "a/big").endswith("it asks for more than a limit allows")


def test_an_affinity_to_a_pod_that_may_end_first_gets_a_reservation_and_no_time():
    friend = job("x/db", 0, on="n", labels={"app": "db"})
    result = plan(
        half_full(friend, job("a/big", 8, age=100, rules={"affinity": (term("db"),)})), AGING
    )
    assert promised(result) == {}
    assert message(result, "a/big").startswith("reserved n,")


@pytest.mark.parametrize(
    ("text", "pool", "bounded", "words"),
    [
        ("", "batch", False, "set `aging` and a `bounded_pool`"),
        (AGING, "batch", False, "in time, set a `bounded_pool`"),
        (POOLED, "other", False, "give the `bounded_pool` batch nodes"),
        (POOLED, "batch", True, "at most 18m20s"),  # 1050 + 30 + 2 ticks
    ],
)
def test_the_plan_says_whether_waiting_is_bounded(text, pool, bounded, words):
    waiting = plan(cluster(node("n", 8, pool=pool), job("a/one", 1)), text).waiting
    assert waiting.bounded is bounded
    assert words in waiting.message


def test_the_stated_bound_is_rounded_up():
    facts = cluster(node("n", 8, pool="batch"), pod("a/one", 1, max_runtime=3600))
    assert plan(facts, POOLED + "max_deadline: 1h").waiting.message.endswith("1h2m")  # 3700 s


def test_a_promised_pod_is_told_that_it_need_do_nothing():
    story = api.explain(half_full(job("a/big", 8, age=100)), "a/big", policy(AGING))
    assert story.remedy.startswith(f"nothing is needed; to start before {at(650)}, free 4")


# Over time


class Run:
    """A leader whose workers stop as soon as they are told. Times are seconds from its start."""

    def __init__(self, text, *nodes):
        self.store, self.now, self.lingering = MemoryStore(), 0, set()
        self.leader = Leader(self.store, 0, lease_seconds=10**6)
        self.leader.change_policy(0, policy(text))
        for each in nodes:
            self.leader.change_node(0, each)

    def submit(self, *tasks, **options):
        assert self.leader.submit(self.now, tasks, **options)

    def start(self, task, on):
        self.submit(task)
        assert not self.tick(lambda _: proposal(start({task.name: on}))).refusal

    def tick(self, proposer=None, scout=None):
        outcome, books = self.leader.tick(self.now, proposer, scout), self.leader.books
        for name, task in books.cluster.tasks.items():
            if task.terminating and name not in self.lingering:
                assert self.leader.release(self.now, name, books.leases[name].fence)
        return outcome

    def until(self, end, proposer=None, scout=None):
        while self.now < end:
            self.now += 10
            self.tick(proposer, scout)

    def events(self, kind):
        return [event for event in self.store.read() if isinstance(event, kind)]

    def promises(self):
        return [(event.at, event.job, event.due) for event in self.events(Promised)]

    def starts(self, task):
        return [e.at for e in self.events(Placed) if e.task == task and not e.after]

    def evictions(self):
        return [(event.at, event.task, event.reason) for event in self.events(Evicted)]


def solve(state):
    return propose(state, 60)


def behind_firm_work(*others, text=LANES):
    """At 100, a/big is promised n from 1040."""
    run = Run(text, node("n", 8), *others)
    run.start(job("x/old", 4), "n")
    run.submit(job("a/big", 8))
    run.until(100)
    assert run.promises() == [(100, "a/big", 1040)]
    return run


def test_a_promise_is_kept_with_no_proposer_at_all():
    run = behind_firm_work()
    run.until(1100)
    assert run.starts("a/big") == [1040]
    assert run.leader.books.cluster.promises == {}


def test_a_proposal_that_takes_promised_room_is_refused():
    run = behind_firm_work()
    run.submit(job("b/long", 4, max_runtime=901), job("b/short", 4, max_runtime=900))
    assert run.tick(lambda _: proposal(start({"b/long": "n"}))).refusal.code is Code.ROOM_PROMISED
    assert run.tick(lambda _: proposal(start({"b/short": "n"}))).refusal is None


def test_a_promised_job_starts_early_when_room_comes_early():
    run = behind_firm_work()
    run.leader.finish(100, "x/old", 1, succeeded=True)
    run.until(110, solve)
    assert run.starts("a/big") == [110]


def test_terms_are_renewed_while_nobody_is_promised_the_room():
    run = Run(AGING, node("n", 8))
    run.start(job("x/soft", 8, "soft"), "n")
    run.until(700)
    assert [(event.at, event.until) for event in run.events(Rebooked)] == [(300, 640), (600, 940)]
    assert run.evictions() == []


def test_the_last_term_is_cut_short_and_then_the_work_goes():
    run = Run(AGING, node("n", 8))
    run.start(job("x/soft", 4, "soft"), "n")
    run.start(job("x/old", 4), "n")
    run.submit(job("a/big", 8))
    run.until(1050)
    assert [event.until for event in run.events(Rebooked)] == [640, 940, 1040]
    assert run.evictions() == [(1000, "x/soft", "starvation")]
    assert run.starts("a/big") == [1040]


def test_a_yielding_gang_goes_whole():
    run = Run(AGING, node("n1", 8), node("n2", 8))
    run.submit(*(job(f"x/g{i}", 8, "soft", gang="x/g") for i in (0, 1)), min_member=2)
    run.tick(solve)
    run.submit(job("a/big", 8))
    run.until(340)
    assert run.evictions() == [(300, "x/g0", "starvation"), (300, "x/g1", "starvation")]
    assert run.starts("a/big") == [340]


def test_a_victim_waits_aging_again_from_when_it_is_gone():
    run = Run(AGING, node("n", 8))
    run.start(job("x/soft", 8, "soft"), "n")
    run.submit(job("a/big", 8))
    run.until(400)
    assert run.evictions() == [(300, "x/soft", "starvation")]
    assert run.promises() == [(100, "a/big", 340), (400, "x/soft", 340 + 1040)]


def test_a_job_started_on_a_promise_is_no_victim_for_one_term():
    run = Run(AGING, node("n", 8))
    run.submit(job("a/soft", 8, "soft"))
    run.until(110)
    [begin] = run.starts("a/soft")
    run.leader.change_policy(run.now, policy(AGING.replace("aging: 100", "aging: 1h")))
    run.submit(job("b/urgent", 8, "urgent"))
    run.now = begin + 299
    assert not run.tick(solve).evicted
    run.now += 1
    run.tick(solve)
    assert run.evictions() == [(begin + 300, "a/soft", "priority")]


def test_a_job_started_without_a_promise_has_no_such_protection():
    run = Run(AGING, node("n", 8))
    run.start(job("a/soft", 8, "soft"), "n")
    run.submit(job("b/urgent", 8, "urgent"))
    run.until(10, solve)
    assert run.evictions() == [(10, "a/soft", "priority")]


def test_a_cancellation_frees_the_room_but_not_the_lane():
    run = behind_firm_work()
    run.submit(job("a/next", 8), job("b/long", 4, "meek"))
    run.leader.cancel(100, "a/big")
    assert run.tick(lambda _: proposal(start({"b/long": "n"}))).refusal is None
    run.until(1040)
    assert [(event.at, event.job) for event in run.events(Withdrawn)] == [(100, "a/big")]
    assert run.promises()[1:] == [(1040, "a/next", 1140)]


def test_a_promise_on_a_lost_node_is_moved_aloud():
    run = behind_firm_work()
    run.leader.change_node(100, node("spare", 8))
    run.leader.lose_node(100, "n")
    run.until(110, scout=EarliestScout(60))
    moved = run.events(Promised)[-1]
    assert (moved.at, moved.due, moved.nodes) == (110, 110, {"a/big": "spare"})
    assert moved.cause == "a node is lost"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda leader: leader.lose_node(100, "n"), "a node is lost"),
        (lambda leader: leader.change_node(100, node("n", 7)), "node n has too little"),
        (
            lambda leader: leader.change_policy(
                100, policy(AGING + "tenants: {a: {limit: {GPU: 7}}}")
            ),
            "a has too little",
        ),
    ],
    ids=["lost", "shrunk", "limited"],
)
def test_a_promise_that_rule_1_forbids_is_withdrawn_aloud(change, cause):
    run = behind_firm_work()
    change(run.leader)
    run.until(110)
    [withdrawn] = run.events(Withdrawn)
    assert (withdrawn.at, withdrawn.job) == (110, "a/big")
    assert cause in withdrawn.cause
    assert run.leader.books.phases["a/big"] is Phase.PENDING


def test_a_promise_is_moved_aloud_while_a_task_overstays():
    run = behind_firm_work()
    run.lingering = {"x/old"}
    run.until(1040)
    assert run.starts("a/big") == []
    moved = run.events(Promised)[-1]
    assert (moved.at, moved.due) == (1040, 1050)
    assert moved.cause == "too much nvidia.com/gpu of node n is still held or booked"


@pytest.mark.parametrize(("late", "causes"), [(1050, []), (1051, ["no pass was made in time"])])
def test_a_start_after_start_by_is_owned_up_to(late, causes):
    run = behind_firm_work()
    run.until(1030)
    run.now = late
    run.tick()
    assert run.starts("a/big") == [late]
    assert [event.cause for event in run.events(Promised)[1:]] == causes


SOUND = Offer(540, {"a/big": "soon"})


@pytest.mark.parametrize(
    ("offer", "due"),
    [
        (SOUND, 540),
        (None, 1040),
        (replace(SOUND, due=539), 1040),
        (replace(SOUND, due=1041), 1040),
        (Offer(100, {"a/big": "idle"}), 1040),
        (Offer(540, {"a/big": "late"}), 1040),
        (Offer(540, {"a/big": "nowhere"}), 1040),
        (Offer(540, {"x/soon": "soon"}), 1040),
        (Offer(540, {}), 1040),
    ],
    ids=str,
)
def test_only_a_sound_offer_replaces_the_horizon(offer, due):
    run = Run(AGING, node("soon", 8, kind="good"), node("late", 8, kind="good"), node("idle", 8))
    run.start(job("x/soon", 8, max_runtime=500), "soon")
    run.start(job("x/late", 8), "late")
    run.submit(job("a/big", 8, rules=selector(kind="good")))
    run.until(100, scout=lambda *_: offer)
    assert run.promises() == [(100, "a/big", due)]


def test_an_offer_in_the_past_is_ignored():
    run = Run(AGING, node("n", 8))
    run.submit(job("a/big", 8))
    run.until(100, scout=lambda *_: Offer(99, {"a/big": "n"}))
    assert run.promises() == [(100, "a/big", 100)]


def test_a_head_that_starts_at_once_passes_its_lane_to_the_next():
    facts = cluster(
        node("n1", 4),
        pod("x/r", 2, on="n1", max_runtime=500, grace=0),
        pod("a/small", 1, age=200, max_runtime=100),
        pod("a/large", 4, age=150, max_runtime=100),
    )
    result = plan(facts, "aging: 100")
    assert placed(result) == {"a/small": "n1"}
    assert [entry.start_by for entry in result.pending] == [show_time(NOW + 500 + 10 + 10)]


def test_a_job_that_is_promised_this_instant_may_still_be_placed_for_the_sake_of_others():
    pods = [pod("a/aged", 1, age=200), pod("b/x", 2, age=2), pod("b/y", 2, age=1)]
    assert len(plan(cluster(node("n1", 2), node("n2", 3), *pods), "aging: 100").placements) == 3
