import pytest

from apportion.core.state.draft import Draft
from apportion.core.state.nodes import members
from apportion.spec.model.constraints import (
    CORDON,
    NODE_NAME,
    HostPort,
    NodeFilter,
    Requirement,
    Taint,
    Toleration,
)
from support.build import cluster, node, pod, selector, spread, state, term

NODES = [
    node("a1", zone="a", size="8"),
    node("a2", zone="a", size="16"),
    node("b1", zone="b", size="big"),
    node("bare"),
]


def open_nodes(rules, *others, nodes=NODES, **fields):
    built = state(cluster(*nodes, *others, pod("x/p", rules=rules, **fields)))
    found = members(Draft(built).open_to(built.works["x/p"]))
    return " ".join(built.nodes.all[index].name for index in found)


def web(name, on, **fields):
    return pod(f"x/{name}", on=on, labels={"app": "web"}, **fields)


@pytest.mark.parametrize(
    ("requirement", "expected"),
    [
        (Requirement("zone", "In", ("a", "c")), "a1 a2"),
        (Requirement("zone", "NotIn", ("a",)), "b1 bare"),
        (Requirement("zone", "Exists"), "a1 a2 b1"),
        (Requirement("zone", "DoesNotExist"), "bare"),
        (Requirement("size", "Gt", ("8",)), "a2"),
        (Requirement("size", "Lt", ("9",)), "a1"),
        (Requirement(NODE_NAME, "NotIn", ("a1",)), "a2 b1 bare"),
    ],
)
def test_node_requirements(requirement, expected):
    assert (
        open_nodes({"node_filters": (NodeFilter("node affinity", ((requirement,),)),)}) == expected
    )


@pytest.mark.parametrize(
    ("toleration", "expected"),
    [
        (Toleration("other"), "soft"),
        (Toleration("gpu", "x"), "hard soft"),
        (Toleration("gpu", "y"), "soft"),
        (Toleration("gpu", None, "NoExecute"), "soft"),
        (Toleration(), "closed hard soft"),
    ],
)
def test_taints(toleration, expected):
    nodes = [
        node("hard", taints=[Taint("gpu", "x")]),
        node("soft", taints=[Taint("gpu", "x", "PreferNoSchedule")]),
        node("closed", taints=[CORDON]),
    ]
    assert open_nodes({"tolerations": (toleration,)}, nodes=nodes) == expected


@pytest.mark.parametrize(
    ("held", "wanted", "clash"),
    [
        (HostPort(80), HostPort(80, address="127.0.0.2"), True),
        (HostPort(80, address="127.0.0.2"), HostPort(80), True),
        (HostPort(80, address="127.0.0.2"), HostPort(80, address="127.0.0.2"), True),
        (HostPort(80, address="127.0.0.2"), HostPort(80, address="127.0.0.3"), False),
        (HostPort(80), HostPort(80, "UDP"), False),
    ],
)
def test_host_ports(held, wanted, clash):
    holder = pod("y/r", on="a1", rules={"host_ports": (held,)})
    assert ("a1" not in open_nodes({"host_ports": (wanted,)}, holder)) is clash


def test_affinity_needs_a_neighbour_in_the_domain():
    assert open_nodes({"affinity": (term("web", "zone"),)}, web("r", "a1")) == "a1 a2"
    assert open_nodes({"affinity": (term("web", "zone"),)}) == ""


def test_the_first_of_its_kind_needs_only_the_key():
    assert open_nodes({"affinity": (term("web", "zone"),)}, labels={"app": "web"}) == "a1 a2 b1"


def test_one_neighbour_must_match_every_affinity_term():
    others = [web("r", "a1"), pod("x/db", on="a1", labels={"app": "db"})]
    assert open_nodes({"affinity": (term("web"), term("db"))}, *others) == ""


def test_anti_affinity_binds_both_ways_and_passes_keyless_nodes():
    shun = {"anti_affinity": (term("web", "zone"),)}
    assert open_nodes(shun, web("r", "a1")) == "b1 bare"
    assert open_nodes({}, pod("x/r", on="b1", rules=shun), labels={"app": "web"}) == "a1 a2 bare"


@pytest.mark.parametrize(
    ("rules", "running", "expected"),
    [
        ({"spread": (spread("web"),)}, "a1", "b1"),
        ({"spread": (spread("web"),)}, "a1 b1", "a1 a2 b1"),
        ({"spread": (spread("web", max_skew=2),)}, "a1", "a1 a2 b1"),
        ({"spread": (spread("web", min_domains=3),)}, "a1 b1", ""),
        ({"spread": (spread("web"),)} | selector(zone="a"), "a1", "a1 a2"),
        ({"spread": (spread("web", honours_filters=False),)} | selector(zone="a"), "a1", ""),
    ],
)
def test_spread(rules, running, expected):
    others = [web(name, name) for name in running.split()]
    assert open_nodes(rules, *others, labels={"app": "web"}) == expected


def test_spread_does_not_count_terminating_tasks():
    found = open_nodes(
        {"spread": (spread("web"),)}, web("r", "a1", terminating=True), labels={"app": "web"}
    )
    assert found == "a1 a2 b1"
