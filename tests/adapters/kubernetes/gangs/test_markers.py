"""The gangs that pods declare by the markers of other schedulers."""

import json

import pytest

from support.kube.manifests import GPU, load, node, thing
from support.kube.owners import VOLCANO, gangs_of, job, member

KAI = "scheduling.run.ai/v2alpha2"
KOORDINATOR = "gang.scheduling.koordinator.sh/"
YUNIKORN = "yunikorn.apache.org/"
IN_VOLCANO = {"scheduling.k8s.io/group-name": "g"}
IN_KUEUE = {"kueue.x-k8s.io/pod-group-name": "g", "kueue.x-k8s.io/pod-group-total-count": "3"}
NATIVE = {"schedulingGroup": {"podGroupName": "g"}}
URGENT = thing("PriorityClass", "urgent", "scheduling.k8s.io/v1", value=1000)


def group(api, **spec):
    return thing("PodGroup", "g", api, spec=spec)


def gangs(*objects):
    return gangs_of(load(*objects))


def test_a_marker_outranks_the_owner():
    pods = [member(f"p{n}", "Job", annotations=IN_KUEUE) for n in range(4)]
    assert gangs(node(), job(4), *pods) == {"g": (3, {}, 4)}


def test_under_fast_admission_pods_start_one_by_one():
    marks = IN_KUEUE | {"kueue.x-k8s.io/pod-group-fast-admission": "true"}
    assert gangs(member("p", annotations=marks)) == {}


def test_pods_that_disagree_on_the_size_wait():
    other = IN_KUEUE | {"kueue.x-k8s.io/pod-group-total-count": "2"}
    cluster = load(member("a", annotations=IN_KUEUE), member("b", annotations=other))
    assert cluster.gangs == {"ml/g": None}
    assert "disagree on its size: [2, 3]" in cluster.warnings[0]


def in_task(name, task, state="Pending", **labels):
    return member(
        name, labels={"volcano.sh/task-spec": task, **labels}, annotations=IN_VOLCANO, state=state
    )


@pytest.mark.parametrize(("minimum", "expected"), [(4, (3, {"a": 1, "b": 2}, 1)), (3, (2, {}, 1))])
def test_volcanos_tasks_have_minimums_that_success_lowers(minimum, expected):
    tasks = group(VOLCANO, minMember=minimum, minTaskMember={"a": 2, "b": 2})
    assert gangs(tasks, in_task("p", "a", "Succeeded"), in_task("q", "b")) == {"g": expected}


def partitioned(minimum, needed, *states):
    policy = {"name": "part", "subGroupSize": 2, "minSubGroups": needed, "matchLabelKeys": ["id"]}
    pods = [in_task(f"p{n}", "w", state, id=str(n // 2)) for n, state in enumerate(states)]
    return load(group(VOLCANO, minMember=minimum, subGroupPolicy=[policy]), *pods)


@pytest.mark.parametrize(("minimum", "needed"), [(4, 0), (1, 2)])
def test_volcanos_subgroups_beyond_the_minimum_follow_as_gangs_of_their_own(minimum, needed):
    cluster = partitioned(minimum, needed, *["Pending"] * 6)
    assert gangs_of(cluster) == {"g": (4, {"part-0": 2, "part-1": 2}, 4), "g/part-2": (2, {}, 2)}
    assert [name for name, task in cluster.tasks.items() if task.gates] == ["ml/p4", "ml/p5"]


def test_the_subgroups_that_run_are_those_that_are_needed():
    cluster = partitioned(2, 1, "Pending", "Pending", "Running", "Running")
    assert gangs_of(cluster) == {"g": (2, {"part-1": 2}, 2), "g/part-0": (2, {}, 2)}


def test_a_gang_waits_for_a_subgroup_that_is_yet_to_be_made():
    cluster = partitioned(1, 2, "Pending", "Pending")
    assert gangs_of(cluster) == {"g": (4, {"part": 2, "part-0": 2}, 2)}


def in_kai(name, subgroup):
    return member(
        name, labels={"kai.scheduler/subgroup-name": subgroup}, annotations={"pod-group-name": "g"}
    )


def test_kais_subgroups_are_roles_or_gangs_of_their_own():
    subgroups = [
        {"name": "head", "minMember": 1},
        {"name": "decode", "minSubGroup": 1},
        {"name": "d0", "parent": "decode", "minMember": 2},
        {"name": "d1", "parent": "decode", "minMember": 2},
        {"name": "loop", "parent": "loop", "minMember": 1},
    ]
    pods = [in_kai(name, name) for name in ("head", "d0", "d1", "decode", "loop")]
    cluster = load(
        group(KAI, subGroups=subgroups, queue="q", preemptibility="non-preemptible"), *pods
    )
    assert gangs_of(cluster) == {"g": (3, {"d0": 2, "head": 1}, 2), "g/d1": (2, {"d1": 2}, 1)}
    tasks = cluster.tasks
    assert (tasks["ml/head"].queue, tasks["ml/head"].opts_out) == ("q", True)
    assert [name for name, task in tasks.items() if task.gates] == ["ml/d1"]
    assert [name for name, task in tasks.items() if task.unsupported] == ["ml/decode", "ml/loop"]


def test_where_one_of_kais_subgroups_is_enough_none_waits_for_another():
    subgroups = [{"name": name, "minMember": 2} for name in "ab"]
    cluster = load(
        group(KAI, minSubGroup=1, subGroups=subgroups), in_kai("a", "a"), in_kai("b", "b")
    )
    assert cluster.gangs == {"ml/g": 2, "ml/g/b": 2}
    assert not any(task.gates for task in cluster.tasks.values())


def in_koordinator(name, minimum, *bundle):
    marks = {"name": name, "min-available": str(minimum), "groups": json.dumps(bundle)}
    return member(name, annotations={KOORDINATOR + key: value for key, value in marks.items()})


def test_koordinators_bundled_gangs_are_the_roles_of_one():
    a, b = (in_koordinator(name, size, "ml/a", "ml/b") for name, size in (("a", 2), ("b", 3)))
    assert gangs(in_koordinator("a", 2)) == {"a": (2, {}, 1)}
    assert gangs(a) == {"a": (3, {"a": 2, "b": 1}, 1)}
    assert gangs(a, b) == {"a": (5, {"a": 2, "b": 3}, 2)}
    (fault,) = load(in_koordinator("a", 2, "other/b")).tasks["ml/a"].unsupported
    assert "across namespaces" in fault


def test_yunikorns_task_groups_are_roles_that_one_pod_lists():
    listed = json.dumps([{"name": "a", "minMember": 1}, {"name": "b", "minMember": 2}])
    first = {f"{YUNIKORN}task-group-name": "a", f"{YUNIKORN}task-groups": listed}
    second = member(
        "q", labels={"applicationId": "app"}, annotations={f"{YUNIKORN}task-group-name": "b"}
    )
    assert gangs(member("p", annotations=first | {f"{YUNIKORN}app-id": "app"}), second) == {
        "app": (3, {"a": 1, "b": 2}, 2)
    }
    driver = member(
        "p", labels={"spark-app-selector": "app", "spark-role": "driver"}, annotations=first
    )
    assert gangs(driver) == {}


@pytest.mark.parametrize(
    ("version", "mode", "indivisible"),
    [
        ("v1alpha2", "PodGroup", True),
        ("v1alpha2", "Pod", False),
        ("v1alpha3", {"all": {}}, True),
        ("v1beta1", {"single": {}}, False),
        ("v1beta1", None, False),
    ],
)
def test_each_version_of_the_native_disruption_mode(version, mode, indivisible):
    policy = {"gang": {"minCount": 2}}
    native = group(f"scheduling.k8s.io/{version}", schedulingPolicy=policy, disruptionMode=mode)
    assert load(native, member("p", **NATIVE)).tasks["ml/p"].gang_terms.indivisible == indivisible


def test_a_pod_of_a_composite_group_waits():
    native = group("scheduling.k8s.io/v1beta1", parentCompositePodGroupName="all")
    (fault,) = load(native, member("p", **NATIVE)).tasks["ml/p"].unsupported
    assert "parentCompositePodGroupName" in fault


@pytest.mark.parametrize(
    ("name", "expected"),
    [("urgent", ("urgent", 1000)), ("unknown", ("", 0)), ("system-node-critical", ("", 0))],
)
def test_a_group_gives_only_a_class_that_a_pod_could_name(name, expected):
    pod = member("p", annotations=IN_VOLCANO, priority=0)
    cluster = load(URGENT, group(VOLCANO, priorityClassName=name), pod)
    task = cluster.tasks["ml/p"]
    assert (task.class_name, task.priority) == expected
    assert bool(cluster.warnings) == (name != "urgent")


def test_a_groups_class_is_no_way_round_the_quota_on_that_class():
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": ["urgent"]}
    spec = {"hard": {f"requests.{GPU}": "0"}, "scopeSelector": {"matchExpressions": [scope]}}
    objects = (
        URGENT,
        thing("ResourceQuota", "q", spec=spec),
        group(VOLCANO, priorityClassName="urgent"),
    )
    task = load(*objects, member("p", annotations=IN_VOLCANO, priority=0)).tasks["ml/p"]
    assert task.quotas == {"ml/q": {f"requests.{GPU}": 1}}


@pytest.mark.parametrize(
    "key",
    [
        *("gpu-fraction", f"{KOORDINATOR}waiting-time", f"{KOORDINATOR}mode"),
        *(f"{KOORDINATOR}min-available", f"{YUNIKORN}task-groups", f"{YUNIKORN}queue"),
        *("kueue.x-k8s.io/pod-group-total-count", "kueue.x-k8s.io/podset-slice-size"),
    ],
)
def test_a_marker_without_effect_gets_a_warning(key):
    cluster = load(member("p", annotations={key: "2"}))
    assert cluster.warnings[0].startswith(f"{key} has no effect")
    assert not cluster.tasks["ml/p"].unsupported


def test_a_marker_in_the_wrong_place_gets_a_warning():
    owner = job(2, {"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}})
    assert "put it on its pods' template" in load(owner).warnings[0]
    bare = member("p", annotations={"apportion/gang": "true"})
    assert "without a known owner" in load(bare).warnings[0]
