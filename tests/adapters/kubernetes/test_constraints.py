import pytest

from apportion.spec.model.constraints import (
    CORDON,
    NODE_NAME,
    AffinityTerm,
    HostPort,
    NodeFilter,
    Requirement,
    Spread,
    Taint,
    TaskSelector,
    Toleration,
    selects,
)
from support.kube.manifests import (
    GPU,
    PREFERRED,
    REQUIRED,
    container,
    expression,
    load,
    node,
    pod,
    refusal,
    task,
    thing,
)

WEB = {"matchLabels": {"app": "web"}}
IS_WEB = Requirement("app", "In", ("web",))
HERE = frozenset({"ml"})


def node_affinity(*terms):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}


def repelling(**term):
    return {"podAntiAffinity": {REQUIRED: [{"topologyKey": "zone", "labelSelector": WEB, **term}]}}


def test_node_selector_and_affinity_are_separate_filters():
    affinity = node_affinity(
        {"matchExpressions": [expression("gpus", "Gt", "4")]},
        {},
        {"matchFields": [expression("metadata.name", "In", "n1")]},
    )
    filters = task(pod(nodeSelector={"app": "web"}, affinity=affinity)).constraints.node_filters
    terms = ((Requirement("gpus", "Gt", ("4",)),), (Requirement(NODE_NAME, "In", ("n1",)),))
    assert filters == (NodeFilter("nodeSelector", ((IS_WEB,),)), NodeFilter("node affinity", terms))


def test_an_empty_term_matches_no_node():
    assert task(pod(affinity=node_affinity({}))).constraints.node_filters[0].any_of == ()


def test_taints_cordons_and_tolerations():
    soft = {"key": "spot", "effect": "PreferNoSchedule"}
    tolerations = [{"operator": "Exists"}, {"key": "a", "effect": "NoExecute"}]
    cluster = load(node(taints=[soft], unschedulable=True), pod(tolerations=tolerations))
    assert cluster.nodes["n1"].taints == (Taint("spot", "", "PreferNoSchedule"), CORDON)
    expected = (Toleration(), Toleration("a", "", "NoExecute"))
    assert cluster.tasks["ml/p"].constraints.tolerations == expected


def test_host_ports():
    def opening(number, **fields):
        return container(ports=[{"containerPort": number}], **fields)

    spec = {
        "containers": [opening(80), container(ports=[{"hostPort": 53, "protocol": "UDP"}])],
        "initContainers": [opening(81), opening(82, restartPolicy="Always")],
    }
    assert task(pod(**spec)).constraints.host_ports == (HostPort(53, "UDP"),)
    on_host = task(pod(hostNetwork=True, **spec)).constraints.host_ports
    assert on_host == (HostPort(80), HostPort(53, "UDP"), HostPort(82))


@pytest.mark.parametrize(
    ("term", "namespaces"),
    [
        ({}, {"ml"}),
        ({"namespaces": ["x"]}, {"x"}),
        ({"namespaceSelector": {}}, None),
        ({"namespaceSelector": {"matchLabels": {"team": "a"}}, "namespaces": ["x"]}, {"lab", "x"}),
        ({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "lab"}}}, {"lab"}),
        ({"labelSelector": None}, set()),
    ],
)
def test_the_namespaces_of_a_term(term, namespaces):
    known = thing("Namespace", "ml"), thing("Namespace", "lab", meta={"labels": {"team": "a"}})
    found = task(pod(affinity=repelling(**term)), *known)
    assert found.constraints.anti_affinity[0].tasks.namespaces == namespaces
    assert not found.unsupported


def test_namespace_labels_that_the_input_lacks():
    affinity = repelling(namespaceSelector={"matchLabels": {"team": "a"}})
    (reason,) = task(pod(affinity=affinity)).unsupported
    assert "[0].namespaceSelector" in reason
    assert "add namespaces to the dump" in reason
    bound = task(pod(affinity=affinity, nodeName="n1"))
    assert bound.constraints.anti_affinity == (AffinityTerm(TaskSelector(None, (IS_WEB,)), "zone"),)
    assert not bound.unsupported


def test_selecting_namespaces_by_name_needs_no_namespace_objects():
    others = {"matchExpressions": [expression("kubernetes.io/metadata.name", "NotIn", "ml")]}
    found = task(pod(affinity=repelling(namespaceSelector=others)), pod(meta={"namespace": "lab"}))
    assert found.constraints.anti_affinity[0].tasks.namespaces == {"lab"}
    assert not found.unsupported


def test_label_keys_narrow_by_each_pods_own_labels():
    affinity = repelling(matchLabelKeys=["hash", "absent"], mismatchLabelKeys=["run"])
    pods = (pod(x, {"labels": {"hash": x, "run": "1"}}, affinity=affinity) for x in "ab")
    selectors = [t.constraints.anti_affinity[0].tasks.labels for t in load(*pods).tasks.values()]
    other_run = Requirement("run", "NotIn", ("1",))
    assert selectors == [(IS_WEB, Requirement("hash", "In", (x,)), other_run) for x in "ab"]


def test_spread_and_preferences():
    term = {"topologyKey": "zone", "labelSelector": WEB}
    spread = [
        {**term, "maxSkew": 2, "minDomains": 3, "nodeTaintsPolicy": "Honor"},
        {**term, "maxSkew": 1, "labelSelector": {}, "whenUnsatisfiable": "ScheduleAnyway"},
    ]
    preference = {"matchExpressions": [expression("app", "In", "web")]}
    affinity = {
        "nodeAffinity": {PREFERRED: [{"weight": 7, "preference": preference}]},
        "podAntiAffinity": {PREFERRED: [{"weight": 9, "podAffinityTerm": term}]},
    }
    found = task(pod(topologySpreadConstraints=spread, affinity=affinity)).constraints
    web = TaskSelector(HERE, (IS_WEB,))
    assert found.spread == (Spread(web, "zone", 2, 3, honours_taints=True),)
    assert found.preferred_spread == (Spread(TaskSelector(frozenset(), ()), "zone"),)
    assert found.preferred_nodes == ((7, (IS_WEB,)),)
    assert found.preferred_neighbours == ((-9, AffinityTerm(web, "zone")),)


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        (
            {"affinity": node_affinity({"matchExpressions": [expression("a", "in", "b")]})},
            "operator",
        ),
        ({"affinity": node_affinity({"matchExpressions": [expression("a", "In")]})}, "values"),
        ({"affinity": node_affinity({"matchFields": [expression("a", "In", "b")]})}, "key"),
        ({"affinity": repelling(labelSelector={"app": "web"})}, "labelSelector.app"),
        ({"affinity": repelling(topologyKey="")}, "topologyKey"),
        ({"tolerations": [{"value": "a"}]}, "tolerations[0].key"),
        ({"tolerations": [{"key": "a", "effect": "NoSchedul"}]}, "effect"),
        ({"nodeselector": {"a": "b"}}, "nodeselector"),
        ({"nodeSelector": {"a": None}}, "nodeSelector.a"),
    ],
)
def test_a_malformed_constraint_is_refused(spec, field):
    assert refusal(pod(**spec)).field.endswith(field)


CLAIM = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
IN_ZONE_A = {
    "required": {"nodeSelectorTerms": [{"matchExpressions": [expression("z", "In", "a")]}]}
}
TO_CLAIM = {"name": "data", "namespace": "ml"}


def volume(meta=None, phase="Bound", **spec):
    return thing("PersistentVolume", "pv", meta=meta, spec=spec, status={"phase": phase})


def claim(name="data", **spec):
    return thing("PersistentVolumeClaim", name, spec=spec)


@pytest.mark.parametrize(
    ("volumes", "objects"),
    [
        (CLAIM, [claim(volumeName="pv"), volume(nodeAffinity=IN_ZONE_A)]),
        (CLAIM, [volume(nodeAffinity=IN_ZONE_A, claimRef=TO_CLAIM)]),
        (
            [{"name": "tmp", "ephemeral": {}}],
            [claim("p-tmp", volumeName="pv"), volume(nodeAffinity=IN_ZONE_A)],
        ),
    ],
)
def test_a_bound_volume_filters_nodes(volumes, objects):
    found = task(pod(volumes=volumes), *objects)
    only_a = NodeFilter("volume", ((Requirement("z", "In", ("a",)),),))
    assert (found.constraints.node_filters, found.unsupported) == ((only_a,), ())


@pytest.mark.parametrize(
    ("labels", "passes"),
    [
        ({"failure-domain.beta.kubernetes.io/zone": "a"}, True),
        ({"topology.kubernetes.io/zone": "b"}, True),
        ({"topology.kubernetes.io/zone": "c"}, False),
        ({"topology.kubernetes.io/region": "r"}, False),
        ({}, True),
    ],
)
def test_a_volumes_zone_label_filters_nodes(labels, passes):
    zoned = volume(
        {"labels": {"failure-domain.beta.kubernetes.io/zone": "a__b"}}, claimRef=TO_CLAIM
    )
    (only,) = task(pod(volumes=CLAIM), zoned).constraints.node_filters
    assert any(selects(selector, labels) for selector in only.any_of) == passes


@pytest.mark.parametrize(
    ("spec", "objects", "words"),
    [
        ({"volumes": CLAIM}, [], "add pvc,pv to the dump"),
        ({"volumes": CLAIM}, [claim(volumeName="pv")], "add pv to the dump"),
        ({"volumes": CLAIM}, [claim(), volume(phase="Released", claimRef=TO_CLAIM)], "not bound"),
        ({"volumes": [{"name": "a", "ephemeral": {}}]}, [], "spec.volumes[0].ephemeral"),
        ({"volumes": [{"name": "a"}, {"name": "b", "rbd": {}}]}, [], "spec.volumes[1].rbd"),
        ({"resourceClaims": [{"name": "gpu"}]}, [], "spec.resourceClaims[0]"),
        ({"tolerations": [{"key": "a", "operator": "Gt", "value": "1"}]}, [], "tolerations[0]"),
        (
            {"containers": [container({GPU: 1})]},
            [thing("DeviceClass", "d", "resource.k8s.io/v1", spec={"extendedResourceName": GPU})],
            "DeviceClass",
        ),
    ],
)
def test_what_cannot_be_evaluated_is_named(spec, objects, words):
    (reason,) = task(pod(**spec), *objects).unsupported
    assert words in reason
