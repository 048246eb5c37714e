"""Where the pods of owners go when they require a level, and what they are told if they wait."""

import pytest

from apportion.spec.output.phrases import Say, show
from support.build import plan
from support.kube.manifests import GPU, container, load, node, thing
from support.kube.owners import INDEX, gangs_of, job, job_set, lws, member, replicated, template

RACK = {"kueue.x-k8s.io/podset-required-topology": "rack"}
JOBSET_EXCLUSIVE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
LWS_EXCLUSIVE = {"leaderworkerset.sigs.k8s.io/exclusive-topology": "rack"}


def racks(**sizes):
    """Nodes of four GPUs, named after their racks."""
    return [host(f"{rack}{n}", rack=rack) for rack, size in sizes.items() for n in range(size)]


def host(name, **labels):
    made = node(name)
    made["metadata"]["labels"] = labels
    return made


def whole(annotations=None, **spec):
    return template(annotations, containers=[container(limits={GPU: "4"})], **spec)


def app(kind, pods, **spec):
    return thing(kind, "w", "apps/v1", spec={"replicas": 3, "template": pods, **spec})


def racks_taken(*objects):
    placements = plan(load(*objects)).placements
    return {each.task.removeprefix("ml/"): each.node[0] for each in placements}


def told(*objects):
    pending = plan(load(*objects), "tenants: {other: {guarantee: {GPU: 4}}}").pending
    (entry,) = {(each.reason, each.message) for each in pending}
    return entry


def plain(pods, meta=None, **spec):
    return job(3, meta, pods=pods, completionMode="NonIndexed", **spec)


@pytest.mark.parametrize(
    ("owner", "minimum"),
    [
        (plain(template(RACK)), 3),
        (plain(template(RACK), completions=10), 3),
        (plain(template(), {"annotations": {"kai.scheduler/topology-required-placement": "r"}}), 3),
        (plain(template(RACK | {"apportion/gang": "2"})), 2),
        (plain(template(RACK | {"apportion/gang": "false"})), None),
        (plain(template(RACK), scheduling={"schedulingPolicy": {"basic": {}}}), None),
        (plain(template(RACK | {"kueue.x-k8s.io/workload": "admitted"})), None),
        (plain(template({"kueue.x-k8s.io/podset-preferred-topology": "rack"})), None),
        (job(99, pods=template(RACK)), 99),
        (job(3, pods=template(RACK), backoffLimitPerIndex=1), 3),
        (app("StatefulSet", template(RACK), podManagementPolicy="Parallel"), 3),
        (app("StatefulSet", template(RACK)), None),
        (app("Deployment", template(RACK)), None),
    ],
)
def test_an_owner_that_requires_a_level_is_a_gang(owner, minimum):
    found = [each[0] for each in gangs_of(load(*racks(a=1), owner)).values()]
    assert found == ([minimum] if minimum else [])


def test_a_plain_job_takes_a_rack_that_holds_it():
    taken = racks_taken(*racks(a=2, b=3), plain(whole(RACK)))
    assert list(taken.values()) == ["b"] * 3


def test_a_deployment_is_warned_that_its_pods_share_no_domain():
    (warning,) = load(app("Deployment", template(RACK))).warnings
    assert "each pod of Deployment ml/w chooses a domain of its own" in warning


@pytest.mark.parametrize(
    "owner",
    [
        job_set(replicated("n", 2, 2), meta={"annotations": JOBSET_EXCLUSIVE}),
        lws(2, {"annotations": LWS_EXCLUSIVE}, replicas=2),
    ],
)
def test_exclusive_placement_gives_each_group_a_rack_to_itself(owner):
    taken = [rack for _, rack in sorted(racks_taken(*racks(a=1, b=1), owner).items())]
    assert taken in (list("aabb"), list("bbaa"))
    assert len(racks_taken(*racks(a=2), owner)) <= 2


def test_a_job_set_that_places_by_selector_takes_the_nodes_labelled_for_it():
    marks = JOBSET_EXCLUSIVE | {"alpha.jobset.sigs.k8s.io/node-selector": "true"}
    own = host("b0", **{"alpha.jobset.sigs.k8s.io/namespaced-job": "ml_w-n-0"})
    taint = {"key": "alpha.jobset.sigs.k8s.io/no-schedule", "effect": "NoSchedule"}
    own["spec"] = {"taints": [taint]}
    owner = job_set(replicated("n", 1, 2), meta={"annotations": marks})
    assert set(racks_taken(*racks(a=1), own, owner).values()) == {"b"}


def test_exclusive_subgroups_of_a_manifest_are_warned_of():
    marks = {"leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology": "rack"}
    (warning,) = load(lws(2, {"annotations": marks})).warnings
    assert "subgroup-exclusive-topology is not evaluated" in warning


def test_a_mistyped_level_is_named_with_the_nearest_label():
    pods = template({"kueue.x-k8s.io/podset-required-topology": "rakc"})
    reason, message = told(*racks(a=1), plain(pods))
    assert reason == "constraint"
    assert "no node has the label rakc, which its topology requires (did you mean rack?)" in message


def test_a_label_is_shown_as_text_and_cut_short():
    shown = show(Say.UNLABELLED(level="{0}\x1b" + "x" * 1000))
    assert shown == "without the label {0}\\x1b" + "x" * 313


def running(name, on, *args, **spec):
    made = member(name, *args, state="Running", **spec)
    made["spec"] |= {"nodeName": on, "containers": [container(limits={GPU: "4"})]}
    return made


def guaranteed(on, priority):
    made = running("x", on, priority=priority)
    made["metadata"]["namespace"] = "other"
    return made


SLICES = {
    "kueue.x-k8s.io/podset-slice-required-topology": "rack",
    "kueue.x-k8s.io/podset-slice-size": "2",
}
OF_THREE = "3 pods must share one rack, and none has room for more than 2"


@pytest.mark.parametrize(
    ("objects", "reason", "words"),
    [
        ([*racks(a=2, b=2), plain(whole(RACK))], "constraint", OF_THREE),
        ([*racks(a=3, b=2), running("x", "a0"), plain(whole(RACK))], "fragmentation", OF_THREE),
        (
            [
                *racks(a=3, b=2),
                guaranteed("a0", -1),
                plain(whole(RACK)),
            ],
            "protected",
            OF_THREE,
        ),
        (
            [*racks(a=3, b=1), job(4, pods=whole(SLICES))],
            "constraint",
            "2 groups of 2 must each share one rack, and there is room for 1",
        ),
        (
            [*racks(a=1), host("x"), host("y"), plain(whole(RACK))],
            "constraint",
            "2 without the label rack",
        ),
    ],
)
def test_a_gang_that_no_domain_holds_is_told_the_level_and_the_room(objects, reason, words):
    found, message = told(*objects)
    assert (found, words in message) == (reason, True), message


@pytest.mark.parametrize(("priority", "reason"), [(-1, "protected"), (0, "capacity")])
def test_a_member_is_told_of_the_domain_that_it_must_join(priority, reason):
    first = running("w-0", "a0", "Job", {INDEX: "0"}, RACK)
    second = member("w-1", "Job", {INDEX: "1"}, RACK)
    other = guaranteed("a1", priority)
    found, message = told(*racks(a=2, b=2), job(2, pods=whole(RACK)), first, second, other)
    assert (found, "it must join its group in rack=a" in message) == (reason, True), message


LEVELS = {"levels": [{"nodeLabel": "x/topology-block"}, {"nodeLabel": "rack"}]}


@pytest.mark.parametrize(
    ("names", "more", "is_warned"),
    [
        ("abab", [], True),
        ("abcd", [], False),
        ("aaaa", [], False),
        ("abab", [thing("Topology", "t", "kueue.x-k8s.io/v1beta2", spec=LEVELS)], False),
    ],
)
def test_racks_of_one_name_in_two_blocks_are_warned_of(names, more, is_warned):
    nodes = [
        host(f"n{at}", rack=rack, **{"x/topology-block": f"b{at // 2}"})
        for at, rack in enumerate(names)
    ]
    warnings = plan(load(*nodes, *more, plain(template(RACK)))).warnings
    assert any("more than one x/topology-block (a, b)" in each for each in warnings) == is_warned
    assert len(warnings) == is_warned


def asked_later(cluster, name):
    return [dict(each.later).get(GPU) for each in cluster.tasks[f"ml/{name}"].constraints.together]


def leader(annotations, **spec):
    labels = {"name": "w", "group-index": "0", "worker-index": "0"}
    labels = {f"leaderworkerset.sigs.k8s.io/{key}": text for key, text in labels.items()}
    return member("w-0", None, labels, annotations, **spec)


def first_of(name, annotations):
    labels = {"jobset-name": "w", "replicatedjob-name": name, "job-index": "0"}
    labels = {f"jobset.sigs.k8s.io/{key}": text for key, text in labels.items()}
    return member("w-0", None, labels | {INDEX: "0"}, annotations)


def ready_first(annotations, meta=None, **group):
    group = {"workerTemplate": whole(annotations), **group}
    return lws(3, meta, group, startupPolicy="LeaderReady", replicas=2)


def after_driver(status):
    needs = [{"name": "driver", "status": status}]
    return job_set(
        replicated("driver", 1, 1, template(SHARED)),
        replicated("n", 2, 3, template(SHARED), dependsOn=needs),
    )


SHARED = RACK | {"kueue.x-k8s.io/podset-group-name": "g"}


@pytest.mark.parametrize(
    ("objects", "gpus"),
    [
        ([ready_first(RACK), leader(RACK)], 8),
        ([ready_first(RACK, {"annotations": {"apportion/gang": "false"}}), leader(RACK)], 8),
        ([ready_first(SHARED, leaderTemplate=template(SHARED)), leader(SHARED)], 8),
        ([ready_first(RACK, leaderTemplate=template(RACK)), leader(RACK)], None),
        ([ready_first(RACK), leader(RACK, state="Running")], None),
        ([ready_first(RACK)], None),  # Its stand-ins all exist, and are one gang.
        ([lws(3, {"annotations": LWS_EXCLUSIVE}), leader(LWS_EXCLUSIVE)], 2),
        ([after_driver("Ready"), first_of("driver", SHARED)], 6),
        ([after_driver("Complete"), first_of("driver", SHARED)], None),
        (
            [
                job_set(replicated("n", 2, 4), meta={"annotations": JOBSET_EXCLUSIVE}),
                first_of("n", JOBSET_EXCLUSIVE),
            ],
            3,
        ),
        ([app("StatefulSet", whole(RACK))], 8),
    ],
)
def test_a_first_pod_says_what_the_later_members_of_its_group_will_ask(objects, gpus):
    assert asked_later(load(*racks(a=1), node("n1"), *objects), "w-0") == [gpus]


def test_a_leader_takes_a_rack_that_holds_its_workers():
    assert racks_taken(*racks(a=1, b=3, c=2), ready_first(RACK), leader(RACK)) == {"w-0": "b"}


@pytest.mark.parametrize(("priority", "started"), [("7", 0), ("0", 2)])
def test_a_job_set_shuns_only_jobs_of_its_own_priority(priority, started):
    labels = {"jobset.sigs.k8s.io/job-key": "k", "jobset.sigs.k8s.io/priority": priority}
    other = running("x", "a0", None, labels, priority=7)
    other["metadata"]["namespace"] = "other"
    pods = template(priorityClassName="high")
    owner = job_set(replicated("n", 1, 2, pods), meta={"annotations": JOBSET_EXCLUSIVE})
    high = thing("PriorityClass", "high", "scheduling.k8s.io/v1", value=7)
    assert len(racks_taken(*racks(a=2), high, other, owner)) == started
