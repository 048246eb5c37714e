"""Binds that fail, and the state that a restart finds."""

import base64
import gzip
import signal
from contextlib import closing, contextmanager
from functools import partial

import pytest

from apportion.adapters.kubeapi import ApiError, UnreachableError
from apportion.service.kube.adapter import KubeAdapter
from apportion.service.kube.effects.binder import Bind, Binder
from apportion.service.kube.informer import Informer
from apportion.service.kube.policies import Policies, Source
from apportion.service.kube.writes import ApiWriter, Note, Ref
from apportion.service.loop import Loop
from apportion.service.metrics import Metrics
from support.kube.cluster import GPU, NAMESPACE, node, path_of, pod
from support.kube.plane import wait_for
from support.kube.scheduler import (
    Scheduler,
    bound,
    gang,
    priority_class,
    thing,
    wait_for_event,
    wait_until_told,
)

_ADMISSION = "/apis/admissionregistration.k8s.io/v1"


@contextmanager
def refusing_to_bind(cluster, name, *, dry_runs):
    """The API server refuses binds of that pod, and of a probe by which to tell that it does."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    passes = f"request.name != '{name}'" + ("" if dry_runs else " || request.dryRun")
    specs = {
        "validatingadmissionpolicies": {
            "matchConstraints": {"resourceRules": [{**rule, "resources": ["pods/binding"]}]},
            "validations": [
                {"expression": f"request.name != 'probe' && ({passes})", "message": "no"}
            ],
        },
        "validatingadmissionpolicybindings": {"policyName": "no", "validationActions": ["Deny"]},
    }

    def refuses():
        body = {"metadata": {"name": "probe"}, "target": {"name": "n1"}}
        with pytest.raises(ApiError) as caught:
            cluster.request("POST", path_of("Pod", "probe/binding"), body)
        return caught.value.status != 404

    for plural, spec in specs.items():
        cluster.request(
            "POST", f"{_ADMISSION}/{plural}", {"metadata": {"name": "no"}, "spec": spec}
        )
    try:
        wait_for(refuses)
        yield
    finally:
        for plural in specs:
            cluster.request("DELETE", f"{_ADMISSION}/{plural}/no")
        wait_for(lambda: not refuses())


def test_a_refused_bind_gives_the_room_back_and_strands_no_gang(cluster, scheduler):
    cluster.install_pod_groups()
    cluster.create(node("n1"), *gang("train", 2, gpus=4), pod("z", gpus=8))
    with refusing_to_bind(cluster, "train-1", dry_runs=True):
        scheduler.start()
        assert "denied request: no" in wait_for_event(cluster, "FailedBinding", "train-1")
        cluster.wait_until_bound("z")
        assert bound(cluster) == {"z": "n1"}


def test_nobody_is_evicted_for_a_pod_whose_bind_would_be_refused(cluster, scheduler, kubelet):
    cluster.create(node("n1"), priority_class("high", 9), pod("victim", gpus=8, nodeName="n1"))
    cluster.create(pod("urgent", gpus=8, priorityClassName="high"))
    with refusing_to_bind(cluster, "urgent", dry_runs=True):
        scheduler.start()
        assert "denied request: no" in wait_for_event(cluster, "FailedBinding", "urgent")
        wait_for(lambda: scheduler.metric("kube_writes_total", verb="bind", result="refused") > 1)
        assert bound(cluster) == {"victim": "n1"}
    assert cluster.wait_until_bound("urgent") == "n1"


def test_a_gang_that_cannot_be_completed_is_undone(cluster, scheduler, kubelet):
    cluster.install_pod_groups()
    cluster.create(node("n1"), *gang("train", 3, gpus=2))
    with refusing_to_bind(cluster, "train-1", dry_runs=False):
        scheduler.start()
        assert "could not be bound whole" in wait_for_event(cluster, "GangUndone", "train-0")
        wait_for(lambda: [each["metadata"]["name"] for each in cluster.list("Pod")] == ["train-1"])


def test_a_gang_that_a_crash_left_half_bound_is_completed(cluster, scheduler):
    cluster.install_pod_groups()
    cluster.create(node("n1"), *gang("train", 2, gpus=4))
    with refusing_to_bind(cluster, "train-1", dry_runs=False):
        scheduler.start("tick: 30s")
        cluster.wait_until_bound("train-0")
        scheduler.stop(signal.SIGKILL)
    cluster.free_lease()
    scheduler.start()
    assert cluster.wait_until_bound("train-1") == "n1"


def test_budgets_of_evictions_and_past_use_outlive_a_restart(cluster, scheduler, kubelet):
    urgent = {"namespace": "lab", "gpus": 4, "priorityClassName": "high"}
    cluster.create(node("n1"), priority_class("high", 9), pod("a", gpus=4), pod("b", gpus=4))
    scheduler.start("half_life: 1h\ntenants: {default: {eviction_budget: 1/1h}}")
    wait_for(lambda: len(bound(cluster)) == 2)
    cluster.create(pod("first", **urgent))
    cluster.wait_until_bound("first", "lab")
    scheduler.stop()
    cluster.create(pod("second", **urgent))
    scheduler.start()
    wait_until_told(cluster, "second", "`eviction_budget` of another tenant allows 0", "lab")
    assert scheduler.metric("tenant_held", tenant="default", resource=GPU) == 4

    scheduler.stop()
    for each in cluster.list("Pod"):
        cluster.delete("Pod", each["metadata"]["name"], each["metadata"]["namespace"])
    cluster.create(pod("older", gpus=8), pod("newer", namespace="newcomer", gpus=8))
    scheduler.start()
    assert wait_for(lambda: bound(cluster)) == {"newer": "n1"}


@pytest.mark.parametrize(
    ("stored", "cause"), [(gzip.compress(b'{"format": 2}'), "has format 2"), (b"?", "is damaged")]
)
def test_a_state_that_cannot_be_read_is_refused_and_left(cluster, scheduler, stored, cause):
    data = {"state.json.gz": base64.b64encode(stored).decode()}
    before = cluster.create(thing("ConfigMap", "apportion-state", "v1", NAMESPACE, binaryData=data))
    scheduler.launch()
    scheduler.process.wait(90)
    assert scheduler.stop() == 2
    assert cause in scheduler.log
    assert cluster.get("ConfigMap", "apportion-state", NAMESPACE) == before


@pytest.mark.parametrize(("arrives", "result"), [(True, "done"), (False, "refused")])
def test_a_bind_without_an_answer_is_looked_into(cluster, arrives, result):
    class Deaf(ApiWriter):
        def bind(self, pod, node):
            if arrives:
                super().bind(pod, node)
            raise UnreachableError("no answer", may_have_written=True)

    ref, notes = Ref("default/p", cluster.create(pod("p"))["metadata"]["uid"]), []
    binder = Binder(
        cluster.client,
        Deaf(cluster.client, NAMESPACE, 2**40),
        leads=lambda: True,
        has_node=lambda _: True,
        wake=lambda: None,
        announce=notes.append,
    )
    binder.bind([Bind(ref, "n1", Note(ref, "Scheduled", "", 0))])
    assert wait_for(lambda: binder.receipts)[0].result == result
    binder.close()
    assert bool(cluster.node_of("p")) == bool(notes) == arrives


@pytest.mark.parametrize(("owner", "method"), [(ApiWriter, "bind"), (Informer, "_seen")])
def test_a_fault_that_nobody_foresaw_loses_no_pod(
    cluster, scheduler_kubeconfig, monkeypatch, owner, method
):
    def slip(*_):
        monkeypatch.undo()
        raise ZeroDivisionError

    def turn():
        try:
            loop.turn()
        except ZeroDivisionError as error:
            raised.append(error)
        return cluster.node_of("p")

    cluster.create(node("n1"), pod("p"))
    metrics, epochs, raised = Metrics(), [2**40], []
    adapter = KubeAdapter(
        cluster.client,
        Policies(Source("policy", lambda: "version: 1"), metrics, lambda: None),
        metrics,
        namespace=NAMESPACE,
        scheduler_name="apportion",
        epoch=lambda: epochs[-1],
        writer=partial(ApiWriter, cluster.client, NAMESPACE),
        wake=lambda: None,
        abandon=lambda epoch: epochs.append(epoch + 1),
    )
    loop = Loop(adapter, metrics)
    monkeypatch.setattr(owner, method, slip)
    with closing(adapter):
        assert wait_for(turn) == "n1"
    assert len(raised) == 1


def test_it_goes_on_after_an_outage_in_which_nothing_was_heard(cluster, scheduler):
    cluster.create(node("n1"), pod("a", gpus=8), pod("b", gpus=8))
    scheduler.start()
    wait_until_told(cluster, "b", "capacity")
    scheduler.process.send_signal(signal.SIGSTOP)
    try:
        cluster.delete("Pod", "a")
        cluster.create(pod("a", gpus=9))
        cluster.plane.compact()
    finally:
        scheduler.process.send_signal(signal.SIGCONT)
    wait_until_told(cluster, "a", "shape")
    wait_for(lambda: bound(cluster) == {"b": "n1"})


def test_an_administrator_needs_no_manifest(cluster, tmp_path):
    cluster.create(node("n1"), pod("a"))
    scheduler = Scheduler(cluster.plane.kubeconfig, tmp_path)
    try:
        scheduler.start(None, "--namespace", "trial")
        assert cluster.wait_until_bound("a") == "n1"
    finally:
        assert scheduler.stop() == 0
