"""The nodes that a plan asks for start the pods that it says."""

import random

import pytest
from msgspec.structs import replace

from apportion.solver.autoscale import demand, expansion
from apportion.spec.model.constraints import CORDON, HostPort, Taint
from support.build import GPU, HOST, cluster, node, plan, pod, selector, spread, term


def asked(result):
    return {kind.like: (kind.count, kind.pods) for kind in result.demand.nodes}


def full(name="n", gpus=8, **fields):
    return node(name, gpus, **fields), pod(f"old/{name}", gpus, on=name)


def many(count, gpus, **fields):
    return [pod(f"a/p{index}", gpus, age=100 - index, **fields) for index in range(count)]


def test_nothing_is_asked_when_all_start():
    result = plan(cluster(node("n", 8), *many(2, 4)))
    assert (result.demand.nodes, result.demand.pods, result.demand.limited_by) == ((), 0, None)


def test_pods_share_new_nodes_of_one_kind():
    result = plan(cluster(*full("m", zone="x"), *full("n", zone="x"), *many(5, 4)))
    assert (asked(result), result.demand.pods) == ({"m": (3, 5)}, 5)
    assert result.demand.nodes[0].labels == {"zone": "x"}
    assert result.demand.nodes[0].allocatable[GPU] == 8


@pytest.mark.parametrize(
    "hopeless",
    [
        pod("a/p", 9),
        pod("a/p", 1, gates=("wait",)),
        pod("a/p", 1, gang="a/g"),
        pod("a/p", 1, rules=selector(zone="nowhere")),
        pod("a/p", 1, rules=selector(**{HOST: "n"})),
        pod("a/p", 1, quotas={"a/q": {GPU: 1}}),
    ],
)
def test_what_no_node_would_start_asks_for_none(hopeless):
    facts = cluster(*full(), hopeless, gangs={"a/g": 2}, quotas={"a/q": {GPU: 0}})
    assert asked(plan(facts)) == {}


def test_a_limit_counts_running_pods_and_new_ones_together():
    facts = cluster(node("n", 8), pod("a/old", 8, on="n"), *many(6, 4))
    assert asked(plan(facts, "tenants: {a: {limit: {GPU: 20}}}")) == {"n": (2, 3)}


def test_a_pool_at_its_limit_sends_pods_to_another_kind():
    facts = cluster(*full("m", model="x"), *full("n", model="y"), *many(3, 8))
    text = "pools: {x: {model: x}}\ntenants: {a: {limit: {GPU@x: 0}}}"
    assert asked(plan(facts, text)) == {"n": (3, 3)}


def test_a_gang_counts_whole_and_uses_the_room_that_there_is():
    result = plan(cluster(node("n", 8), *many(3, 8, gang="a/g"), gangs={"a/g": 3}))
    assert (asked(result), result.demand.pods) == ({"n": (2, 2)}, 3)


def test_new_nodes_carry_their_daemons():
    def facts(**rules):
        daemon = pod("sys/d", cpus=40, on="n", immovable=True, owner="DaemonSet/d", rules=rules)
        return cluster(*full(), daemon, *many(3, 1, cpus=20, rules=rules))

    assert asked(plan(facts())) == {"n": (3, 3)}
    assert asked(plan(facts(host_ports=(HostPort(80),)))) == {}


def test_a_cordon_is_not_copied_but_a_taint_is():
    assert asked(plan(cluster(node("n", 8, taints=[CORDON]), *many(1, 1)))) == {"n": (1, 1)}
    assert asked(plan(cluster(node("n", 8, taints=[Taint("own")]), *many(1, 1)))) == {}


def test_work_without_gpus_asks_for_nodes_without_them():
    busy = [pod(f"old/{name}", cpus=64, on=name) for name in "gh"]
    assert asked(plan(cluster(node("g", 8), node("h"), *busy, *many(1, 0)))) == {"h": (1, 1)}


def test_anti_affinity_and_spread_hold_on_new_nodes():
    nodes = *full("m", zone="x"), *full("n", zone="y")
    apart = many(3, 1, labels={"app": "w"}, rules={"anti_affinity": (term("w"),)})
    assert asked(plan(cluster(*nodes, *apart))) == {"m": (3, 3)}
    even = many(4, 1, labels={"app": "w"}, rules={"spread": (spread("w"),)})
    assert asked(plan(cluster(*nodes, *even))) == {"m": (1, 2), "n": (1, 2)}


FIRM = "classes: {firm: {priority: 0, preemptible: false}}\n"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (FIRM + "tenants: {b: {guarantee: {GPU: 8}}}", "quota"),
        (FIRM + "tenants: {b: {guarantee: {GPU: 8}, lending_limit: {GPU: 0}}}", "claimed"),
        ("classes: {firm: {priority: 0}, hot: {headroom: {GPU: 8}}}", "claimed"),
    ],
    ids=["cannot be taken back", "private", "headroom"],
)
def test_a_job_that_may_not_borrow_the_idle_room_asks_for_a_node(text, reason):
    waiting = many(2, 4, class_name="firm")
    result = plan(cluster(node("n", 8), *waiting), text)
    assert {each.reason for each in result.pending} == {reason}
    assert (asked(result), result.demand.pods) == ({"n": (1, 2)}, 2)
    assert len(plan(cluster(node("n", 8), node("new", 8), *waiting), text).placements) == 2


def test_a_job_kept_from_reserved_room_starts_once_there_is_a_node():
    waiting = pod("a/big", 8, age=7200), pod("a/late", 1)
    result = plan(cluster(node("n", 8), pod("a/small", 1, on="n"), *waiting))
    assert [each.reason for each in result.pending] == ["capacity", "claimed"]
    assert result.demand.pods == 2


def test_one_that_a_limit_would_stop_next_asks_for_none():
    text = FIRM + "tenants: {a: {limit: {GPU: 2}}, b: {guarantee: {GPU: 8}}}"
    result = plan(cluster(node("n", 8), pod("a/p", 4, class_name="firm")), text)
    assert (asked(result), result.demand.pods) == ({}, 0)


def test_each_bound_is_told(monkeypatch):
    facts = cluster(*full(), *many(5, 8))
    monkeypatch.setattr(demand, "MOST_NODES", 3)
    result = plan(facts)
    assert (asked(result), result.demand.limited_by) == ({"n": (3, 3)}, "nodes")
    monkeypatch.setattr(expansion, "MOST_TRIES", 2)
    result = plan(facts)
    assert (asked(result), result.demand.limited_by) == ({"n": (2, 2)}, "work")


@pytest.mark.parametrize("seed", range(20))
def test_adding_the_nodes_starts_that_many_pods(seed):
    draw = random.Random(seed)
    waiting = [
        pod(
            f"{draw.choice('ab')}/p{index}",
            draw.choice([1, 2, 4, 8, 16]),
            age=index,
            rules=draw.choice([{}, selector(zone="x"), selector(zone="y")]),
        )
        for index in range(6)
    ]
    gang = [pod(f"c/g{index}", 4, gang="c/g") for index in range(3 * (seed % 2))]
    facts = cluster(*full("m", 4, zone="x"), *full(zone="y"), *waiting, *gang, gangs={"c/g": 3})
    text = "tenants: {a: {limit: {GPU: 6}}}" if seed % 3 else ""
    wanted = plan(facts, text).demand
    added = {
        name: replace(facts.nodes[kind.like], name=name, labels={**kind.labels, HOST: name})
        for kind in wanted.nodes
        for name in (f"new-{kind.like}{index}" for index in range(kind.count))
    }
    again = plan(replace(facts, nodes={**facts.nodes, **added}), text)
    assert len(again.placements) == wanted.pods > 0
    assert again.demand.nodes == ()
