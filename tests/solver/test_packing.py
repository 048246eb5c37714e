"""Each case is solved whole, and by neighbourhoods: padding with unusable work makes it large."""

from collections import Counter

import pytest
from msgspec.structs import replace

from apportion.spec.model.cluster import Node
from apportion.spec.model.constraints import HostPort, Taint
from support.build import cluster, having, node, placed, plan, pod, selector, spread, term, victims


@pytest.fixture(params=["small", "large"])
def solve(request):
    padding = [pod(f"pad/p{n}", cpus=999) for n in range(401 * (request.param == "large"))]
    return lambda *objects, text="", **fields: plan(cluster(*objects, *padding, **fields), text)


def test_small_work_leaves_whole_nodes_free(solve):
    result = solve(
        node("n1", 8), node("n2", 8), pod("x/r", 2, on="n2"), pod("a/p", 1), pod("a/q", 2)
    )
    assert set(placed(result).values()) == {"n2"}


def test_the_smallest_idle_node_is_opened(solve):
    assert placed(solve(node("n1", 8), node("n2", 2), pod("a/p", 1))) == {"a/p": "n2"}


def test_cpu_work_keeps_off_gpu_nodes_while_it_can(solve):
    pods = [pod("a/p", cpus=4, age=1), pod("a/q", cpus=4)]
    result = solve(node("gpu", 8), node("plain", cpus=4), pod("x/r", 1, on="gpu"), *pods)
    assert sorted(placed(result).values()) == ["gpu", "plain"]
    assert placed(solve(node("gpu", 8), node("plain"), pod("x/r", 1, on="gpu"), pods[0])) == {
        "a/p": "plain"
    }


def test_a_job_goes_to_the_pool_where_it_is_guaranteed(solve):
    text = "pools: {fast: {kind: fast}}\ntenants: {a: {guarantee: {GPU@fast: 1}}}"
    assert placed(solve(node("n1", 1), node("n2", 8, kind="fast"), pod("a/p", 1), text=text)) == {
        "a/p": "n2"
    }


def test_starting_now_beats_waiting(solve):
    result = solve(
        node("n1", 1), node("n2", 8), pod("x/t", 1, on="n1", terminating=True), pod("a/p", 1)
    )
    assert placed(result) == {"a/p": "n2"}


@pytest.mark.parametrize(
    ("rules", "free_now"),
    [
        ({"host_ports": (HostPort(80),)}, {"n2", "n3"}),
        ({"anti_affinity": (term("web", "kubernetes.io/hostname"),)}, {"n2", "n3"}),
        ({"anti_affinity": (term("web", "zone"),)}, {"n3"}),
    ],
)
def test_starting_now_beats_waiting_for_a_port_or_an_anti_affinity(solve, rules, free_now):
    alike = {"labels": {"app": "web"}, "rules": rules}
    nodes = node("n1", 2, zone="a"), node("n2", 4, zone="a"), node("n3", 8, zone="b")
    result = solve(
        *nodes, pod("a/old", 1, on="n1", terminating=True, **alike), pod("a/p", 1, **alike)
    )
    (placement,) = result.placements
    assert placement.node in free_now
    assert not placement.after


def test_it_waits_for_a_port_if_no_other_node_has_room(solve):
    port = {"rules": {"host_ports": (HostPort(80),)}}
    old = pod("a/old", 1, on="n1", terminating=True, **port)
    (placement,) = solve(node("n1", 2), node("n2"), old, pod("a/p", 1, **port)).placements
    assert (placement.node, list(placement.after)) == ("n1", ["a/old"])


def test_starting_now_beats_waiting_for_the_port_of_another_jobs_victim(solve):
    port = {"host_ports": (HostPort(80),)}
    nodes = node("n1", 4, cpus=8), node("n2", 2, cpus=900)
    victim, urgent = pod("x/v", 1, on="n1", rules=port), pod("a/u", 4, priority=9)
    result = solve(*nodes, victim, urgent, pod("a/p", cpus=1, rules=port))
    assert placed(result) == {"a/u": "n1", "a/p": "n2"}


@pytest.mark.parametrize(
    "rules",
    [
        {"preferred_nodes": ((10, having(zone="b")),)},
        {"preferred_neighbours": ((10, term("two")),)},
        {"preferred_neighbours": ((-10, term("one")),)},
        {"preferred_spread": (spread("one"),)},
    ],
)
def test_preferences_outweigh_a_tight_fit(solve, rules):
    running = [
        pod("x/a", cpus=9, on="n1", labels={"app": "one"}),
        pod("x/b", on="n2", labels={"app": "two"}),
    ]
    result = solve(node("n1", zone="a"), node("n2", zone="b"), *running, pod("x/p", rules=rules))
    assert placed(result) == {"x/p": "n2"}


def test_a_soft_taint_is_avoided(solve):
    shunned = node("n1", taints=[Taint("spot", effect="PreferNoSchedule")])
    assert placed(solve(shunned, node("n2"), pod("a/p"))) == {"a/p": "n2"}


@pytest.mark.parametrize("kind", ["spread", "preferred_spread"])
def test_new_replicas_spread_among_themselves(solve, kind):
    nodes = [node(f"n{n}", zone=f"z{n}") for n in range(3)]
    running = [pod(f"x/r{n}", on=f"n{n}") for n in range(3)]
    replicas = [pod(f"a/p{n}", labels={"app": "w"}, rules={kind: (spread("w"),)}) for n in range(6)]
    assert set(Counter(placed(solve(*nodes, *running, *replicas)).values()).values()) == {2}


def test_a_job_is_tried_again_once_its_neighbour_has_a_place(solve):
    needy = pod("a/needy", age=9, rules={"affinity": (term("db"),)})
    result = solve(node("n1"), node("n2"), needy, pod("a/db", labels={"app": "db"}))
    assert placed(result)["a/needy"] == placed(result)["a/db"]


def test_an_earlier_job_moves_for_a_later_one(solve):
    nodes = [node("n1", 1, kind="x"), node("n2", 2)]
    result = solve(*nodes, pod("a/any", 1, age=9), pod("a/picky", 1, rules=selector(kind="x")))
    assert placed(result) == {"a/any": "n2", "a/picky": "n1"}


def test_an_earlier_job_evicts_elsewhere_for_a_later_one(solve):
    running = [pod("x/young", 1, on="n1"), pod("x/old", 1, on="n2", age=99)]
    urgent = [
        pod("a/any", 1, priority=9, age=9),
        pod("a/picky", 1, priority=9, rules=selector(kind="x")),
    ]
    result = solve(node("n1", 1, kind="x"), node("n2", 1), *running, *urgent)
    assert placed(result) == {"a/any": "n2", "a/picky": "n1"}


def test_a_victim_may_go_for_an_anti_affinity(solve):
    urgent = pod(
        "a/p", priority=9, rules={"anti_affinity": (term("noisy", "zone"),)} | selector(kind="x")
    )
    rival = pod("x/r", on="n2", labels={"app": "noisy"})
    assert victims(solve(node("n1", zone="a", kind="x"), node("n2", zone="a"), rival, urgent)) == {
        "x/r"
    }


@pytest.mark.parametrize(("cost", "expected"), [("tasks", {"x/old"}), ("work", {"x/a", "x/b"})])
def test_the_victim_cost_decides(solve, cost, expected):
    running = [
        pod("x/old", 2, on="n1", age=999),
        pod("x/a", 1, on="n2", age=5),
        pod("x/b", 1, on="n2", age=5),
    ]
    result = solve(
        node("n1", 2),
        node("n2", 2),
        *running,
        pod("a/p", 2, priority=9),
        text=f"victim_cost: {cost}",
    )
    assert victims(result) == expected
    assert result.solver.victims_lower_bound == 1


def test_many_low_victims_go_before_one_higher(solve):
    running = [
        pod("x/mid", 3, on="n1", priority=5),
        *(pod(f"x/l{n}", 1, on="n2") for n in range(3)),
    ]
    result = solve(node("n1", 3), node("n2", 3), *running, pod("a/p", 3, priority=9))
    assert victims(result) == {"x/l0", "x/l1", "x/l2"}
    assert (result.solver.status, result.solver.victims_lower_bound) == ("optimal", 3)


def test_amounts_beyond_64_bits_are_never_wrapped(solve):
    huge = 10**30
    pods = [replace(pod(f"a/p{n}"), request={"memory": huge // 2 + n, "pods": 1}) for n in (1, 2)]
    result = solve(Node("n1", {"memory": huge}), *pods)
    assert placed(result) == {"a/p1": "n1"}


@pytest.mark.parametrize("shared", ["n1 n4", "n2 n3", "n3 n5"])
def test_a_gang_keeps_its_preferred_topology_when_jobs_are_rearranged(shared):
    racks = [node(f"n{n}", 4, rack="x" if f"n{n}" in shared else f"r{n}") for n in range(1, 7)]
    gang = [pod(f"a/g{n}", 4, age=9, gang="a/g", class_name="near") for n in range(2)]
    easy, picky = pod("a/easy", 2, age=5), pod("a/picky", 2, rules=selector(kind="rare"))
    facts = cluster(*racks, node("rare", 2, kind="rare"), *gang, easy, picky, gangs={"a/g": 2})
    nodes = placed(plan(facts, "classes: {near: {priority: 0, preferred_topology: rack}}"))
    assert nodes["a/picky"] == "rare"
    assert sorted((nodes["a/g0"], nodes["a/g1"])) == shared.split()
