"""Maintenance windows. The tick is 10 s and the grace 30 s, so a booking is its runtime + 40."""

import random

import pytest

from apportion import api
from apportion.core.alarms import alarms
from apportion.core.commit.kernel import commit
from apportion.core.cycle import run_cycle
from apportion.core.wakeups import next_wakeup
from apportion.sim import engine
from apportion.sim.scenarios.scenario import PolicyChange, Scenario
from apportion.solver.scout import EarliestScout
from apportion.spec.model.cluster import Promise, Reservation
from apportion.spec.model.events import Placed, Promised, Reserved
from apportion.spec.model.proposal import Code
from apportion.spec.model.workload import Submission, Workload
from apportion.spec.output.units import show_time
from support.build import (
    GPU,
    NOW,
    cluster,
    node,
    placed,
    plan,
    pod,
    policy,
    proposal,
    start,
    state,
    victims,
)

HOUR, DAY = 3600, 86_400


def at(seconds):
    return show_time(NOW + seconds)


def window(begin, length=HOUR, more=""):
    return f"maintenance: [{{start: {at(begin)}, duration: {length}, {more}}}]\n"


def events(facts, text, kind, now=NOW):
    outcome = run_cycle(state(facts, text, now), None, EarliestScout(5))
    assert not list(alarms(outcome))
    return [event for event in outcome.events if isinstance(event, kind)]


@pytest.mark.parametrize(
    ("fields", "closes"),
    [
        ({"max_runtime": 600}, -639),
        ({"max_runtime": 600, "grace": 100}, -709),
        ({"max_runtime": 3 * DAY}, -3 * DAY - 39),
        ({"max_runtime": 30 * DAY}, -DAY),  # Past `max_deadline`, it is no known end.
        ({}, -DAY),
        ({"class_name": "soft"}, -DAY),
        ({"service": True}, 0),
    ],
)
def test_each_kind_of_task_is_kept_out_to_the_second(fields, closes):
    facts = cluster(node("n", 8), pod("a/x", 1, **fields))
    text = window(20 * DAY) + "classes: {soft: {priority: 0, yields: true}}"
    for offset, starts in ((closes - 1, True), (closes, False), (HOUR - 1, False), (HOUR, True)):
        now = NOW + 20 * DAY + offset
        assert bool(placed(plan(facts, text, now))) == starts
        result = commit(state(facts, text, now), proposal(start({"a/x": "n"})))
        assert getattr(result, "code", None) is (None if starts else Code.UNDER_MAINTENANCE)


def test_daemons_and_the_systems_own_pods_start_during_it():
    pods = pod("a/agent", immovable=True), pod("kube-system/dns", priority=2 * 10**9), pod("a/x")
    assert placed(plan(cluster(node("n"), *pods), window(-5))).keys() == {p.name for p in pods[:2]}


@pytest.mark.parametrize("nodes", ["pool: p", "labels: {rack: a}", "nodes: [n1, gone]"])
def test_it_closes_only_its_own_nodes(nodes):
    facts = cluster(node("n1", 8, rack="a"), node("n2", 8), pod("a/x", 8), pod("a/y", 8))
    result = plan(facts, window(HOUR, more=f"name: bios, {nodes}") + "pools: {p: {rack: a}}")
    (waiting,) = result.pending
    assert (placed(result), waiting.reason) == ({"a/x": "n2"}, "claimed")
    assert f"the maintenance window bios closes n1 until {at(2 * HOUR)}" in waiting.message


def test_a_job_is_told_of_the_window_even_if_the_nodes_are_full_too():
    facts = cluster(node("n", 8), pod("a/old", 8, on="n"), pod("a/x", 8, max_runtime=DAY))
    (waiting,) = plan(facts, window(HOUR)).pending
    assert f"until {at(2 * HOUR)}, and it would not be gone by {at(HOUR)}" in waiting.message


def test_running_work_is_left_alone():
    outcome = run_cycle(state(cluster(node("n", 8), pod("a/old", 8, on="n")), window(-5)), None)
    assert outcome.events == []


def test_nothing_is_evicted_for_a_job_that_could_not_start_in_time():
    facts = cluster(
        node("n", 8), pod("a/old", 8, on="n", grace=100), pod("b/x", 8, priority=5, max_runtime=600)
    )
    assert victims(plan(facts, window(640 + 110))) == {"a/old"}
    late = plan(facts, window(640 + 109))
    assert (victims(late), late.pending[0].reason) == (set(), "claimed")


def test_a_short_job_passes_a_long_one_that_is_kept_out():
    long, short = pod("a/long", 8, age=50, max_runtime=DAY), pod("a/short", 8, max_runtime=60)
    assert placed(plan(cluster(node("n", 8), long, short), window(HOUR))) == {"a/short": "n"}


def busy(**fields):
    old = pod("a/old", 8, on="n", max_runtime=960)
    return cluster(node("n", 8), old, pod("b/x", 8, age=2 * HOUR, max_runtime=HOUR), **fields)


@pytest.mark.parametrize("aging", ["", "aging: 1h"])
def test_a_promise_steers_round_it(aging):
    fits = 1000 + 10 + HOUR + 40
    for begin, due in ((fits, 1000), (fits - 1, fits - 1 + HOUR)):
        (promised,) = events(busy(), window(begin) + aging, Promised)
        assert promised.due == NOW + due


@pytest.mark.parametrize("aging", ["", "aging: 1h"])
def test_a_promise_that_a_new_window_breaks_is_moved_aloud_and_then_kept(aging):
    text = window(2000, more="lead_time: 60") + aging
    (moved,) = events(busy(promises={"b/x": Promise("", NOW + 1000, {"b/x": "n"})}), text, Promised)
    assert moved.due == NOW + 2000 + HOUR
    assert moved.cause == f"n is booked for maintenance from {at(2000)} until {at(2000 + HOUR)}"
    promises = {"b/x": Promise("", moved.due, moved.nodes)}
    later = cluster(node("n", 8), busy().tasks["b/x"], promises=promises)
    assert [each.task for each in events(later, text, Placed, moved.due)] == ["b/x"]


@pytest.mark.parametrize("aging", ["", "aging: 1h"])
def test_a_distant_window_idles_no_node_for_a_job_that_must_wait_for_it(aging):
    long = pod("a/long", 8, age=2 * HOUR, max_runtime=10 * DAY)
    text = window(7 * DAY) + aging
    result = plan(cluster(node("n", 8), long, pod("b/stock", 8)), text)
    assert (placed(result), result.pending[0].start_by) == ({"b/stock": "n"}, None)
    assert not events(cluster(node("n", 8), long), text, Promised | Reserved)
    (promised,) = events(cluster(node("n", 8), long), text, Promised, NOW + 6 * DAY)
    assert promised.due == NOW + 7 * DAY + HOUR


def test_a_job_that_waits_for_a_distant_window_does_not_take_its_lanes_turn():
    long = pod("b/long", 8, age=3 * HOUR, max_runtime=10 * DAY)
    facts = cluster(node("n", 8), long, *busy().tasks.values())
    assert [each.job for each in events(facts, window(7 * DAY) + "aging: 1h", Promised)] == ["b/x"]


def test_a_reservation_leaves_a_node_that_closes():
    held = Reservation(
        nodes={"b/x": "n1"},
        holds="nodes",
        began=NOW,
        progressed=NOW,
        review_at=NOW + 9,
        obstacles=1,
    )
    pods = pod("a/1", 8, on="n1"), pod("a/2", 8, on="n2"), pod("b/x", 8, age=2 * HOUR)
    facts = cluster(node("n1", 8), node("n2", 8), *pods, reservations={"b/x": held})
    (moved,) = events(facts, window(HOUR, more="nodes: [n1]"), Reserved)
    assert moved.reservation.nodes == {"b/x": "n2"}
    assert "n1 is booked for maintenance" in moved.cause


def test_a_cycle_runs_when_it_closes_opens_and_ends():
    facts, now, times = cluster(node("n", 8), pod("a/x", 9, max_runtime=60)), NOW, []
    while now := next_wakeup(state(facts, window(2 * DAY) + "aging: never", now)):
        times.append(now - NOW)
    assert times == [DAY, 2 * DAY - 99, 2 * DAY, 2 * DAY + HOUR]


def random_run(seed):
    """Windows as (start, end, lead time, nodes), and the record of a run under them."""
    dice, names = random.Random(seed), ["n1", "n2", "n3"]
    begins = [dice.randrange(500, 9000) for _ in range(dice.randint(1, 3))]
    windows = [
        (begin, begin + dice.randint(50, 3000), dice.choice((0, 300, 2000)), dice.sample(names, k))
        for begin in begins
        for k in [dice.randint(1, 3)]
    ]
    listed = ", ".join(
        f"{{start: {at(begin)}, end: {at(end)}, lead_time: {lead}, nodes: [{', '.join(nodes)}]}}"
        for begin, end, lead, nodes in windows
    )
    plain = dice.choice(("", "aging: 200\n", "aging: 200\ntenants: {a: {guarantee: {GPU: 4}}}\n"))
    jobs = [
        Submission(
            name=f"j{number}",
            tenant=dice.choice("ab"),
            submit=dice.randrange(6000),
            duration=(duration := dice.randint(100, 2500)),
            max_runtime=dice.choice((None, duration + 5, 2 * duration)),
            tasks=dice.choice((1, 1, 2)),
            request={GPU: dice.choice((1, 2, 4))},
            priority=dice.choice((0, 0, 5)),
            grace=dice.choice((0, 30, 200)),
        )
        for number in range(20)
    ]
    announced = dice.choice((1, 400))
    scenario = Scenario(
        workload=Workload(jobs=tuple(jobs)),
        cluster=cluster(*(node(name, 4) for name in names)),
        policy=policy(plain),
        changes=(PolicyChange(announced, policy(f"{plain}maintenance: [{listed}]")),),
    )
    return windows, announced, engine.run(scenario, time_limit=0.02)


@pytest.mark.parametrize("seed", range(25))
def test_nothing_starts_that_would_be_cut_off_and_all_work_gets_done(seed):
    windows, announced, record = random_run(seed)
    assert record.refused_proposals == 0
    for job in record.jobs:
        known = job.submission.max_runtime
        assert job.state == "succeeded", job
        assert "missed" not in [promise.outcome for promise in job.promises]
        for attempt in (each for each in job.attempts if each.start >= announced):
            for begin, end, lead, nodes in windows:
                if set(nodes) & set(attempt.nodes) and attempt.start < end:
                    assert attempt.end <= begin if known else attempt.start < begin - lead


def test_a_run_outlasts_a_long_window_and_can_start_at_any_time():
    job = Submission(name="j", tenant="a", submit=0, duration=60, request={GPU: 1})
    for begins, starts in ((None, 9 * DAY), (NOW + 8 * DAY, DAY), (NOW - 2 * DAY, 0)):
        scenario = Scenario(
            workload=Workload(jobs=(job,)),
            cluster=cluster(node("n", 8)),
            policy=policy(window(0, 9 * DAY)),
            start=begins,
        )
        assert engine.run(scenario).jobs[0].attempts[0].start == starts


BOUNDED = """
aging: 1h
pools: {all: {}}
bounded_pool: all
classes: {batch: {priority: 0, max_runtime: 1h}}
tenants: {a: {classes: [batch], guarantee: {GPU: 8}}}
"""


@pytest.mark.parametrize(
    ("text", "bears"),
    [(window(DAY), True), (window(-DAY), False), (window(DAY, more="nodes: [other]"), False)],
)
def test_verify_proves_no_wait_across_a_window(text, bears):
    report = api.verify(cluster(node("n", 8)), policy(BOUNDED + text))
    verdicts = {(each.property, each.verdict) for each in report.results}
    assert ("guarantee-reclaimable", "proved") in verdicts
    assert (("bounded-wait", "proved") in verdicts) != bears
    assert any("maintenance" in each.message for each in report.results) == bears
    assert any("maintenance" in each for each in report.assumes) == bears
