"""The moves that `defragment` names are legal, enough and, where it says so, the fewest."""

import random
from itertools import product

import pytest
from msgspec.structs import replace

from apportion.solver.defragment import moves as search
from support.build import GPU, cluster, node, plan, pod, reasons, selector, term


def running(name, gpus, on, **fields):
    return pod(f"a/{name}", gpus, on=on, **{"owner": "Job/j", "age": 60, **fields})


def advice(facts, text=""):
    return [
        ({m.task: (m.from_node, m.to_node) for m in entry.moves}, entry.starts, entry.fewest)
        for entry in plan(facts, text, defragment=True).defragment
    ]


def split(mover, **fields):
    """Two half-full nodes, of which only the first can be cleared."""
    fixed = running("fixed", 4, "n", owner=None, gang=mover.gang, labels={"app": "fixed"})
    return cluster(node("m", 8, zone="x"), node("n", 8), mover, fixed, pod("a/big", 8), **fields)


def test_one_move_frees_a_node_and_the_plan_is_otherwise_the_same():
    facts = split(running("x", 4, "m"))
    assert advice(facts) == [({"a/x": ("m", "n")}, {"a/big": "m"}, True)]
    plain, advised = plan(facts), plan(facts, defragment=True)
    assert replace(advised, defragment=None, solver=plain.solver) == plain


@pytest.mark.parametrize(
    "fields",
    [
        {"owner": None},
        {"opts_out": True},
        {"immovable": True},
        {"class_name": "slow"},
        {"budgets": ("a/none",)},
        {"gang": "a/g"},
        {"rules": selector(zone="x")},
        {"rules": {"anti_affinity": (term("fixed"),)}},
    ],
    ids=str,
)
def test_what_may_not_move_stays(fields):
    facts = split(running("x", 4, "m", **fields), budgets={"a/none": 0}, gangs={"a/g": 2})
    assert advice(facts, "classes: {slow: {min_runtime: 1h}}") == [({}, {}, False)]


def test_a_spare_member_of_a_gang_moves():
    facts = split(running("x", 4, "m", gang="a/g"), gangs={"a/g": 1})
    assert advice(facts) == [({"a/x": ("m", "n")}, {"a/big": "m"}, True)]


def test_a_move_keeps_to_the_limit_on_a_pool():
    mover = replace(running("x", 4, "n"), name="b/x", namespace="b")
    fixed = running("fixed", 4, "m", owner=None)
    facts = cluster(node("m", 8, zone="x"), node("n", 8), mover, fixed, pod("a/big", 8))
    text = "pools: {x: {zone: x}}\ntenants: {b: {limit: {GPU@x: %d}}}"
    assert advice(facts, text % 3) == [({}, {}, False)]
    assert advice(facts, text % 4) == [({"b/x": ("n", "m")}, {"a/big": "n"}, True)]


def half_full(hosts, *waiting, **fields):
    halves = [running(name, 4, name, budgets=("a/b",)) for name in hosts]
    return cluster(*(node(name, 8) for name in hosts), *halves, *waiting, **fields)


def test_entries_build_on_each_other_and_share_a_budget():
    waiting = pod("a/late", 8), pod("a/early", 8, age=9)
    first, second = advice(half_full("klmn", *waiting, budgets={"a/b": 2}))
    assert first == ({"a/k": ("k", "l")}, {"a/early": "k"}, True)
    assert second == ({"a/m": ("m", "n")}, {"a/late": "m"}, True)
    assert advice(half_full("klmn", *waiting, budgets={"a/b": 1})) == [first, ({}, {}, False)]


def test_a_gang_is_not_called_fewest_when_the_work_runs_out(monkeypatch):
    gang = [pod(f"a/g{index}", 8, gang="a/g") for index in range(2)]
    facts = half_full("klmnopqrstuvwxyz", *gang, budgets={"a/b": 9}, gangs={"a/g": 2})
    ((moves, starts, fewest),) = advice(facts)
    assert (len(moves), len(set(starts.values())), fewest) == (2, 2, True)
    monkeypatch.setattr(search, "_STEPS", 70)
    assert advice(facts) == [(moves, starts, False)]


def fits(facts, places):
    loads = dict.fromkeys(facts.nodes, 0)
    for name, host in places.items():
        loads[host] += facts.tasks[name].request[GPU]
    return max(loads.values()) <= 8


def fragmented(seed):
    draw = random.Random(seed)
    while True:
        sizes = [(draw.randint(1, 5), host) for host in "lmn" for _ in range(2)]
        free = [8 - sum(gpus for gpus, on in sizes if on == host) for host in "lmn"]
        if min(free) >= 0 and max(free) < (most := min(8, sum(free))):
            break
    tasks = [
        running(f"r{index}", gpus, host, owner="Job/j" if draw.random() < 0.9 else None)
        for index, (gpus, host) in enumerate(sizes)
    ]
    return cluster(*(node(host, 8) for host in "lmn"), *tasks, pod("a/big", most))


@pytest.mark.parametrize("seed", range(40))
def test_fewest_agrees_with_brute_force(seed):
    facts = fragmented(seed)
    assert reasons(plan(facts)) == {"a/big": "fragmentation"}
    homes = {name: task.node for name, task in facts.tasks.items() if task.node}
    choices = ["lmn" if task.owner or not task.node else task.node for task in facts.tasks.values()]
    layouts = (dict(zip(facts.tasks, hosts, strict=True)) for hosts in product(*choices))
    counts = [sum(each[n] != homes[n] for n in homes) for each in layouts if fits(facts, each)]
    ((moves, starts, fewest),) = advice(facts)
    assert (len(moves) if starts else None, fewest) == (min(counts, default=None), bool(counts))
    assert fits(facts, homes | {name: to for name, (_, to) in moves.items()} | starts)
