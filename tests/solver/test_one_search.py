"""`simulate` and `kube` differ only in the budget, and nothing carries over but speed."""

import random
from pathlib import Path

import pytest
from msgspec.structs import replace

from apportion.core.cycle import run_cycle
from apportion.core.state.state import State
from apportion.service.loop import DEFAULT_TIME_LIMIT
from apportion.sim.schedulers.choice import scheduler
from apportion.solver.search import propose, propose_quickly
from apportion.spec.model.cluster import Node
from support.build import GPU, cluster, node, pod, selector, state


def amounts(text):
    cpu, memory, gpus = map(int, text.split("/"))
    return {key: n for key, n in {"cpu": cpu, "memory": memory << 20, GPU: gpus}.items() if n}


def full_cluster_and_gang(name):
    lines = (Path(__file__).with_name("gangs") / name).read_text().splitlines()
    members, *hosts = (line.split() for line in lines if not line.startswith("#"))
    objects = [
        replace(pod(f"a/m{n:02}", priority=9, gang="g"), request=amounts(text))
        for n, text in enumerate(members)
    ]
    for n, (size, *running) in enumerate(hosts):
        objects.append(Node(f"n{n:03}", amounts(size)))
        objects += [
            replace(pod(f"x/r{n}-{i}", on=f"n{n:03}"), request=amounts(text))
            for i, text in enumerate(running)
        ]
    return state(cluster(*objects, gangs={"g": len(members)}))


@pytest.mark.parametrize("name", ["50-nodes.txt", "150-nodes.txt"])
@pytest.mark.parametrize("time_limit", [None, DEFAULT_TIME_LIMIT])
def test_the_simulator_starts_a_gang_of_50_as_the_scheduler_does(name, time_limit):
    """With the largest members placed first, each on its cheapest node, the last find no room."""
    outcome = run_cycle(full_cluster_and_gang(name), scheduler("apportion", time_limit).proposer)
    assert (len(outcome.placed), outcome.refusal) == (50, None)


def test_a_small_budget_moves_an_earlier_job_for_a_gang():
    nodes = node("n1", 2, kind="x"), node("n2", 4)
    members = [pod(f"a/m{n}", 1, gang="g", rules=selector(kind="x")) for n in range(2)]
    facts = state(cluster(*nodes, pod("a/early", 1, age=9), *members, gangs={"g": 2}))
    assert len(propose(facts, 0).starts) == 1
    assert [set(start.nodes.values()) for start in propose_quickly(facts).starts] == [
        {"n2"},
        {"n1"},
    ]


def test_what_earlier_cycles_left_in_the_caches_changes_no_proposal():
    dice = random.Random(0)
    nodes = [node(f"n{n}", 4) for n in range(3)]

    def any_pod(name, **fields):
        priority, age = dice.randrange(3), dice.randrange(99)
        return pod(
            f"{dice.choice('abc')}/{name}", dice.randrange(3), priority=priority, age=age, **fields
        )

    last = state(cluster(*nodes), "tenants: {a: {guarantee: {GPU: 4}}, b: {guarantee: {GPU: 2}}}")
    evictions = 0
    for _ in range(40):
        running = [any_pod(f"r{n}", on=f"n{n % 3}") for n in range(6)]
        facts = cluster(*nodes, *running, *(any_pod(f"w{n}") for n in range(8)))
        warm, cold = (State(facts, last.policy, last.now, earlier) for earlier in (last, None))
        assert warm.nodes is last.nodes
        proposal = propose_quickly(warm)
        assert proposal == propose_quickly(cold)
        evictions, last = evictions + any(start.victims for start in proposal.starts), warm
    assert evictions > 10
