import pytest

from apportion import api
from apportion.adapters.workloads import parse_workload
from apportion.sim.sizing.node_group import group_of
from apportion.spec.model.constraints import CORDON, ZONE, Taint
from support.build import GPU, cluster, node, pod, policy, selector

THREE = cluster(*(node(f"n{at}", 8) for at in range(3)))


def owed(gpus, more=""):
    return policy(f"tenants: {{lab: {{guarantee: {{GPU: {gpus}}}}}}}\n{more}")


def daemon(name, on, cpus, **fields):
    owner = f"DaemonSet/{name}"
    return pod(f"kube-system/{name}-{on}", cpus=cpus, on=on, immovable=True, owner=owner, **fields)


def jobs(*rows):
    return parse_workload("\n".join([f"name,tenant,submit,duration,tasks,{GPU}", *rows]))


@pytest.mark.parametrize(
    ("gpus", "survive", "nodes"), [(8, None, 1), (24, None, 3), (41, None, 6), (24, "node", 4)]
)
def test_guarantees_need_their_sum(gpus, survive, nodes):
    sizing = api.size(THREE, owed(gpus), survive=survive)
    assert (sizing.answer, sizing.nodes, sizing.fewest, sizing.today) == ("found", nodes, True, 3)
    if nodes > 1:
        first = sizing.failures[0]
        assert sizing.failures_at == nodes - 1
        assert (first.name, first.verdict) == ("guarantees-fit:cluster", "refuted")


def test_the_answer_agrees_with_verify():
    terms = policy("""
tenants: {a: {guarantee: {GPU: 12}}, b: {guarantee: {GPU: 20}}}
expect: [{tenant: a, always_gets: {GPU: 12}}, {tenant: b, at_most: {GPU: 40}}]""")
    big = cluster(*(node(f"n{at}", 8) for at in range(9)))
    group = group_of(big, terms, None, None)
    proved = [
        n for n in range(1, 8) if api.verify(group.cluster_with(n), terms).verdict == "proved"
    ]
    assert proved == [4, 5]
    assert api.size(big, terms).nodes == 4


def test_zones_are_evened_out():
    zoned = cluster(*(node(f"n{at}", 8, **{ZONE: zone}) for at, zone in enumerate("aaab")))
    assert api.size(zoned, owed(24), survive="zone").nodes == 6
    assert api.size(zoned, owed(8), survive="zone").nodes == 2


def test_only_the_chosen_kind_is_counted():
    mixed = cluster(
        node("big", 8, pool="x"), node("small", 2), node("closed", 2, taints=[CORDON]), node("cpu")
    )
    terms = owed(14, "pools: {x: {pool: x}}")
    assert api.size(mixed, terms, like="small").nodes == 3
    assert (
        api.size(mixed, terms, pool="x").nodes == api.size(mixed, terms, like="pool=x").nodes == 2
    )
    assert api.size(mixed, terms, like=cluster(node("small", 1))).nodes == 4
    assert api.size(mixed, owed(8), like="small").nodes == 0
    assert api.size(mixed, terms, like="cpu").answer == "none"
    with pytest.raises(api.InputError, match="of 3 kinds"):
        api.size(mixed, terms)


def test_a_copy_carries_its_daemons():
    terms = policy("tenants: {lab: {guarantee: {cpu: 256}}}")
    bare, busy = cluster(node("n")), cluster(node("n"), daemon("logs", "n", 1))
    assert [api.size(each, terms).nodes for each in (bare, busy)] == [4, 5]


def test_a_new_node_runs_the_daemons_that_would_select_it():
    today = cluster(
        node("n", disk="ssd"),
        daemon("logs", "n", 1),
        daemon("trim", "n", 2, rules=selector(disk="ssd")),
    )
    new = [node("m"), node("m", disk="ssd"), node("m", taints=[Taint("own")])]
    rooms = [group_of(today, policy(), cluster(each), None).room["cpu"] for each in new]
    assert rooms == [63_000, 61_000, 64_000]


@pytest.mark.parametrize(
    ("terms", "name"),
    [
        (
            owed(
                8, "classes: {c: {priority: 5}}\nexpect: [{name: e, class: c, never_evicted: true}]"
            ),
            "expect:e",
        ),
        (policy("tenants: {lab: {guarantee: {GPU: 8}, limit: {GPU: 4}}}"), "guarantees-fit:lab"),
        (
            policy("tenants: {lab: {guarantee: {GPU: 8}, reclaims: never}}"),
            "guarantee-reclaimable:lab",
        ),
    ],
)
def test_it_names_what_no_node_can_mend(terms, name):
    sizing = api.size(THREE, terms)
    assert (sizing.answer, sizing.nodes) == ("none", None)
    assert (sizing.failures[0].name, sizing.failures[0].verdict) == (name, "refuted")
    assert len(sizing.trials) <= 2


def test_what_is_accepted_need_not_be_proved():
    terms = policy("tenants: {lab: {guarantee: {GPU: 16}, reclaims: never}}")
    assert api.size(THREE, terms, accept=["guarantee-reclaimable:lab"]).nodes == 2


def test_the_most_and_the_time_limit_end_the_search():
    capped, late = api.size(THREE, owed(80), most=5), api.size(THREE, owed(80), time_limit=0)
    assert (capped.answer, capped.failures_at) == ("none", 5)
    assert "up to the most allowed" in capped.message
    assert (late.answer, late.nodes, late.trials) == ("unknown", None, ())


def test_a_workload_needs_the_nodes_that_meet_its_objective():
    ten = jobs(*(f"j{at},lab,0,1h,1,8" for at in range(10)))
    sizing = api.size(THREE, workload=ten, objectives=["wait.longest<=90m"])
    assert (sizing.answer, sizing.nodes, sizing.failures_at) == ("found", 5, 4)
    assert [each.verdict for each in sizing.failures] == ["missed"]


def test_an_objective_that_a_limit_defeats_ends_the_search_at_once():
    ten = jobs(*(f"j{at},lab,0,1h,1,8" for at in range(10)))
    terms = policy("tenants: {lab: {limit: {GPU: 32}}}")
    sizing = api.size(THREE, terms, workload=ten, objectives=["wait.longest<=90m"])
    assert (sizing.answer, len(sizing.trials)) == ("none", 2)


def test_too_many_nodes_can_miss_an_objective():
    four = jobs(*(f"j{at},lab,0,1h,1,8" for at in range(4)))
    sizing = api.size(THREE, workload=four, objectives=["wait.longest<=90m", "utilisation>=90%"])
    assert sizing.nodes == 2


def test_no_objective_is_met_by_leaving_a_job_out():
    workload = jobs("small,lab,0,1m,1,1", "wide,lab,0,10m,4,8", "unfit,lab,0,1m,1,16")
    sizing = api.size(THREE, workload=workload, objectives=["completion.longest<=1h"])
    assert sizing.nodes == 4
    assert [each.message for each in sizing.failures] == ["wide would start only with more nodes"]
    assert sizing.notes == ("1 job never started: unfit.",)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"policy": policy()}, "no guarantee and no expectation"),
        ({"policy": None}, "nothing to size for"),
        ({"like": "n9"}, "no node is named"),
        ({"like": "a=b"}, "no node has the label"),
        ({"pool": "x"}, "no pool"),
        ({"like": "n0", "pool": "x"}, "given twice"),
        ({"like": cluster()}, "no node to copy"),
        ({"most": 0}, "not a number of nodes"),
        ({"objectives": ["wait.p95<=1m"]}, "needs a workload"),
        ({"workload": jobs("j,lab,0,1m,1,1")}, "needs an objective"),
        ({"workload": jobs("j,lab,0,1m,1,1"), "objectives": ["tenant=x:failed<1"]}, "no job has"),
    ],
)
def test_bad_input_is_named(options, cause):
    with pytest.raises(api.InputError, match=cause):
        api.size(THREE, **{"policy": owed(8), **options})
