from datetime import UTC, datetime

import pytest

from apportion.spec.model.cluster import Deletion, PriorityClass
from support.kube.manifests import (
    GI,
    GPU,
    REQUIRED,
    container,
    load,
    node,
    pod,
    refusal,
    task,
    thing,
    workload,
)

NOON = int(datetime(2026, 3, 2, 12, tzinfo=UTC).timestamp())


def at(clock):
    return f"2026-03-02T{clock}:00Z"


def owned_by(kind, name):
    return {"ownerReferences": [{"kind": kind, "name": name, "controller": True}]}


def test_the_facts_of_a_running_pod():
    meta = {"creationTimestamp": at("12:00"), "deletionTimestamp": at("13:00")}
    found = task(
        pod(
            meta=meta | owned_by("ReplicaSet", "web-1") | {"labels": {"preemptible": "false"}},
            status={"phase": "Running", "startTime": "2026-03-02T13:01:00+01:00"},
            nodeName="absent",
            priorityClassName="batch",
            priority=5,
            preemptionPolicy="Never",
            activeDeadlineSeconds=60,
            terminationGracePeriodSeconds=0,
        )
    )
    assert (found.created, found.started, found.terminating) == (NOON, NOON + 60, True)
    assert (found.node, found.owner, found.opts_out) == ("absent", "ReplicaSet/web-1", True)
    assert (found.class_name, found.priority, found.preempts) == ("batch", 5, False)
    assert (found.max_runtime, found.grace, found.immovable) == (60, 0, False)


@pytest.mark.parametrize(
    ("spec", "is_service"),
    [
        ({}, True),
        ({"restartPolicy": "Always"}, True),
        ({"restartPolicy": "OnFailure"}, False),
        ({"restartPolicy": "Never"}, False),
    ],
)
def test_a_pod_that_always_restarts_is_a_service(spec, is_service):
    assert task(pod(**spec)).service == is_service


@pytest.mark.parametrize(("kind", "is_service"), [("Deployment", True), ("Job", False)])
def test_a_template_without_a_restart_policy_goes_by_its_kind(kind, is_service):
    assert load(workload(kind)).tasks["ml/w-0"].service == is_service


@pytest.mark.parametrize(
    ("own", "of_group", "opts_out"),
    [
        ({}, {}, False),
        ({"labels": "false"}, {}, True),
        ({"annotations": "False"}, {}, True),
        ({"annotations": "true", "labels": "false"}, {}, False),
        ({}, {"annotations": "false"}, True),
        ({}, {"labels": "false"}, True),
        ({"labels": "true"}, {"annotations": "false"}, False),
    ],
)
def test_the_first_of_volcanos_markers_counts(own, of_group, opts_out):
    meta, group_meta = (
        {where: {"volcano.sh/preemptable": mark} for where, mark in marks.items()}
        for marks in (own, of_group)
    )
    meta.setdefault("annotations", {})["scheduling.k8s.io/group-name"] = "g"
    group = thing("PodGroup", "g", "scheduling.volcano.sh/v1beta1", group_meta)
    assert task(group, pod(meta=meta)).opts_out == opts_out


@pytest.mark.parametrize(("grace", "expected"), [(None, 30), (600, 600)])
def test_a_deletion_was_asked_for_one_grace_before_it_is_due(grace, expected):
    meta = {"deletionTimestamp": at("12:00"), "deletionGracePeriodSeconds": grace}
    assert task(pod(meta=meta, nodeName="n1")).deletion == Deletion(NOON - expected, NOON)


@pytest.mark.parametrize(
    ("phase", "ready", "is_refused"),
    [("Running", "True", True), ("Running", "False", True), ("Pending", "False", False)],
)
def test_a_pod_under_two_budgets_is_under_one_that_allows_nothing(phase, ready, is_refused):
    spec = {"selector": {}, "minAvailable": 0, "unhealthyPodEvictionPolicy": "AlwaysAllow"}
    budgets = [thing("PodDisruptionBudget", name, "policy/v1", spec=spec) for name in "ab"]
    status = {"phase": phase, "conditions": [{"type": "Ready", "status": ready}]}
    cluster = load(*budgets, pod(status=status, nodeName="n1"))
    spent = [name for name in cluster.tasks["ml/p"].budgets if not cluster.budgets[name]]
    assert spent == ["ml/a overlapping ml/b"] * is_refused


def test_the_facts_of_a_waiting_pod():
    found = task(pod(status={"nominatedNodeName": "n1"}, schedulingGates=[{"name": "hold"}]))
    assert (found.node, found.nominated, found.gates) == (None, "n1", ("hold",))
    assert (found.priority, found.preempts, found.owner, found.grace) == (None, None, None, 30)


@pytest.mark.parametrize(
    "meta", [owned_by("DaemonSet", "d"), {"annotations": {"kubernetes.io/config.mirror": "x"}}]
)
def test_daemon_and_static_pods_are_immovable(meta):
    assert task(pod(meta=meta, nodeName="n1")).immovable


def test_finished_pods_and_unbound_pods_being_deleted_are_left_out():
    done = pod("a", status={"phase": "Succeeded"}, nodeName="n1")
    assert not load(done, pod("b", {"deletionTimestamp": at("12:00")})).tasks


def test_observed_is_the_latest_time_but_for_deletions():
    beating = node()
    beating["status"]["conditions"] = [{"type": "Ready", "lastHeartbeatTime": at("12:00")}]
    going = pod(meta={"creationTimestamp": at("10:00"), "deletionTimestamp": at("14:00")})
    assert load(beating, going).observed == NOON
    assert load(beating, thing("Event", "e", lastTimestamp=at("12:01"))).observed == NOON + 60


def test_a_node_without_allocatable_uses_its_capacity_or_has_no_room():
    cluster = load(thing("Node", "a", status={"capacity": {"pods": 0}}), thing("Node", "b"))
    assert [each.allocatable for each in cluster.nodes.values()] == [{"pods": 0}, {}]
    assert cluster.warnings == ("no status.allocatable, and so no room, on node b",)


def test_other_kinds_are_counted_once_whatever_their_shape():
    odd = thing("Widget", "w", "example.com/v1", spec=3, status="fine")
    cluster = load(odd, odd, thing("Node", "n", "longhorn.io/v1beta2"))
    assert (cluster.skipped, cluster.nodes) == ({"Node": 1, "Widget": 1}, {})


def priority_class(name, value, **fields):
    return thing("PriorityClass", name, "scheduling.k8s.io/v1", value=value, **fields)


def test_classes():
    cluster = load(
        priority_class("high", 9, globalDefault=True),
        priority_class("low", -1, globalDefault=True, preemptionPolicy="Never"),
    )
    assert (cluster.default_class, cluster.classes["low"]) == ("low", PriorityClass(-1, False))
    assert cluster.classes["system-node-critical"].priority == 2_000_001_000


@pytest.mark.parametrize(
    ("kind", "spec", "count"),
    [
        ("Deployment", {}, 1),
        ("Deployment", {"replicas": 3}, 3),
        ("Deployment", {"replicas": 0}, 0),
        ("Job", {"completions": 5}, 1),
        ("Job", {"parallelism": 4, "completions": 2}, 2),
        ("Job", {"suspend": True}, 0),
        ("Job", {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}, 0),
    ],
)
def test_workloads_stand_for_their_pods(kind, spec, count):
    assert list(load(workload(kind, **spec)).tasks) == [f"ml/w-{index}" for index in range(count)]


def test_a_jobs_pods_get_its_deadline_owner_and_labels():
    job = workload("Job", template={"activeDeadlineSeconds": 90}, activeDeadlineSeconds=60)
    found = load(job).tasks["ml/w-0"]
    assert (found.max_runtime, found.owner, found.labels["job-name"]) == (60, "Job/w", "w")


@pytest.mark.parametrize(
    ("meta", "stands_in"),
    [
        (owned_by("ReplicaSet", "w-5d9f"), False),
        ({"labels": {"app": "w"}}, False),
        (owned_by("ReplicaSet", "w-canary-5d9f") | {"labels": {"app": "w"}}, True),
        (owned_by("ReplicaSet", "w-5d9f") | {"namespace": "lab"}, True),
    ],
)
def test_a_workload_with_pods_stands_for_none(meta, stands_in):
    deployment = workload("Deployment", selector={"matchLabels": {"app": "w"}})
    assert ("ml/w-0" in load(deployment, pod(meta=meta)).tasks) == stands_in


def test_workloads_that_cannot_be_expanded_are_refused():
    assert refusal(workload("Deployment", replicas=10**9)).field == "spec.replicas"
    assert "ml/w-0" in refusal(workload("Deployment"), workload("Job")).cause


def group(api, **spec):
    return thing("PodGroup", "g", api, spec=spec)


KUEUE = "kueue.x-k8s.io/pod-group-name"
COUNT = "kueue.x-k8s.io/pod-group-total-count"
IN_VOLCANO = {"annotations": {"scheduling.k8s.io/group-name": "g"}}
NATIVE = {"schedulingGroup": {"podGroupName": "g"}}
GROUPS = (
    group("scheduling.x-k8s.io/v1alpha1", minMember=2),
    group("scheduling.volcano.sh/v1beta1", minMember=3),
    group("scheduling.k8s.io/v1alpha2", schedulingPolicy={"gang": {"minCount": 4}}),
)


@pytest.mark.parametrize(
    ("member", "size"),
    [
        (pod(meta={"labels": {"scheduling.x-k8s.io/pod-group": "g"}}), 2),
        (pod(meta=IN_VOLCANO), 3),
        (pod(meta={"annotations": {"scheduling.volcano.sh/group-name": "g"}}), 3),
        (pod(**NATIVE), 4),
        (pod(meta={"labels": {KUEUE: "other"}, "annotations": {KUEUE: "g", COUNT: "5"}}), 5),
        (pod(meta={"labels": {KUEUE: "g"}}), None),
    ],
)
def test_each_marker_finds_its_own_kind_of_group(member, size):
    cluster = load(member, *GROUPS)
    assert (cluster.tasks["ml/p"].gang, cluster.gangs) == ("ml/g", {"ml/g": size})


def test_groups_that_are_absent_or_basic():
    assert load(pod(meta=IN_VOLCANO)).gangs == {"ml/g": None}
    basic = group("scheduling.k8s.io/v1alpha2", schedulingPolicy={"basic": {}})
    assert task(pod(**NATIVE), basic).gang is None


def quota(hard, **spec):
    return thing("ResourceQuota", "q", spec={"hard": hard, **spec})


def test_quota_keys_get_one_spelling():
    hard = {"cpu": 4, "requests.cpu": 6, "limits.memory": "8Gi", f"requests.{GPU}": 2, "pods": 3}
    only = container({"cpu": 1, "memory": "1Gi"}, {"memory": "2Gi", GPU: 1})
    cluster = load(quota(hard | {"services": 1, "requests.storage": "1Ti"}), pod(containers=[only]))
    keys = ("requests.cpu", "limits.memory", f"requests.{GPU}", "pods")
    assert cluster.quotas == {"ml/q": dict(zip(keys, (4000, 8 * GI, 2, 3), strict=True))}
    charges = {"ml/q": dict(zip(keys, (1000, 2 * GI, 1, 1), strict=True))}
    assert cluster.tasks["ml/p"].quotas == charges


def test_a_gpu_key_that_kubernetes_ignores_gets_a_warning():
    cluster = load(quota({f"limits.{GPU}": 1}))
    assert not cluster.quotas
    assert f"write requests.{GPU}" in cluster.warnings[0]


def by_class(operator, *values):
    scope = {"scopeName": "PriorityClass", "operator": operator, "values": list(values)}
    return {"scopeSelector": {"matchExpressions": [scope]}}


@pytest.mark.parametrize(
    ("scope", "charged"),
    [
        ({}, "plain timed sized far"),
        ({"scopes": ["Terminating"]}, "timed"),
        ({"scopes": ["NotTerminating", "BestEffort"]}, "plain far"),
        ({"scopes": ["NotBestEffort"]}, "sized"),
        ({"scopes": ["CrossNamespacePodAffinity"]}, "far"),
        (by_class("In", "usual"), "plain far"),
        (by_class("NotIn", "usual"), "timed sized"),
        (by_class("DoesNotExist"), "sized"),
    ],
)
def test_quota_scopes(scope, charged):
    far = {"podAffinity": {REQUIRED: [{"topologyKey": "z", "namespaces": ["lab"]}]}}
    tasks = load(
        quota({"pods": 9}, **scope),
        priority_class("usual", 1, globalDefault=True),
        pod("plain"),
        pod("timed", activeDeadlineSeconds=5, priorityClassName="batch"),
        pod("sized", containers=[container({"cpu": 1})], priority=0),
        pod("far", affinity=far),
        pod("elsewhere", {"namespace": "lab"}),
    ).tasks
    assert [name[3:] for name, each in tasks.items() if each.quotas] == charged.split()


def budget(status=None, meta=None, **spec):
    spec = {"selector": {}, **spec}
    return thing("PodDisruptionBudget", "b", "policy/v1", meta, spec=spec, status=status)


def running(name, ready="True", phase="Running", meta=None):
    status = {"phase": phase, "conditions": [{"type": "Ready", "status": ready}]}
    return pod(name, meta, status, nodeName="n1")


@pytest.mark.parametrize(
    ("rule", "allowed"),
    [
        (budget(minAvailable="50%"), 3),
        (budget(maxUnavailable="50%"), 4),
        (budget(minAvailable=9), 0),
        (budget(maxUnavailable=0), 0),
        (budget(maxUnavailable=1, selector=None), 0),
        (budget({"disruptionsAllowed": 2}, minAvailable=1), 2),
        (budget({"disruptionsAllowed": 2, "observedGeneration": 1}, {"generation": 2}), 0),
    ],
)
def test_what_a_budget_allows_of_seven_pods(rule, allowed):
    assert load(rule, *(running(f"p{index}") for index in range(7))).budgets == {"ml/b": allowed}


@pytest.mark.parametrize(
    ("rule", "spenders"),
    [
        (budget(minAvailable=1), ["ml/ready"]),
        (budget(minAvailable=2), ["ml/ready", "ml/unready"]),
        (budget(minAvailable=2, unhealthyPodEvictionPolicy="AlwaysAllow"), ["ml/ready"]),
        (budget(minAvailable=1, selector={"matchLabels": {"app": "other"}}), []),
    ],
)
def test_whose_eviction_spends_a_budget(rule, spenders):
    tasks = load(
        rule,
        running("ready"),
        running("unready", "False"),
        running("starting", "False", "Pending"),
        running("going", meta={"deletionTimestamp": at("12:00")}),
        running("elsewhere", meta={"namespace": "lab"}),
        pod("waiting"),
    ).tasks
    assert [name for name, each in tasks.items() if each.budgets == ("ml/b",)] == spenders


@pytest.mark.parametrize("value", ["150%", "half", -1, 0.5])
def test_a_bad_budget_is_refused(value):
    assert refusal(budget(minAvailable=value)).field == "spec.minAvailable"
