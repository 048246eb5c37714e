import pytest

from support.kube.manifests import GI, GPU, container, load, pod, refusal, task, thing, workload


def cpu(amount, **fields):
    return container({"cpu": amount}, **fields)


def test_init_containers_count_only_the_sidecars_before_them():
    sidecar = cpu(1, restartPolicy="Always")
    before = task(pod(initContainers=[sidecar, cpu(4)], containers=[cpu(2)]))
    after = task(pod(initContainers=[cpu(4), sidecar], containers=[cpu(2)]))
    running = task(pod(initContainers=[cpu(1), sidecar], containers=[cpu(2), cpu(3)]))
    assert [each.request["cpu"] for each in (before, after, running)] == [5000, 4000, 6000]


def test_entries_round_to_thousandths_and_totals_to_units():
    each = container({"cpu": "0.0001", "memory": "400m"})
    assert task(pod(containers=[each] * 3)).request == {"cpu": 3, "memory": 2, "pods": 1}


def test_an_absent_request_copies_its_limit_but_a_zero_stays():
    only = container({"cpu": 0}, {"cpu": 2, GPU: 1})
    assert task(pod(containers=[only])).request == {GPU: 1, "pods": 1}


def test_pod_level_requests_replace_the_sum_and_overhead_is_added():
    spec = {"resources": {"requests": {"cpu": 4}}, "overhead": {"cpu": "250m"}}
    request = task(pod(containers=[container({"cpu": 1, GPU: 1})], **spec)).request
    assert request == {"cpu": 4250, GPU: 1, "pods": 1}


def test_pod_level_limits_fill_in_for_absent_requests():
    limits = {"cpu": 4, "memory": "1Gi", "hugepages-1Gi": "2Gi"}
    only = container({"cpu": 1, "hugepages-1Gi": "1Gi"})
    request = task(pod(containers=[only], resources={"limits": limits})).request
    assert request == {"cpu": 1000, "memory": GI, "hugepages-1Gi": 2 * GI, "pods": 1}


@pytest.mark.parametrize(
    ("asked", "reason", "charged"),
    [(1, "Deferred", 3000), (8, "Deferred", 8000), (8, "Infeasible", 3000)],
)
@pytest.mark.parametrize("level", ["container", "pod"])
def test_a_resizing_pod_holds_the_most(level, asked, reason, charged):
    held = {"resources": {"requests": {"cpu": 2}}, "allocatedResources": {"cpu": 3}}
    status = {"conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}]}
    if level == "pod":
        spec, status = {"resources": {"requests": {"cpu": asked}}}, status | held
    else:
        spec = {"containers": [cpu(asked)]}
        status["containerStatuses"] = [{"name": "main", **held}]
    assert task(pod(nodeName="n1", status=status, **spec)).request["cpu"] == charged


def test_limit_range_defaults_reach_only_what_was_not_admitted():
    item = {"type": "Container", "max": {"cpu": 2}, "defaultRequest": {"memory": "1Gi"}}
    tasks = load(
        thing("LimitRange", "defaults", spec={"limits": [item]}),
        workload("Deployment", "bare"),
        workload("Deployment", "own", {"containers": [container(limits={"memory": "4Gi"})]}),
        pod("whole", resources={"limits": {"memory": "8Gi"}}),
        pod("admitted", {"uid": "1"}),
    ).tasks
    assert tasks["ml/bare-0"].request == {"cpu": 2000, "memory": GI, "pods": 1}
    assert tasks["ml/own-0"].request["memory"] == 4 * GI
    assert tasks["ml/whole"].request["memory"] == 8 * GI
    assert tasks["ml/admitted"].request == {"pods": 1}


def test_a_runtime_class_adds_its_overhead_and_selector():
    fields = {"overhead": {"podFixed": {"cpu": "250m"}}, "scheduling": {"nodeSelector": {"a": "b"}}}
    job = workload("Job", template={"runtimeClassName": "kata", "containers": [cpu(1)]})
    found = load(job, thing("RuntimeClass", "kata", "node.k8s.io/v1", **fields)).tasks["ml/w-0"]
    assert found.request["cpu"] == 1250
    assert found.constraints.node_filters[0].any_of[0][0].values == ("b",)
    assert "lacks RuntimeClass kata" in load(job).warnings[0]


def test_equal_pods_share_their_request_and_constraints():
    first, second = load(
        pod("a", containers=[cpu("1")], nodeSelector={"a": "b"}),
        pod("b", containers=[cpu("1000m")], nodeSelector={"a": "b"}, nodeName="n1"),
    ).tasks.values()
    assert first.request is second.request
    assert first.constraints is second.constraints


def test_an_error_names_file_object_field_value_and_fix():
    template = {"containers": [container({"memory": "16GB"})]}
    assert str(refusal(workload("Deployment", template=template))) == (
        "<objects>: Deployment ml/w: spec.template.spec.containers[0].resources.requests.memory: "
        "'16GB' is not a quantity. Fix: write 16G (decimal) or 16Gi (binary)."
    )


@pytest.mark.parametrize(("name", "fix"), [("memroy", "write memory"), ("gpu", "nvidia.com/gpu")])
def test_a_misspelt_resource_is_refused(name, fix):
    assert fix in refusal(pod(containers=[container({name: 1})])).fix
