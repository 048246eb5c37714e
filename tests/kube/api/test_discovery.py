"""Kinds are found in whichever version the API server serves, and none is lost in silence."""

import json
import threading

import pytest

from apportion.adapters.kubeapi import Client, Watcher
from apportion.adapters.kubeapi.discovery import Discovery, UnreadableVersionError
from apportion.adapters.kubeapi.resources import Resource
from apportion.adapters.kubeapi.snapshot import read_live_cluster
from apportion.spec.errors import InputError
from support.kube.cluster import ignoring, node, path_of, pod
from support.kube.plane import wait_for

KUEUE, PLURAL = "kueue.x-k8s.io", "workloadpriorityclasses"
HIGH = {f"{KUEUE}/priority-class": "high"}
READ = [Resource(f"{KUEUE}/{v}", "WorkloadPriorityClass", PLURAL, True) for v in ("v3", "v2")]


class Definition:
    """Of Kueue's priority classes."""

    def __init__(self, cluster):
        self._cluster, self._name = cluster, f"{PLURAL}.{KUEUE}"

    def serve(self, *served):
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        versions = [
            {
                "name": name,
                "served": name in served,
                "storage": name == "v2",
                "schema": {"openAPIV3Schema": schema},
            }
            for name in ("v1beta1", "v2", "v3", "v9")
        ]
        names = {"kind": "WorkloadPriorityClass", "plural": PLURAL}
        spec = {"group": KUEUE, "scope": "Cluster", "names": names, "versions": versions}
        body = {"metadata": {"name": self._name}, "spec": spec}
        with ignoring(409):
            self._cluster.request("POST", path_of("CustomResourceDefinition"), body)
        self._cluster.patch("CustomResourceDefinition", self._name, body)
        self._wait_until_listed(served)

    def add(self, version, name):
        body = {"apiVersion": f"{KUEUE}/{version}", "kind": "WorkloadPriorityClass", "value": 77}
        path = f"/apis/{KUEUE}/{version}/{PLURAL}"
        self._cluster.request("POST", path, body | {"metadata": {"name": name}})

    def break_conversion(self):
        service = {"namespace": "default", "name": "absent"}
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"service": service}}
        self.convert({"strategy": "Webhook", "webhook": webhook})
        wait_for(lambda: not self._answers("v1beta1"))

    def convert(self, how):
        self._cluster.patch("CustomResourceDefinition", self._name, {"spec": {"conversion": how}})

    def _answers(self, version):
        with ignoring(429, 500):
            return self._cluster.request("GET", f"/apis/{KUEUE}/{version}/{PLURAL}")
        return None

    def remove(self):
        self._cluster.delete("CustomResourceDefinition", self._name)
        wait_for(lambda: not self._cluster.get("CustomResourceDefinition", self._name))
        self._wait_until_listed(())

    def _wait_until_listed(self, served):
        discovery = Discovery(self._cluster.client, 0)
        wait_for(lambda: set(discovery._served(KUEUE, PLURAL)) == {f"{KUEUE}/{v}" for v in served})


class Versions:
    """The version in which a sink last got each object."""

    def __init__(self):
        self.objects, self.lists = {}, []

    def replace(self, objects):
        bodies = [json.loads(bytes(raw)) for raw in objects]
        self.objects = {b["metadata"]["name"]: b["apiVersion"].split("/")[1] for b in bodies}
        self.lists.append(sorted(self.objects))

    def change(self, type, raw):
        body = json.loads(bytes(raw))
        self.objects[name := body["metadata"]["name"]] = body["apiVersion"].split("/")[1]
        if type == "DELETED":
            del self.objects[name]


@pytest.fixture
def definition(cluster):
    yield (definition := Definition(cluster))
    definition.remove()


@pytest.fixture
def watch(plane):
    started = []

    def watch(**user):
        client = Client.from_kubeconfig(plane.write_kubeconfig({"token": plane.token, **user}))
        discovery, sink = Discovery(client, 0.1), Versions()

        def locate():
            return [each.path for each in discovery.readable(READ)]

        watcher = Watcher(client, "", sink, locate=locate, absent_seconds=0.1, watch_seconds=1)
        started.append((watcher, client))
        watcher.start()
        wait_for(lambda: watcher.synced.is_set() or watcher.error)
        return watcher, sink

    yield watch
    for watcher, client in started:
        watcher.stop()
        client.close()


def test_a_kind_is_followed_as_it_is_installed_upgraded_and_removed(definition, watch, caplog):
    watcher, sink = watch()
    assert (sink.lists, watcher.error) == ([[]], None)
    definition.serve("v1beta1", "v2")
    definition.add("v1beta1", "high")
    wait_for(lambda: sink.objects == {"high": "v2"})
    before = len(sink.lists)
    definition.serve("v2", "v3")
    definition.serve("v3")
    wait_for(lambda: sink.objects == {"high": "v3"})
    assert [] not in sink.lists[before:]
    definition.serve("v9")
    wait_for(lambda: isinstance(watcher.error, UnreadableVersionError) and not sink.objects)
    assert f"{PLURAL}.{KUEUE} is served only as {KUEUE}/v9" in caplog.text
    definition.remove()
    wait_for(lambda: watcher.error is None)


def test_another_version_is_read_while_a_conversion_webhook_is_missing(definition, watch, caplog):
    definition.serve("v1beta1", "v2", "v3")
    definition.add("v2", "high")
    definition.break_conversion()
    _, sink = watch()
    wait_for(lambda: sink.objects == {"high": "v2"})
    assert "as another version fails" in caplog.text


def test_a_broken_kind_holds_up_only_the_pods_that_depend_on_it(cluster, definition, scheduler):
    definition.serve("v1beta1", "v2")
    definition.add("v2", "high")
    definition.break_conversion()
    cluster.create(node("n"), pod("classed", labels=HIGH), pod("plain"))
    scheduler.start()
    cluster.wait_until_bound("plain")
    assert f"{PLURAL}.{KUEUE} cannot be read" in scheduler.log
    assert cluster.node_of("classed") is None
    definition.convert({"strategy": "None", "webhook": None})
    cluster.wait_until_bound("classed")


def test_a_forbidden_kind_is_never_taken_for_empty_unless_it_is_absent(definition, watch, caplog):
    early, sink = watch(**{"as": "nobody"})
    assert (early.error, sink.lists) == (None, [[]])
    definition.serve("v2")
    late, sink = watch(**{"as": "nobody"})
    assert (late.error.status, late.synced.is_set(), sink.lists) == (403, False, [])
    wait_for(lambda: early.error)
    assert f'cannot list resource "{PLURAL}"' in caplog.text


def test_absent_kinds_share_one_request(cluster, monkeypatch):
    asked, request = [], cluster.client.request
    monkeypatch.setattr(
        cluster.client, "request", lambda *args: asked.append(args) or request(*args)
    )
    discovery, found = Discovery(cluster.client, 1000), []

    def look(index):
        found.append(discovery.choose([Resource(f"g{index}.example.com/v1", "A", "as", True)]))

    threads = [threading.Thread(target=look, args=[index]) for index in range(12)]
    for each in (threading.Thread.start, threading.Thread.join):
        list(map(each, threads))
    monkeypatch.undo()
    assert (found, asked) == ([None] * 12, [("GET", "/apis")])


def test_the_path_of_an_object_is_one_that_the_server_answers(cluster):
    cluster.create(node("n"), pod("p"))
    discovery = Discovery(cluster.client)
    for group, plural, name in (
        ("", "pods", "default/p"),
        ("", "nodes", "n"),
        ("rbac.authorization.k8s.io", "clusterroles", "view"),
    ):
        found = cluster.request("GET", discovery.path_of(group, plural, name))
        assert found["metadata"]["name"] == name.split("/")[-1]
    assert discovery.path_of("absent.example.com", "things", "default/p") is None


def test_a_snapshot_reads_an_older_version_and_says_what_it_cannot_read(cluster, definition, plane):
    cluster.create(node("n"), pod("p", labels=HIGH))
    assert read_live_cluster(plane.kubeconfig, None, []).tasks["default/p"].priority != 77
    definition.serve("v1beta1")
    definition.add("v1beta1", "high")
    assert read_live_cluster(plane.kubeconfig, None, []).tasks["default/p"].priority == 77
    nobody = plane.write_kubeconfig({"token": plane.token, "as": "nobody"})
    with pytest.raises(InputError, match=f"may not list .*{PLURAL}.{KUEUE}"):
        read_live_cluster(nobody, None, [])
    definition.serve("v9")
    warnings = "\n".join(read_live_cluster(plane.kubeconfig, None, []).warnings)
    assert f"{PLURAL}.{KUEUE} is served only as {KUEUE}/v9" in warnings


def test_the_scheduler_goes_on_past_a_version_that_it_cannot_read_and_finds_a_later_one(
    cluster, definition, scheduler, kubelet
):
    definition.serve("v9")
    cluster.create(node("n"), pod("first", gpus=8))
    scheduler.start()
    cluster.wait_until_bound("first")
    assert f"{PLURAL}.{KUEUE} is served only as {KUEUE}/v9" in scheduler.log
    cluster.create(pod("urgent", gpus=8, labels=HIGH))
    definition.serve("v1beta1")
    definition.add("v1beta1", "high")
    cluster.wait_until_bound("urgent")
