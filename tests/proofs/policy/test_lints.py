import pytest

from apportion import api
from apportion.proofs.policy.lints import warnings
from apportion.spec.model.cluster import Node, PriorityClass
from support.build import GPU, cluster, node, pod, policy
from support.paths import ROOT

EXAMPLES = ROOT / "examples"
NODES = (node("a", 8, model="a100", rack="1"), node("b", 8, model="h100"), node("c", rack="2"))
CLUSTER = cluster(*NODES, classes={"batch": PriorityClass(10)})
POOL = "pools: {p: {model: a100}}\n"


def said(text, facts=CLUSTER):
    return [each.replace(GPU, "GPU") for each in warnings(facts, policy(text))]


# fmt: off
MISTAKES = [
    ("pools: {p: {model: A100}}",
     "pools.p: it matches no node, as none has model=A100. Did you mean a100?"),
    ("pools: {p: {modle: a100}}\ntenants: {t: {limit: {GPU@p: 99}}}",
     "pools.p: it matches no node, as none has the label modle. Did you mean model?"),
    ("pools: {p: {model: a100, rack: '2'}}",
     "pools.p: it matches no node, as none has all of its labels."),
    ("tenants: {t: {limit: {nvidia.com/gpus: 0}}}",
     "tenants.t.limit: no node has GPUs. Did you mean GPU?"),
    ("tenants: {t: {guarantee: {x.io/fpga: 1}}}", "tenants.t.guarantee: no node has x.io/fpga."),
    ("pools: {p: {rack: '2'}}\ntenants: {t: {limit: {GPU@p: 1}}}",
     "tenants.t.limit: no node of the pool p has GPU."),
    ("tenants: {t: {limit: {GPU: 17}}}",
     "tenants.t.limit: 17 GPU can never bind, as the cluster has 16."),
    (POOL + "tenants: {t: {limit: {GPU@p: 9}}}",
     "tenants.t.limit: 9 GPU@p can never bind, as the cluster has 8."),
    (POOL + "tenants: {o: {limit: {GPU: 4}}, m: {parent: o}, t: {parent: m, limit: {GPU@p: 5}}}",
     "tenants.t.limit: 5 GPU@p can never bind, as o is limited to 4 GPU."),
    ("tenants: {t: {guarantee: {GPU: 8}, borrowing_limit: {GPU: 9}}}",
     "tenants.t.borrowing_limit: 9 GPU above a guarantee of 8 can never bind, as the cluster has"
     " 16."),
    ("tenants: {t: {guarantee: {GPU: 2}, borrowing_limit: {GPU: 1}, limit: {GPU: 4}}}",
     "tenants.t.limit: 4 GPU can never bind, as t is limited to 3 GPU."),
    ("tenants: {t: {limit: {cpu: 2}, class_limits: {batch: {cpu: 2.5}}}}",
     "tenants.t.class_limits.batch: 2.5 cpu can never bind, as t is limited to 2 cpu."),
    ("tenants: {t: {guarantee: {GPU: 2}, lending_limit: {GPU: 3}}}",
     "tenants.t.lending_limit: 3 GPU can never bind, as its guarantee is 2."),
    ("tenants: {t: {guarantee: {GPU: 5}, limit: {GPU: 4}}}",
     "tenants.t.guarantee: 5 GPU can never be had, as t is limited to 4 GPU."),
    (POOL + "tenants: {o: {limit: {GPU: 4}}, t: {parent: o, guarantee: {GPU@p: 5}}}",
     "tenants.t.guarantee: 5 GPU@p can never be had, as o is limited to 4 GPU."),
    ("tenants: {o: {limit: {GPU: 4}}, s: &s {parent: o, guarantee: {GPU: 3}}, t: *s}",
     "tenants.o.guarantee: 6 GPU, the sum of its children's, can never be had, as o is limited to"
     " 4 GPU."),
    ("classes: {batch: {headroom: {GPU: 17}}}",
     "classes.batch.headroom: 17 GPU leaves other classes nothing, as the cluster has 16."),
    ("tenants: {t: {classes: [bacth]}}",
     "tenants.t.classes: neither the policy nor the cluster has a class bacth. Did you mean"
     " batch?"),
    ("expect: [{class: gold, never_evicted: true}]",
     "expect[0].class: neither the policy nor the cluster has a class gold."),
    ("tenants: {o: {classes: []}, t: {parent: o, classes: [batch]}}",
     "tenants.t.classes: it can run no batch work, as the `classes` of o lack it."),
    ("classes: {gold: {priority: 1}}\ntenants: {o: {}, t: {parent: o, classes: [batch]}}",
     "classes.gold: no tenant's `classes` allow it, so only a namespace that the policy does not"
     " list can use it."),
    ("classes: {bach: {grace: 5}}",
     "classes.bach: it has no `priority`, and the cluster has no such PriorityClass. Did you mean"
     " batch?"),
    ("classes: {top: {priority: 2000000000}}",
     "classes.top.priority: from 2,000,000,000 up, pods are system-critical. Those that no"
     " tenant owns can escape eviction and `max_runtime`."),
    ("aging: 1m\nclasses: {batch: {yields: true, preemptible: false}}",
     "classes.batch.yields: it is not preemptible, so it never yields."),
    ("aging: never\nclasses: {batch: {yields: true}}",
     "classes.batch.yields: with `aging: never` there is no promise to yield to."),
    (POOL + "bounded_pool: p",
     "bounded_pool: the policy sets no time for `aging`, so no wait is bounded."),
    ("aging: 1m\npools: {p: {}}\nbounded_pool: p\nclasses: {batch: {}}",
     "classes.batch: it neither ends nor yields, and the `bounded_pool` is every node, so only its"
     " pods that set a deadline can run."),
    ("classes: {batch: {min_runtime: 2h, max_runtime: 1h}}",
     "classes.batch.min_runtime: it is above the `max_runtime` of 1h."),
    ("classes: {batch: {retry_delay: 1h}}",
     "classes.batch.retry_delay: it is above the `max_retry_delay` of 10m, which cuts it short."),
    ("classes: {batch: {required_topology: racks}}",
     "classes.batch.required_topology: no node has the label racks. Did you mean rack?"),
]
# fmt: on


@pytest.mark.parametrize(("text", "warning"), MISTAKES)
def test_each_mistake_is_told_once(text, warning):
    assert [each for each in said(text) if "no effect under" not in each] == [warning]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "classes: {batch: {yields: true}}",
        "tenants: {t: {guarantee: {GPU: 16}, limit: {GPU: 16}, lending_limit: {GPU: 16}}}",
        "tenants: {o: {limit: {GPU: 4}}, s: &s {parent: o, limit: {GPU: 4}}, t: *s}",
        POOL + "tenants: {t: {guarantee: {GPU: 9}, limit: {GPU@p: 1, GPU: 12}}}",
        "tenants: {t: {limit: {x.io/fpga: 0, pods: 0}}}",
        "classes: {batch: {}}\ntenants: {s: {classes: []}, t: {}}",
        "classes: {system-node-critical: {priority: 2000001000}}\ntenants: {t: {classes: []}}",
    ],
)
def test_what_may_well_be_meant_is_left_alone(text):
    assert said(text) == []


def test_a_class_that_an_unlisted_namespace_runs_is_in_use():
    facts = cluster(*NODES, pod("ops/agent", on="a", class_name="ops"))
    assert said("classes: {ops: {priority: 1}}\ntenants: {t: {classes: []}}", facts) == []


def test_a_node_without_a_slot_limit_lets_any_limit_on_pods_bind():
    text = "tenants: {t: {limit: {pods: 331}}}"
    assert said(text) == ["tenants.t.limit: 331 pods can never bind, as the cluster has 330."]
    assert said(text, cluster(*NODES, Node("d", {"cpu": 1000}))) == []


@pytest.mark.parametrize(
    "path",
    [p for p in sorted(EXAMPLES.glob("*/*.yaml")) if "\nversion: 1\n" in f"\n{p.read_text()}"],
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_the_examples_raise_no_alarm(path):
    facts = api.load_cluster([path.with_name("cluster.yaml")])
    assert warnings(facts, api.load_policy(path)) == []
