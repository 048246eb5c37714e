"""A watcher's sink ends up as the cluster is, whatever happens in between."""

import json
import logging
import threading

import pytest

from apportion.adapters.kubeapi import Client, Watcher
from support.kube.cluster import node, path_of
from support.kube.plane import HOST, wait_for
from support.service.relay import Relay

NODES = path_of("Node")


class Mirror:
    def __init__(self):
        self.objects, self.lists, self.changes = {}, 0, []

    def replace(self, objects):
        bodies = [json.loads(bytes(raw)) for raw in objects]
        self.objects = {body["metadata"]["name"]: body for body in bodies}
        self.lists += 1

    def change(self, type, raw):
        body = json.loads(bytes(raw))
        self.objects[name := body["metadata"]["name"]] = body
        if type == "DELETED":
            del self.objects[name]
        self.changes.append((type, name))

    def comes_to_hold(self, *names):
        wait_for(lambda: sorted(self.objects) == sorted(names), f"the sink to hold {names}")


@pytest.fixture
def relay(plane):
    with Relay(plane.port) as relay:
        yield relay


@pytest.fixture
def watch(cluster, relay):
    """Watches through the relay."""
    plane, started = cluster.plane, []

    def watch(path=NODES, mirror=None, user=None, **options):
        server = f"https://{HOST}:{relay.port}"
        kubeconfig = plane.write_kubeconfig({"token": plane.token, **(user or {})}, server=server)
        client, mirror = Client.from_kubeconfig(kubeconfig), mirror or Mirror()
        started.append((watcher := Watcher(client, path, mirror, **options), client))
        watcher.start()
        wait_for(lambda: watcher.synced.is_set() or watcher.error)
        return watcher, mirror

    yield watch
    for watcher, client in started:
        watcher.stop()
        client.close()


def test_each_change_arrives_once_and_in_order_across_reconnects(cluster, watch, relay):
    cluster.create(node("old"))
    _, mirror = watch(watch_seconds=1)
    expected = []
    for name in "abc":
        cluster.create(node(name))
        cluster.patch("Node", name, {"spec": {"unschedulable": True}})
        cluster.delete("Node", name)
        expected += [("ADDED", name), ("MODIFIED", name), ("DELETED", name)]
        wait_for(lambda before=relay.connections: relay.connections > before)
    wait_for(lambda: len(mirror.changes) >= len(expected))
    assert (mirror.changes, mirror.lists, list(mirror.objects)) == (expected, 1, ["old"])


def test_bookmarks_move_the_version_on_and_reach_no_sink(cluster, watch):
    watcher, mirror = watch(query={"labelSelector": "wanted"}, watch_seconds=4)
    unseen = int(cluster.create(node("unwanted"))["metadata"]["resourceVersion"])
    wait_for(lambda: int(watcher._version) >= unseen)
    assert (mirror.changes, mirror.lists) == ([], 1)


def test_a_silent_connection_is_given_up(cluster, watch, relay):
    _, mirror = watch(watch_seconds=2)
    cluster.create(node("a"))
    mirror.comes_to_hold("a")
    relay.go_silent()
    cluster.create(node("b"))
    mirror.comes_to_hold("a", "b")
    assert mirror.lists == 1


def test_a_compacted_watch_leads_to_a_new_list(cluster, watch, relay, caplog):
    caplog.set_level(logging.INFO)
    watcher, mirror = watch()
    cluster.create(node("gone"))
    mirror.comes_to_hold("gone")
    relay.go_silent(for_new_ones_too=True)
    cluster.delete("Node", "gone")
    cluster.create(node("new"))
    cluster.plane.compact()
    relay.mend()
    mirror.comes_to_hold("new")
    assert mirror.changes == [("ADDED", "gone")]
    assert "410" in caplog.text
    wait_for(lambda: watcher.error is None)


def test_an_outage_is_told_and_outlived_without_a_storm_of_retries(cluster, watch, relay):
    watcher, mirror = watch()
    cluster.plane.stop_api_server()
    wait_for(lambda: watcher.error)
    cluster.plane.start_api_server()
    cluster.create(node("a"))
    mirror.comes_to_hold("a")
    wait_for(lambda: watcher.error is None)
    assert relay.connections < 50


def test_lists_are_repeated_unasked(watch):
    _, mirror = watch(relist_seconds=1)
    wait_for(lambda: mirror.lists >= 3)


def test_a_sink_that_fails_gets_a_new_list(cluster, watch):
    class Faulty(Mirror):
        def change(self, type, raw):
            raise ValueError("a slip")

    _, mirror = watch(mirror=Faulty())
    cluster.create(node("a"))
    mirror.comes_to_hold("a")


def test_stopping_ends_the_thread(cluster, watch):
    watcher, mirror = watch(watch_seconds=1000)
    cluster.create(node("a"))
    mirror.comes_to_hold("a")
    watcher.stop()
    wait_for(lambda: f"watch {NODES}" not in [each.name for each in threading.enumerate()])
