"""Requests for topology, in the forms of Kueue, KAI, Volcano and Kubernetes."""

import json

import pytest

from support.kube.manifests import load, node, thing
from support.kube.owners import (
    VOLCANO,
    domains_of,
    job,
    job_set,
    kubeflow,
    lws,
    member,
    replicated,
    template,
)

LEVELS = {"levels": [{"nodeLabel": "block"}, {"nodeLabel": "rack", "alias": "shelf"}]}
KUEUE_LEVELS = thing("Topology", "t", "kueue.x-k8s.io/v1beta2", spec=LEVELS)
KAI_LEVELS = thing("Topology", "t", "kai.scheduler/v1alpha1", spec=LEVELS)
ALL = ["w-0 w-1 w-2 w-3"]
PAIRS = ["w-0 w-1", "w-2 w-3"]


def kueue(**marks):
    return {f"kueue.x-k8s.io/podset-{key.replace('_', '-')}": text for key, text in marks.items()}


def kai(**marks):
    return {f"kai.scheduler/{key.replace('_', '-')}": text for key, text in marks.items()}


@pytest.mark.parametrize(
    ("marks", "required", "preferred"),
    [
        (kueue(required_topology="block"), {"block": ALL}, {}),
        (kueue(required_topology="rack"), {"block": ALL, "rack": ALL}, {}),
        (kueue(preferred_topology="rack"), {}, {"block": ALL, "rack": ALL}),
        (
            kueue(slice_required_topology="rack", slice_size="2"),
            {"block": PAIRS, "rack": PAIRS},
            {},
        ),
        (
            kueue(required_topology="block", slice_required_topology="rack", slice_size="2"),
            {"block": ALL, "rack": PAIRS},
            {},
        ),
        (kueue(required_topology="rack") | {"kueue.x-k8s.io/workload": "admitted"}, {}, {}),
        (
            kai(
                topology="t",
                topology_required_placement="block",
                topology_preferred_placement="shelf",
            ),
            {"block": ALL},
            {"rack": ALL},
        ),
        (kai(segment_size="2", segment_topology_preferred_placement="host"), {}, {"host": PAIRS}),
    ],
)
def test_levels_and_slices_of_a_job(marks, required, preferred):
    cluster = load(KUEUE_LEVELS, KAI_LEVELS, job(4, pods=template(marks)))
    assert (domains_of(cluster), domains_of(cluster, required=False)) == (required, preferred)


def test_slices_in_layers():
    layers = [{"topology": "zone", "size": 4}, {"topology": "host", "size": 2}]
    marks = kueue(slice_required_topology_constraints=json.dumps(layers))
    found = domains_of(load(job(6, pods=template(marks))))
    assert found == {"zone": [*ALL, "w-4 w-5"], "host": [*PAIRS, "w-4 w-5"]}


def test_a_slice_of_a_job_set_is_one_of_its_jobs():
    pods = template(kueue(slice_required_topology="rack"))
    found = domains_of(load(job_set(replicated("n", 2, 2, pods))))
    assert found == {"rack": ["w-n-0-0 w-n-0-1", "w-n-1-0 w-n-1-1"]}


@pytest.mark.parametrize(
    ("of_pods", "of_owner", "expected"),
    [
        (kueue(required_topology="rack"), {}, ["w-master-0", "w-worker-0 w-worker-1"]),
        (
            kueue(required_topology="rack", group_name="all"),
            {},
            ["w-master-0 w-worker-0 w-worker-1"],
        ),
        (kai(topology_required_placement="rack"), {}, ["w-master-0", "w-worker-0 w-worker-1"]),
        ({}, kai(topology_required_placement="rack"), ["w-master-0 w-worker-0 w-worker-1"]),
    ],
)
def test_a_request_is_for_a_pod_set_or_for_the_whole_job(of_pods, of_owner, expected):
    meta, pods = {"annotations": of_owner}, template(of_pods)
    owner = kubeflow("PyTorchJob", {"Master": 1, "Worker": 2}, meta, pods)
    assert domains_of(load(owner)) == {"rack": expected}


@pytest.mark.parametrize(
    ("size", "expected"),
    [(4, ["w-0 w-0-1", "w-0-2 w-0-3"]), (5, ["w-0 w-0-1 w-0-2", "w-0-3 w-0-4"])],
)
def test_a_leader_is_in_the_first_segment(size, expected):
    pods = template(kai(segment_size="2", segment_topology_required_placement="rack"))
    assert domains_of(load(lws(size, group={"workerTemplate": pods}))) == {"rack": expected}


def test_pods_of_no_job_share_no_domain_and_running_ones_keep_theirs():
    marks = kueue(required_topology="rack")
    pods = member("a", annotations=marks), member("b", annotations=marks, state="Running")
    assert domains_of(load(*pods)) == {"rack": ["a", "b"]}


def test_the_constraints_of_kais_group_and_subgroups():
    def at(level):
        return {"topologyConstraint": {"topology": "t", "requiredTopologyLevel": level}}

    subgroups = [{"name": name, "minMember": 1, **at("shelf")} for name in "ab"]
    group = thing(
        "PodGroup", "g", "scheduling.run.ai/v2alpha2", spec={"subGroups": subgroups, **at("block")}
    )
    pods = [member(n, None, kai(subgroup_name=n), {"pod-group-name": "g"}) for n in "ab"]
    assert domains_of(load(KAI_LEVELS, group, *pods)) == {"block": ["a b"], "rack": ["a", "b"]}


def test_the_constraint_of_a_native_group_that_is_no_gang():
    spec = {
        "schedulingPolicy": {"basic": {}},
        "schedulingConstraints": {"topology": [{"key": "rack"}]},
    }
    pods = [member(name, schedulingGroup={"podGroupName": "g"}) for name in "ab"]
    cluster = load(thing("PodGroup", "g", "scheduling.k8s.io/v1beta1", spec=spec), *pods)
    assert (domains_of(cluster), cluster.gangs) == ({"rack": ["a b"]}, {})


def hypernode(name, tier, kind, selector, **spec):
    spec = {"tier": tier, "members": [{"type": kind, "selector": selector}], **spec}
    return thing("HyperNode", name, "topology.volcano.sh/v1alpha1", spec=spec)


NETWORK = (
    *(node(name) for name in ("a1", "b1", "c1")),
    hypernode("leaf-a", 1, "Node", {"regexMatch": {"pattern": "^a"}}),
    hypernode("leaf-b", 1, "Node", {"exactMatch": {"name": "b1"}}),
    hypernode("spine", 3, "HyperNode", {"exactMatch": {"name": "leaf-a"}}, tierName="spine"),
)


def test_a_node_is_labelled_with_its_highest_hypernode_up_to_each_tier():
    assert {name: each.labels for name, each in load(*NETWORK).nodes.items()} == {
        "a1": {"$tier 1": "leaf-a", "$tier 3": "spine"},
        "b1": {"$tier 1": "leaf-b", "$tier 3": "leaf-b"},
        "c1": {},
    }


@pytest.mark.parametrize(
    ("wanted", "required", "preferred"),
    [
        ({"highestTierAllowed": 2}, ["$tier 1"], []),
        ({"highestTierName": "spine"}, ["$tier 3"], ["$tier 1"]),
        ({"mode": "soft"}, [], ["$tier 3", "$tier 1"]),
    ],
)
def test_the_tiers_of_a_volcano_group(wanted, required, preferred):
    group = thing("PodGroup", "g", VOLCANO, spec={"networkTopology": wanted})
    pod = member("p", annotations={"scheduling.k8s.io/group-name": "g"})
    cluster = load(*NETWORK, group, pod)
    assert [list(domains_of(cluster, required=each)) for each in (True, False)] == [
        required,
        preferred,
    ]
    without = load(group, pod)
    told = without.tasks["ml/p"].unsupported if required else without.warnings
    assert "HyperNode" in told[0]


def test_a_running_gang_whose_tier_is_gone_stays_a_gang_in_its_queue():
    group = thing("PodGroup", "g", VOLCANO, spec={"networkTopology": {}, "queue": "q"})
    pod = member("p", annotations={"scheduling.k8s.io/group-name": "g"}, state="Running")
    task = load(group, pod).tasks["ml/p"]
    assert (task.gang, task.queue) == ("ml/g", "q")
