from random import Random

import pytest
from hypothesis import given
from msgspec.structs import replace

from apportion.api import cluster_from_objects, parse_policy
from apportion.core.cycle import run_cycle
from apportion.core.state.fold import fold
from apportion.core.state.state import State
from apportion.sim.schedulers.baselines import baseline_policy, fifo, priority
from support import scenario_inputs
from support.build import NOW, cluster, node, pod, policy, selector, spread, state, term
from support.examples import search
from support.scenario_strategy import scenarios

both = pytest.mark.parametrize("proposer", [fifo, priority])


def cycle(proposer, before):
    outcome = run_cycle(before, proposer)
    assert outcome.refusal is None
    return outcome


def decide(proposer, *objects, text="", **fields):
    """Where each task starts, and the victims."""
    outcome = cycle(proposer, state(cluster(*objects, **fields), text))
    placed = {event.task: event.node for event in outcome.placed.values()}
    return placed, {work.name for work in outcome.evicted}


def gang(name, gpus, nodes, **fields):
    return [pod(f"{name}-{i}", gpus, on=on, gang=name, **fields) for i, on in enumerate(nodes)]


def test_the_head_blocks_fifo_and_is_passed_over_by_priority():
    running = [node("n", 8), pod("a/run", 4, on="n")]
    waiting = [pod("a/first", 1, age=30), pod("a/big", 8, age=20), pod("b/last", 1, age=10)]
    assert decide(fifo, *running, *waiting) == ({"a/first": "n"}, set())
    assert decide(priority, *running, *waiting) == ({"a/first": "n", "b/last": "n"}, set())


def test_only_priority_heeds_priority():
    objects = [node("n", 1), pod("a/old", 1, age=30), pod("a/urgent", 1, age=10, priority=9)]
    assert decide(fifo, *objects) == ({"a/old": "n"}, set())
    assert decide(priority, *objects) == ({"a/urgent": "n"}, set())
    full = [node("n", 1), pod("a/run", 1, on="n"), pod("a/urgent", 1, priority=9)]
    assert decide(fifo, *full) == ({}, set())
    assert decide(priority, *full) == ({"a/urgent": "n"}, {"a/run"})


@both
def test_shares_play_no_part(proposer):
    objects = [node("n", 4), pod("a/run", 3, on="n"), pod("a/old", 1, age=9), pod("b/new", 1)]
    assert decide(proposer, *objects) == ({"a/old": "n"}, set())


@pytest.mark.parametrize(
    ("head", "text"),
    [
        (pod("a/head", 9, age=9), ""),
        (pod("a/head", 1, age=9, rules=selector(disk="ssd")), ""),
        (pod("a/head", 1, age=9, gates=("wait",)), ""),
        (pod("a/head", 2, age=9), "tenants: {a: {limit: {GPU: 5}}}"),
        (pod("a/head", 8, age=9), "tenants: {a: {limit: {GPU: 8}}}"),
        (pod("a/head", 1, age=9), "classes: {x: {priority: 1}}\ntenants: {a: {classes: [x]}}"),
    ],
)
def test_a_head_that_does_not_wait_for_room_blocks_nobody(head, text):
    objects = [node("n", 8), pod("a/run", 4, on="n"), head, pod("b/next", 1)]
    assert decide(fifo, *objects, text=text) == ({"b/next": "n"}, set())


@both
def test_a_nomination_is_kept_from_older_and_higher_jobs(proposer):
    objects = [
        node("n", 2),
        pod("a/leaving", 2, on="n", terminating=True),
        pod("a/nominee", 2, nominated="n"),
        pod("b/rival", 2, age=99, priority=9),
    ]
    assert decide(proposer, *objects) == ({"a/nominee": "n"}, set())


def test_room_that_is_being_freed_is_used_before_more_is_evicted():
    nodes = [node("m", 2), node("n", 2)]
    running = [pod("a/run", 2, on="m"), pod("a/leaving", 2, on="n", terminating=True)]
    assert decide(priority, *nodes, *running, pod("b/new", 2, priority=9)) == (
        {"b/new": "n"},
        set(),
    )


def test_the_highest_and_then_the_oldest_are_reprieved_though_that_takes_more_victims():
    running = [
        pod("a/high", 1, on="n", priority=2, age=1),
        pod("a/old", 2, on="n", age=900),
        pod("a/young", 1, on="n", age=20),
        pod("a/younger", 1, on="n", age=10),
    ]
    _, victims = decide(priority, node("n", 5), *running, pod("b/new", 2, priority=9))
    assert victims == {"a/young", "a/younger"}


@pytest.mark.parametrize(
    ("spared", "taken"),
    [
        pytest.param([(5, 1)], [(4, 9), (4, 9)], id="lowest highest priority"),
        pytest.param([(5, 1), (4, 1)], [(5, 9), (3, 9)], id="least sum"),
        pytest.param([(-5, 1), (-5, 1)], [(-5, 9)], id="fewest, at a negative priority"),
        pytest.param([(5, 6), (5, 1)], [(5, 5), (5, 4)], id="latest start of the oldest"),
        pytest.param([(5, 6), (1, 1)], [(5, 5), (1, 9)], id="among the highest only"),
    ],
)
@pytest.mark.parametrize("names", ["mn", "nm"])
def test_ties_between_nodes_are_broken_as_by_kube_scheduler(spared, taken, names):
    running = [
        pod(f"a/{on}{i}", 2 // len(pods), on=on, priority=level, age=age)
        for on, pods in zip(names, (spared, taken), strict=True)
        for i, (level, age) in enumerate(pods)
    ]
    placed, _ = decide(priority, node("m", 2), node("n", 2), *running, pod("b/new", 2, priority=9))
    assert placed == {"b/new": names[1]}


@pytest.mark.parametrize("terms", ["preemptible: false", "min_runtime: 1h"])
def test_protected_work_stays(terms):
    objects = [node("n", 1), pod("a/run", 1, on="n", class_name="x"), pod("b/new", 1, priority=9)]
    assert decide(priority, *objects, text=f"classes: {{x: {{{terms}}}}}") == ({}, set())


def test_a_gang_is_evicted_whole_and_counts_for_all_its_tasks():
    objects = [node("l", 2), node("m", 2), *gang("a/g", 2, "lm"), pod("b/new", 2, priority=9)]
    assert decide(priority, *objects, gangs={"a/g": 2}) == ({"b/new": "l"}, {"a/g-0", "a/g-1"})
    single = [node("n", 2), pod("a/old", 2, on="n", age=999)]
    assert decide(priority, *objects, *single, gangs={"a/g": 2}) == ({"b/new": "n"}, {"a/old"})


def test_a_gang_evicts_only_if_all_of_it_starts():
    objects = [node("m", 2), node("n", 2), pod("a/low", 2, on="m")]
    objects += gang("b/g", 2, [None, None], priority=5)
    placed, victims = decide(priority, *objects, gangs={"b/g": 2})
    assert (sorted(placed.values()), victims) == (["m", "n"], {"a/low"})
    high = pod("a/high", 2, on="n", priority=9)
    assert decide(priority, *objects, high, gangs={"b/g": 2}) == ({}, set())


def test_a_gang_that_needs_one_rack_takes_the_one_of_least_harm():
    nodes = [node(name, 1, rack=rack) for name, rack in zip("klmn", "xxyy", strict=True)]
    levels = zip("klmn", (1, 4, 2, 2), strict=True)
    running = [pod(f"a/{on}", 1, on=on, priority=level) for on, level in levels]
    waiting = gang("b/g", 1, [None, None], priority=9, class_name="x")
    text = "classes: {x: {required_topology: rack}}"
    _, victims = decide(priority, *nodes, *running, *waiting, gangs={"b/g": 2}, text=text)
    assert victims == {"a/m", "a/n"}


def test_a_victim_is_spared_when_a_later_one_frees_enough():
    running = [pod("a/small", 1, on="n", age=1), pod("a/large", 4, on="n", age=9)]
    waiting = [pod("b/first", 1, priority=9), pod("b/second", 3, priority=8)]
    placed = {"b/first": "n", "b/second": "n"}
    assert decide(priority, node("n", 5), *running, *waiting) == (placed, {"a/large"})


def test_what_is_left_of_a_policy():
    text = """
restart_rate: 5/m
refuse_unfit: true
pools: {p: {tier: fast}}
classes:
  x: {priority: 3, preemptible: false, min_runtime: 1m, max_runtime: 1h, grace: 5, checkpoint: 9,
      required_topology: rack, retries: 2, reserved_pending: 1%s}
tenants:
  a: {limit: {GPU@p: 4}, class_limits: {x: {GPU: 2}}, max_pending: 7, retry_budget: 3/h%s}
%s"""
    full = text % (
        ", headroom: {GPU: 1}, cooldown: 1m",
        ", guarantee: {GPU: 2}, borrow_for: 1h, eviction_budget: 1/h",
        "aging: 1m\nbounded_pool: p\nhalf_life: 1d\nborrow_for: 1h\nvictim_cost: work\n"
        "own_victim_weight: 3\npriority_scope: tenant",
    )
    assert baseline_policy(policy(full)) == policy(text % ("", "", "aging: never"))


@search(150, quick=30)
@given(scenarios())
def test_the_kernel_accepts_both_on_tiny_clusters(scenario):
    facts = cluster_from_objects(scenario_inputs.kubernetes_objects(scenario))
    rules = baseline_policy(parse_policy(scenario_inputs.policy_text(scenario)))
    for proposer in (fifo, priority):
        cycle(proposer, State(facts, rules, int(scenario_inputs.NOW.timestamp())))


def arrivals(random, step):
    """A few jobs, and the minimum sizes of those that are gangs."""
    ties = [{"spread": (spread("x"),)}, {"anti_affinity": (term("x"),)}, {"affinity": (term("x"),)}]
    tasks, gangs = {}, {}
    for index in range(3):
        name, size = f"{random.choice('abc')}/j{step}-{index}", random.choice((1, 1, 1, 2, 3))
        fields = {"priority": random.choice((0, 1, 2, step)), "age": -60 * step}
        if size > 1:
            gangs[name] = size - (random.random() < 0.2)
            fields |= {"gang": name, "class_name": random.choice(("", "", "near"))}
        if random.random() < 0.15:
            fields |= {"rules": random.choice(ties), "labels": {"app": "x"}}
        gpus = random.choice((1, 1, 2, 4))
        tasks |= {f"{name}-{i}": pod(f"{name}-{i}", gpus, **fields) for i in range(size)}
    return tasks, gangs


def churn(proposer, seed):
    """Cycles in which jobs come and go, and victims are slow to leave."""
    random = Random(seed)
    rules = policy(
        "pools: {p: {zone: x}}\nclasses: {near: {required_topology: zone}}\n"
        "tenants: {a: {limit: {GPU: 9}}, b: {limit: {GPU@p: 4}}}"
    )
    facts = cluster(*(node(f"n{i}", random.choice((4, 8)), zone="xy"[i % 2]) for i in range(5)))
    for step in range(12):
        tasks, gangs = arrivals(random, step)
        for name, task in facts.tasks.items():
            if not task.node or random.random() > (0.5 if task.terminating else 0.08):
                tasks[name] = task
        facts = replace(facts, tasks=tasks, gangs={**facts.gangs, **gangs})
        outcome = cycle(proposer, State(facts, rules, NOW + 60 * step))
        facts = fold(facts, outcome.events)
        yield outcome


@both
def test_the_kernel_accepts_both_as_jobs_come_and_go(proposer):
    outcomes = [outcome for seed in range(40) for outcome in churn(proposer, seed)]
    assert sum(len(outcome.placed) for outcome in outcomes) > 500
    evicted = sum(len(outcome.evicted) for outcome in outcomes)
    assert evicted > 200 if proposer is priority else evicted == 0
