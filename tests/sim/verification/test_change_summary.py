"""What a change does, in words."""

import pytest
from msgspec.structs import replace

from apportion.adapters.policy.keys import CLASS_KEYS, POLICY_KEYS, TENANT_KEYS
from apportion.sim.verification.changes.describe import describe
from apportion.spec.model.cluster import PriorityClass
from apportion.spec.model.constraints import CORDON
from support.build import cluster, node, policy

NODES = [node(f"n{n}", 8, tier="fast" if n < 4 else "slow") for n in range(16)]
CLUSTER = cluster(*NODES, classes={"listed": PriorityClass(50)})


def said(old, new, new_cluster=None):
    return [each.message for each in describe(CLUSTER, policy(old), policy(new), new_cluster)]


# For each key, a value that is not its default, and words of its sentence.
OF_A_POLICY = {
    "aging": ("1h", "binding promise after waiting 1h (`aging` was not set)"),
    "drain_timeout": ("1d1h1s", "after 1d1h1s without progress, up from 12h"),
    "max_deadline": ("1d", "known end up to 1d, down from 14d"),
    "reclaim_delay": ("1m", "delay a reclaim by 1m, down from 10m"),
    "evict_for_share": ("true", "within its fair share may evict"),
    "tick": ("5s", "at least every 5s, down from 10s"),
    "priority_scope": ("tenant", "only within a tenant (was `global`)"),
    "victim_cost": ("work", "lose the least work"),
    "own_victim_weight": ("3", "costs 3 of"),
    "half_life": ("7d", "fades by half in 7d"),
    "borrow_for": ("2h", "a loan expires after 2h"),
    "restart_rate": ("5/m", "up to 5 per 1m"),
    "jitter_seed": ("7", "the seed 7"),
    "refuse_unfit": ("true", "is refused"),
    "versioned": ("true", "keep the classes"),
    "bounded_pool": ("p", "the pool p is kept"),
    "maintenance": (
        "[{start: 2030-01-05 08:00 +01:00, duration: 4h, pool: p}]",
        "of the pool p from 2030-01-05T07:00:00Z until 2030-01-05T11:00:00Z, with a lead time of "
        "1d, is now booked",
    ),
    "assume_tolerated": ("[k]", "now taken to tolerate the taint k"),
    "expect": ("[{class: c, never_evicted: true}]", "now expects that c is never evicted"),
    "accept": ("['a:b']", "now accepts a:b"),
}
OF_A_CLASS = {
    "priority": ("9", "has the priority 9"),
    "preempts": ("false", "may not evict lower"),
    "preemptible": ("false", "cannot be evicted"),
    "opt_out": ("true", "opt out of eviction anywhere"),
    "min_runtime": ("5m", "runs for 5m before"),
    "max_runtime": ("8h", "runs for at most 8h"),
    "grace": ("9s", "at most 9s to stop"),
    "yields": ("true", "yields to promises"),
    "term": ("1h", "terms of 1h, up from 10m"),
    "claims": ("false", "gets no room held"),
    "headroom": ("{GPU: 1}", "c has 1 GPU kept free"),
    "checkpoint": ("30m", "every 30m"),
    "required_topology": ("rack", "keeps a gang within one rack"),
    "preferred_topology": ("rack", "prefers a gang within one rack"),
    "cooldown": ("1m", "waits 1m after an eviction"),
    "retries": ("0", "a limit of 0 on retries"),
    "retry_delay": ("1m", "waits 1m before its first retry"),
    "max_retry_delay": ("1m", "at most 1m before a retry"),
    "repeatable": ("false", "fails if it is cut short"),
    "reserved_pending": ("2", "have 2 jobs waiting"),
}
OF_A_TENANT = {
    "parent": ("org", "a is under org (was at the top)"),
    "namespaces": ("[a, x]", "the namespace x now belongs to a"),
    "queues": ("[q]", "the queue q now belongs to a"),
    "weight": ("1.5", "a has the weight 1.5, up from 1"),
    "guarantee": ("{GPU@p: 8}", "a is guaranteed 8 GPUs in the pool p (was none)"),
    "limit": ("{memory: 8Gi}", "a may hold 8Gi of memory (was unlimited)"),
    "borrowing_limit": ("{cpu: 500m}", "a may hold 0.5 CPUs"),
    "lending_limit": ("{GPU: 2}", "a lends up to 2 GPUs of its guarantee"),
    "classes": ("[c]", "a may use only c (was any)"),
    "class_limits": ("{c: {GPU: 1}}", "a may run 1 GPU at the class c"),
    "max_pending": ("0", "a may have 0 jobs waiting"),
    "submit_rate": ("20/1h", "submit jobs at up to 20 per 1h"),
    "eviction_budget": ("0/1h", "evicted at up to 0 per 1h"),
    "retry_budget": ("1/1h", "retried at up to 1 per 1h"),
    "borrow_for": ("1h", "a may borrow for 1h"),
    "default_class": ("c", "a has the default class c"),
    "pools": ("[q, p]", "in the order q, p"),
    "one_pool_per_role": ("true", "each role of a gang in one pool"),
    "tolerations": ("[k=v]", "a tolerates the taint k=v"),
    "reclaims": ("never", "a never takes its guarantee back (was `any`)"),
    "preempts_own": ("never", "a never evicts its own jobs"),
    "preempts_while_borrowing": ("false", "a may not evict others"),
    "max_victim_priority": ("100", "nothing above the priority 100"),
}


def written(level, key, entry):
    of_tenant = entry * (level == "tenant") + ", pools: [p]" * (key == "one_pool_per_role")
    return (
        "pools: {p: {tier: fast}, q: {tier: slow}}\n"
        f"classes: {{c: {{{entry * (level == 'class')}}}}}\n"
        f"tenants: {{org: {{}}, a: {{{of_tenant.lstrip(', ')}}}}}\n{entry * (level == 'policy')}"
    )


@pytest.mark.parametrize(
    ("level", "key"),
    [
        # There is one version, and pools, classes and tenants have tests of their own.
        *(
            ("policy", key)
            for key in POLICY_KEYS
            if key not in ("version", "pools", "classes", "tenants")
        ),
        *(("class", key) for key in CLASS_KEYS),
        *(("tenant", key) for key in TENANT_KEYS),
    ],
)
def test_every_key_has_a_sentence_both_ways(level, key):
    examples = {"policy": OF_A_POLICY, "class": OF_A_CLASS, "tenant": OF_A_TENANT}[level]
    value, words = examples[key]
    old, new = written(level, key, ""), written(level, key, f"{key}: {value}")
    ((there,), (back,)) = said(old, new), said(new, old)
    assert words in there
    assert words not in back


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        (
            "{robotics: {limit: {GPU: 48}}}",
            "{robotics: {limit: {GPU: 64}}}",
            ["robotics may hold 64 GPUs, up from 48"],
        ),
        (
            "{o: {limit: {GPU: 50}}, a: {parent: o, limit: {GPU: 48}}}",
            "{o: {limit: {GPU: 50}}, a: {parent: o, limit: {GPU: 64}}}",
            ["a may hold 64 GPUs, up from 48", "a is still held to the 50 GPUs of o"],
        ),
        (
            "{o: {}, a: {parent: o, guarantee: {GPU: 8}, borrowing_limit: {GPU: 2}}}",
            "{o: {}, a: {parent: o, guarantee: {GPU: 4}, borrowing_limit: {GPU: 2}}}",
            [
                "a is guaranteed 4 GPUs, down from 8",
                "a may hold 6 GPUs, down from 10",
                "o is guaranteed 4 GPUs, down from 8, as the sum of its children's",
            ],
        ),
        (
            "{o: {}, a: {parent: o}, b: {parent: o, reclaims: any}}",
            "{o: {reclaims: never}, a: {parent: o}, b: {parent: o, reclaims: any}}",
            ["each of a and o never takes its guarantee back (was `any`)"],
        ),
        (
            "{o: {classes: [x]}, p: {classes: [y]}, a: {parent: o}}",
            "{o: {classes: [x]}, p: {classes: [y]}, a: {parent: p}}",
            ["a is under p (was under o)", "a may no longer use x", "a may now use y"],
        ),
        (
            "{o: {reclaims: lower}, a: {guarantee: {GPU: 2}}}",
            "{o: {reclaims: lower}, b: {parent: o, weight: 2, limit: {GPU: 4}}}",
            [
                "a is removed, with its guarantee of 2 GPUs",
                "b is a new tenant under o: it may hold 4 GPUs; has the weight 2",
            ],
        ),
        (
            "{o: {namespaces: []}, a: {parent: o, namespaces: [x], guarantee: {GPU: 2}}}",
            "{p: {namespaces: []}, b: {parent: p, namespaces: [x], guarantee: {GPU: 2}}}",
            ["a is renamed b", "o is renamed p"],
        ),
        (
            "{a: {guarantee: {GPU: 2}}}",
            "{b: {guarantee: {GPU: 2}}}",
            [
                "a is renamed b",
                "the namespace b now belongs to b",
                "the namespace a no longer belongs to any tenant",
            ],
        ),
        (
            "{a: {namespaces: [a, x, y]}, b: {}}",
            "{a: {}, b: {namespaces: [b, x, y]}}",
            ["each of the namespaces x and y moves from a to b"],
        ),
        (
            "{a: {limit: {memory: 10995116277761}}}",
            "{a: {limit: {memory: 10995116277762}}}",
            ["a may hold 10.0Ti of memory, up by 1"],
        ),
    ],
)
def test_tenants(old, new, lines):
    assert said(f"tenants: {old}", f"tenants: {new}") == lines


def test_a_pool_or_class_that_is_renamed_throughout_is_one_line():
    text = (
        "pools: {POOL: {tier: fast}}\nbounded_pool: POOL\nclasses: {KIND: {priority: 1}}\n"
        "tenants: {a: {guarantee: {GPU@POOL: 8}, pools: [POOL], classes: [KIND],"
        " class_limits: {KIND: {GPU@POOL: 4}}}}\nexpect: [{class: KIND, never_evicted: true}]"
    )
    old, new = (text.replace("POOL", p).replace("KIND", c) for p, c in ("pc", "qd"))
    assert said(old, new) == ["the pool p is renamed q", "the class c is renamed d"]


def test_pools_and_classes_come_change_and_go():
    old = "pools: {p: {tier: fast}, q: {a: b}}\nclasses: {c: {priority: 1}, listed: {priority: 7}}"
    new = "pools: {p: {tier: slow}, r: {}}\nclasses: {d: {priority: 2, yields: true}}"
    assert said(old, new) == [
        "the pool p selects tier=slow (was tier=fast), and has 12 nodes, up from 4: "
        "96 GPUs, up from 32",
        "the pool r is new: it selects every node, and has 16 nodes with 128 GPUs",
        "the pool q is removed",
        "the class d is new: it has the priority 2; yields to promises",
        "the class listed has the priority 50, up from 7",
        "the class c is removed",
    ]


def test_an_expectation_that_is_weakened_under_its_name_is_told():
    text = "tenants: {a: {}}\nexpect: [{name: e, tenant: a, starts_within: %s, request: {cpu: 1}}]"
    assert said(text % "1h", text % "1d") == [
        "the policy now expects that a starts 1 cpu within 1d (e), "
        "and not that a starts 1 cpu within 1h"
    ]


def test_what_is_only_written_otherwise_changes_nothing():
    old = "tenants: {o: {reclaims: lower}, a: {parent: o, guarantee: {GPU: 2}, classes: [x, y]}}"
    new = (
        "tick: 10s\nclasses: {listed: {priority: 50, preempts: true}}\n"
        "tenants: {a: {parent: o, namespaces: [a], guarantee: {GPU: 2}, classes: [y, x],"
        " reclaims: lower}, o: {reclaims: lower, guarantee: {GPU: 2}}}"
    )
    assert said(old, new) == []


@pytest.mark.parametrize(
    ("amount", "words"),
    [(lambda n: 8, "may hold 12 GPUs, up from 8"), (lambda n: n, "may hold 4 more GPUs")],
)
def test_equal_changes_to_many_tenants_are_one_line(amount, words):
    def limits(more):
        each = (f"  t{n:03}: {{limit: {{GPU: {amount(n) + more}}}}}\n" for n in range(200))
        return policy("tenants:\n" + "".join(each))

    (change,) = describe(CLUSTER, limits(0), limits(4))
    assert change.message == f"each of t000, t001, t002 and 197 more {words}"
    assert len(change.subjects) == 200


def test_another_cluster():
    text = "pools: {fast: {tier: fast}, slow: {tier: slow}}"
    assert said(text, text, cluster(*NODES[:12], classes=CLUSTER.classes)) == [
        "the cluster has 12 nodes, down from 16: 96 GPUs, down from 128",
        "each of the nodes n12, n13, n14 and 1 more is removed",
        "the pool slow has 8 nodes, down from 12: 64 GPUs, down from 96",
    ]
    cordoned = cluster(replace(NODES[0], taints=(CORDON,)), *NODES[1:], quotas={"a/q": {"pods": 2}})
    assert said("", "", cordoned) == [
        "the cluster has 16 nodes: 120 GPUs, down from 128",
        "the node n0 gains the taints node.kubernetes.io/unschedulable:NoSchedule",
        "the ResourceQuota a/q allows 2 pods (was unlimited)",
        "the class listed is removed",
    ]
    assert said(text, text, CLUSTER) == []
