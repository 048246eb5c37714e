import copy
import io
import json
import random
import sys
from fractions import Fraction
from operator import attrgetter

import pytest
import yaml

from apportion import api
from apportion.adapters.importing import import_policy, load_policy_or_objects
from apportion.spec.errors import InputError
from apportion.spec.model.limits import Limits
from apportion.spec.model.policy import ClassPolicy, Rate
from support import build
from support.kube.manifests import GI, GPU, container, node, pod, thing
from support.kube.queues import VOLCANO, cohort, configuration, flavor, kai, local, queue, said
from support.paths import ROOT

EXAMPLE = ROOT / "examples" / "kueue"
FIRST_QUOTA = "spec.resourceGroups[0].flavors[0].resources[0]"


def quota(name, hard, **spec):
    return thing("ResourceQuota", name, spec={"hard": hard, **spec})


def for_classes(*names):
    return {
        "matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": [*names]}]
    }


def leaves(tree, path=()):
    if not (isinstance(tree, dict | list) and tree):
        yield path
        return
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield from leaves(tree[key], (*path, key))


def dotted(path):
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)[1:]


def at(tree, path):
    return at(tree[path[0]], path[1:]) if path else tree


EVERY_KIND = [
    *yaml.safe_load_all((EXAMPLE / "queues.yaml").read_text()),
    cohort("company", "world"),
    thing(
        "Queue", "v", VOLCANO, spec={"deserved": {GPU: 2}, "weight": 2}, status={"state": "Open"}
    ),
    quota("q", {"cpu": 4}, scopeSelector=for_classes("low")),
    thing("PriorityClass", "low", "scheduling.k8s.io/v1", value=1),
    kai("k", 2, priority=7, preemptMinRuntime="1m"),
    flavor(
        "tainted",
        {"tolerations": [{"key": "a"}], "nodeTaints": [{"key": "b", "effect": "NoSchedule"}]},
        type="t",
    ),
    configuration(
        fairSharing={"preemptionStrategies": ["LessThanInitialShare"]},
        waitForPodsReady={"timeout": "5m"},
        resources={"transformations": [{"input": "a.io/b", "strategy": "Retain"}]},
    ),
]


def test_a_new_field_anywhere_is_reported_or_refused(run):
    for index, original in enumerate(EVERY_KIND):
        holders = {path[:n] for path in leaves(original) for n in range(len(path))}
        for path in (each for each in holders if isinstance(at(original, each), dict)):
            objects = copy.deepcopy(EVERY_KIND)
            at(objects[index], path)["novel"] = "7"
            try:
                fields = {f.field: f.fidelity for f in run(*objects).findings}
            except InputError as error:
                assert "novel" in error.field
                continue
            if path[-1:] not in (("nodeLabels",), ("status",)):
                assert fields[dotted((*path, "novel"))] == "unsupported"


def test_each_inexact_finding_bears_on_a_claim_or_says_why_not(run):
    findings = run(*EVERY_KIND).inexact
    assert all(bool(each.bears_on) != bool(each.harmless_because) for each in findings)
    assert {bool(each.bears_on) for each in findings} == {True, False}


def test_every_field_has_one_finding(run):
    for each in EVERY_KIND:
        fields = [finding.field for finding in run(each).findings]
        assert len(fields) == len(set(fields))
        for path in leaves(each):
            assert any(dotted(path[: n + 1]) in fields for n in range(len(path))), path


def test_a_wrong_value_anywhere_is_imported_or_refused(run):
    rng = random.Random(0)
    values = [None, "", "a b", "a@b", -1, 1.5, True, [], [[]], {}, {"a": None}, "1e100", "x" * 300]
    refused = 0
    for _ in range(300):
        objects = json.loads(json.dumps(EVERY_KIND))
        path = rng.choice(list(leaves(objects)))
        path = path[: rng.randint(2, len(path))]
        at(objects, path[:-1])[path[-1]] = rng.choice(values)
        try:
            run(*objects)
        except InputError as error:
            assert error.file.endswith("in.json") and error.subject + error.field
            assert not error.file.startswith("the policy imported")
            refused += 1
    assert 50 < refused < 300


def test_a_dump_of_v1beta1_reads_as_the_manifest_does(run, tmp_path):
    dumped = queue("a", cohort="all") | {"apiVersion": "kueue.x-k8s.io/v1beta1"}
    dumped["metadata"] |= {"uid": "1", "managedFields": [{"fieldsV1": {"f:spec": {".": {}}}}]}
    dumped["status"] = {"pendingWorkloads": 0}
    (tmp_path / "dump.yaml").write_text(yaml.safe_dump({"kind": "List", "items": [dumped]}))
    imported = import_policy([tmp_path / "dump.yaml"])
    assert imported.policy == run(queue("a", cohortName="all")).policy
    assert not [each for each in imported.findings if each.fidelity == "unsupported"]


@pytest.mark.parametrize(("version", "key"), [("v1beta2", "cohort"), ("v1beta1", "cohortName")])
def test_another_versions_name_for_the_cohort_is_not_exact(run, version, key):
    imported = run(queue("a", **{key: "all"}) | {"apiVersion": f"kueue.x-k8s.io/{version}"})
    assert imported.policy.tenants["a"].parent == "all"
    assert said(imported, "ClusterQueue a", f"spec.{key}").startswith("approximated")


def test_work_on_nodes_of_no_flavor_cannot_use_up_the_cohorts_quota(run):
    queues = (queue(name, {"x": 4}, cohortName="all") for name in "ab")
    tenants = run(flavor("x", model="x"), *queues).policy.tenants
    assert (tenants["all"].limit, tenants["a"].limit) == ({f"{GPU}@x": 8}, {GPU: 8})


def test_a_helm_template_is_called_one(tmp_path):
    (tmp_path / "queue.yaml").write_text("{{- if .Values.queues }}\nkind: ClusterQueue\n")
    with pytest.raises(InputError, match="is a template"):
        import_policy([tmp_path])


def test_unknown_kinds_and_slips_are_reported(run):
    imported = run(queue("a", cohortname="x"), node(), thing("Queue", "r", "rabbitmq.com/v1"))
    assert said(imported, "ClusterQueue a", "spec.cohortname").endswith("cohortName was meant")
    assert said(imported, "Node ml/n1", "").startswith("unsupported")
    assert said(imported, "Queue r", "").startswith("unsupported")


def test_a_queue_gets_none_of_what_it_does_not_list(run):
    flavors = [flavor("any"), flavor("x", type="x"), flavor("y", type="y")]
    imported = run(*flavors, queue("a", {"x": 4}), queue("b", {"y": 2}), queue("c", resource="cpu"))
    assert imported.policy.tenants["a"].limit == {"cpu": 0, GPU: 4, f"{GPU}@x": 4, f"{GPU}@y": 0}
    assert imported.policy.tenants["c"].limit == {"cpu": 4000, GPU: 0}


def test_a_flavor_that_nothing_defines_is_refused_or_else_a_warning(run):
    h100, misspelt = flavor("h100", type="x"), queue("a", {"h10": 4})
    with pytest.raises(InputError) as refusal:
        run(h100, misspelt)
    assert str(refusal.value).endswith(
        "ClusterQueue a: spec.resourceGroups[0].flavors[0].name: no ResourceFlavor is named h10."
        " Fix: write h100, or add it to the input."
    )
    stored = {**misspelt, "metadata": {"name": "a", "uid": "1"}}
    cluster = api.cluster_from_objects([node("n")])
    for objects, fix in (([h100, stored], "write h100"), ([misspelt], "; add it to the input")):
        warning = api.verify(cluster, run(*objects)).warnings[0]
        assert "flavors[].name: no ResourceFlavor is named h10, so" in warning
        assert fix in warning


def test_flavors_that_share_nodes_are_added_up(run):
    imported = run(flavor("any"), flavor("x", type="x"), queue("a", {"any": 4, "x": 2}))
    assert imported.policy.tenants["a"].guarantee == {GPU: 6, f"{GPU}@x": 2}
    assert "share nodes" in said(imported, "ClusterQueue a", f"{FIRST_QUOTA}.nominalQuota")
    imported = run(flavor("x", type="x"), flavor("y", spot="true"), queue("a", {"x": 4, "y": 2}))
    assert "could also have the labels of y" in said(
        imported, "ResourceFlavor x", "spec.nodeLabels"
    )


@pytest.mark.parametrize(
    ("spec", "own", "starts"),
    [
        ({}, {}, True),
        ({"namespaceSelector": None}, {}, False),
        ({"namespaceSelector": {"matchLabels": {"team": "ml"}}}, {}, True),
        ({"namespaceSelector": {"matchLabels": {"team": "web"}}}, {}, False),
        ({"stopPolicy": "Hold"}, {}, False),
        ({}, {"stopPolicy": "HoldAndDrain"}, False),
        ({}, {"clusterQueue": "gone"}, False),
    ],
)
def test_who_is_admitted(run, spec, own, starts):
    namespace = thing("Namespace", "ml", meta={"labels": {"team": "ml"}})
    policy = run(queue("a", **spec), local("main", "a", **own), namespace).policy
    cluster = api.cluster_from_objects(
        [node(), pod(meta={"labels": {"kueue.x-k8s.io/queue-name": "main"}})]
    )
    assert bool(api.plan(cluster, policy).placements) is starts


def test_a_selector_that_cannot_be_tested_is_an_approximation(run):
    imported = run(queue("a", namespaceSelector={"matchLabels": {"x": "y"}}), local("default", "a"))
    assert "taken to match ml" in said(imported, "ClusterQueue a", "spec.namespaceSelector")
    assert imported.policy.tenants["a"].namespaces == ("ml",)


@pytest.mark.parametrize(("reclaim", "victims"), [("Never", 0), ("Any", 1)])
def test_lent_quota_comes_back_only_if_the_queue_reclaims(run, reclaim, victims):
    lender = queue("a", {"any": 2}, cohortName="c", preemption={"reclaimWithinCohort": reclaim})
    objects = [lender, queue("b", {"any": 2}, cohortName="c"), local("a", "a"), local("b", "b")]
    pods = [
        pod(
            name,
            {"labels": {"kueue.x-k8s.io/queue-name": name}},
            containers=[container(limits={GPU: gpus})],
            nodeName=host,
        )
        for name, gpus, host in (("a", 2, ""), ("b", 4, "n1"))
    ]
    imported = run(*objects)
    plan = api.plan(api.cluster_from_objects([node(), *pods]), imported.policy)
    assert len(plan.preemptions) == len(plan.placements) == victims


BORROWS = {"policy": "LowerPriority", "maxPriorityThreshold": 0}


@pytest.mark.parametrize(
    ("preemption", "rights", "inexact"),
    [
        ({}, ("never", "never", False, None), 0),
        ({"withinClusterQueue": "LowerPriority"}, ("never", "lower", False, None), 0),
        (
            {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerOrNewerEqualPriority"},
            ("any", "lower_or_newer", False, None),
            0,
        ),
        (
            {"reclaimWithinCohort": "LowerPriority", "borrowWithinCohort": BORROWS},
            ("lower", "never", True, 0),
            0,
        ),
        ({"borrowWithinCohort": BORROWS}, ("never", "never", False, None), 1),
    ],
)
def test_each_queue_has_its_own_rights_of_eviction(run, preemption, rights, inexact):
    imported = run(queue("a", cohortName="c", preemption=preemption), queue("b", cohortName="c"))
    read = attrgetter("reclaims", "preempts_own", "preempts_while_borrowing", "max_victim_priority")
    assert [read(imported.policy.tenants[n]) for n in "ab"] == [
        rights,
        ("never", "never", False, None),
    ]
    assert imported.policy.priority_scope == ("global" if rights[2] else "tenant")
    assert sum("preemption" in each.field for each in imported.inexact) == inexact


def test_each_role_takes_the_first_flavor_that_has_quota_for_all_of_it(run):
    ordered = queue("a", {"y": 2, "z": 8, "x": 8})
    ordered["spec"]["resourceGroups"] += queue("a", {"any": 9}, "cpu")["spec"]["resourceGroups"]
    flavors = [flavor("any"), *(flavor(name, type=name) for name in "xyz")]
    policy = run(*flavors, ordered, local("default", "a")).policy
    hosts = [*(build.node(name, 8, type=name) for name in "xyz"), build.node("cpu", role="head")]
    tasks = [build.pod(f"ml/w{n}", 2, gang="g") for n in range(2)]
    tasks += [
        build.pod("ml/head", gang="g", rules=build.selector(role="head")),
        build.pod("ml/p", 1),
    ]
    plan = api.plan(build.cluster(*hosts, *tasks, gangs={"g": 3}), policy)
    assert build.placed(plan) == {"ml/w0": "z", "ml/w1": "z", "ml/head": "cpu", "ml/p": "y"}
    assert policy.tenants["a"].one_pool_per_role


@pytest.mark.parametrize(
    ("fungibility", "inexact"),
    [
        ({}, {"whenCanBorrow"}),
        ({"whenCanBorrow": "TryNextFlavor"}, set()),
        ({"whenCanBorrow": "TryNextFlavor", "whenCanPreempt": "MayStopSearch"}, {"whenCanPreempt"}),
        (
            {"whenCanBorrow": "TryNextFlavor", "preference": "PreemptionOverBorrowing"},
            {"preference"},
        ),
    ],
)
def test_a_search_that_stops_at_an_earlier_flavor_is_not_exact(run, fungibility, inexact):
    spec = {"flavorFungibility": fungibility, "preemption": {"reclaimWithinCohort": "Any"}}
    flavors = (flavor(name, type=name) for name in "xy")
    imported = run(*flavors, queue("a", {"x": 1, "y": 1}, cohortName="c", **spec))
    fields = (each.field.partition("flavorFungibility.")[2] for each in imported.inexact)
    assert set(filter(None, fields)) == inexact


def test_shared_names_and_cycles(run):
    imported = run(
        queue("ml", cohortName="ml"),
        cohort("ml", "loop"),
        cohort("loop", "ml"),
        thing("Queue", "ml", VOLCANO, spec={"parent": "ml"}),
        quota("q", {"pods": 3}),
    )
    tenants = imported.policy.tenants
    assert set(tenants) == {"ml", "cohort/ml", "loop", "volcano/ml"}
    assert (tenants["ml"].parent, tenants["cohort/ml"].limit["pods"]) == ("cohort/ml", 0)
    assert "cycle" in said(imported, "Cohort loop", "spec.parentName")
    assert "cycle" in said(imported, "Queue ml", "spec.parent")
    assert "belong to queues" in said(imported, "ResourceQuota ml/q", "spec.hard.pods")


@pytest.mark.parametrize("has_default", [False, True])
@pytest.mark.parametrize("quotas", [[], [quota("q", {"pods": 3})]])
def test_each_pod_belongs_to_the_queue_that_it_names(run, has_default, quotas):
    objects = [queue("a"), queue("b"), local("to-b", "b"), thing("Queue", "v", VOLCANO, spec={})]
    imported = run(*objects, *quotas, *[local("default", "a")] * has_default)
    find, home = Limits(imported.policy).find, "a" if has_default else None
    found = [find("ml", None, name) for name in ("to-b", "v", "unknown", None)]
    assert found == ["b", "v", home, home]
    assert [find("web", None, name) for name in ("to-b", "v")] == [None, "v"]


def test_a_volcano_queue(run):
    spec = {
        "parent": "root",
        "weight": 3,
        "reclaimable": False,
        "capability": {"cpu": 0, GPU: 16},
        "deserved": {GPU: 8},
        "guarantee": {"resource": {GPU: 2, "memory": "1Gi"}},
    }
    terms = run(thing("Queue", "v", VOLCANO, spec=spec)).policy.tenants["v"]
    assert (terms.queues, terms.parent, terms.weight) == (("v",), None, Fraction(3))
    assert (terms.limit, terms.guarantee) == ({GPU: 16}, {GPU: 8, "memory": GI})
    assert (terms.lending_limit, terms.eviction_budget) == ({GPU: 6, "memory": 0}, Rate(0, 3600))


def test_resource_quotas_and_classes(run):
    imported = run(
        quota("a", {"cpu": 8, f"requests.{GPU}": 4, "limits.cpu": 9, "services": 2}),
        quota("b", {"requests.cpu": "500m"}),
        quota("c", {"pods": 2}, scopeSelector=for_classes("high")),
        quota("d", {"pods": 1}, scopes=["BestEffort"]),
        thing("PriorityClass", "high", "scheduling.k8s.io/v1", value=9, preemptionPolicy="Never"),
    )
    terms = imported.policy.tenants["ml"]
    assert (terms.limit, terms.class_limits) == ({"cpu": 500, GPU: 4}, {"high": {"pods": 2}})
    assert imported.policy.classes == {"high": ClassPolicy(priority=9, preempts=False)}
    assert {(each.object[-1], each.field) for each in imported.inexact} == {
        ("a", "spec.hard.limits.cpu"),
        ("a", "spec.hard.services"),
        ("d", "spec.hard.pods"),
        ("d", "spec.scopes[0]"),
    }


def test_of_two_copies_the_newer_counts(run):
    old, new = queue("a", {"any": 1}), queue("a", {"any": 2})
    with pytest.raises(InputError, match="differs from its copy"):
        run(old, new)
    old["metadata"]["resourceVersion"], new["metadata"]["resourceVersion"] = "9", "10"
    for objects in ((old, new), (new, old, new)):
        assert run(*objects).policy.tenants["a"].guarantee == {GPU: 2}


def test_a_tree_that_is_too_deep_is_refused(run):
    with pytest.raises(InputError, match="nest deeper than 99"):
        run(*(cohort(f"c{level}", f"c{level + 1}") for level in range(2000)))


@pytest.mark.parametrize(("file", "is_imported"), [("policy.yaml", False), ("queues.yaml", True)])
def test_either_kind_of_file_is_read_from_stdin(monkeypatch, file, is_imported):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((EXAMPLE / file).read_bytes())))
    policy, imported = load_policy_or_objects("-")
    assert policy == api.load_policy(EXAMPLE / "policy.yaml")
    assert (imported is not None) is is_imported


def test_a_folder_is_searched(tmp_path):
    (tmp_path / "teams").mkdir()
    (tmp_path / "teams" / "a.yml").write_text(yaml.safe_dump(queue("a")))
    (tmp_path / "kustomization.yaml").write_text("resources: [teams]")
    (tmp_path / "README.md").write_text("Our queues.")
    policy, imported = load_policy_or_objects(tmp_path)
    assert list(policy.tenants) == ["a"]
    assert "kustomize is not run" in said(imported, "Kustomization", "")


@pytest.mark.parametrize(
    ("text", "error"),
    [("", "policy is empty"), ("tenants: {}", "version"), ("kind: Node", "nothing to import")],
)
def test_each_kind_of_file_gets_its_own_errors(tmp_path, text, error):
    (tmp_path / "file").write_text(text)
    with pytest.raises(InputError, match=error):
        load_policy_or_objects(tmp_path / "file")
