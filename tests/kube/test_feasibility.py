"""For random pods and nodes, apportion and the real kube-scheduler find the same nodes feasible.

kube-scheduler hands the nodes that pass all its filters to an extender. Ours notes them and accepts
none, so nothing is bound and every pod is judged against the same cluster.
APPORTION_KUBE_SEEDS=50 makes the run longer.
"""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from msgspec.structs import replace

from apportion import api
from apportion.adapters.kubernetes import cluster_from_objects
from apportion.core.commit.kernel import commit
from apportion.core.state.state import State
from apportion.spec.model.proposal import Proposal, ProposedStart, Refusal
from support.kube.cluster import ignoring, node, path_of, pod
from support.kube.plane import HOST, wait_for
from support.kube.random_objects import HOSTNAME, NAMESPACES, REQUIRED, Dice

NODES, RESIDENTS, PROBES = 12, 30, 150
KINDS = ("Node", "Namespace", "Pod", "PersistentVolume", "PersistentVolumeClaim")


@pytest.fixture
def extender():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.feasible[name_of(asked["Pod"])] = set(asked["NodeNames"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"NodeNames": []}')

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        server.feasible = {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def name_of(pod):
    return "{namespace}/{name}".format(**pod["metadata"])


def create_namespaces(cluster):
    for name, labels in NAMESPACES.items():
        with ignoring(409):
            cluster.create({"kind": "Namespace", "metadata": {"name": name, "labels": labels}})


def populate(cluster, dice):
    create_namespaces(cluster)
    cluster.create_many([*dice.surroundings(), *map(dice.node, dice.names)])
    residents = [dice.pod(f"resident-{index}", bound=True) for index in range(RESIDENTS)]
    for resident in cluster.create_many(residents):
        name, namespace = resident["metadata"]["name"], resident["metadata"]["namespace"]
        if dice.chance(0.07):
            cluster.patch("Pod", f"{name}/status", {"status": {"phase": "Failed"}}, namespace)
        elif dice.chance(0.07):
            cluster.request("DELETE", path_of("Pod", name, namespace))  # It stays, terminating.
    cluster.create_many([dice.pod(f"probe-{index}") for index in range(PROBES)])


def feasible_for_kube_scheduler(cluster, extender):
    # Started only now, since it fills its cache before it judges any pod.
    address = f"http://{HOST}:{extender.server_port}"
    cluster.plane.start_scheduler(
        percentageOfNodesToScore=100,
        extenders=[
            {
                "urlPrefix": address,
                "filterVerb": "filter",
                "nodeCacheCapable": True,
                "httpTimeout": "60s",
            }
        ],
    )

    def all_are_judged():
        probes = [each for each in cluster.list("Pod") if "nodeName" not in each["spec"]]
        return all(each["status"].get("conditions") for each in probes) and probes

    probes = wait_for(all_are_judged)
    assert {each["status"]["conditions"][0]["reason"] for each in probes} == {"Unschedulable"}
    return {name: extender.feasible.get(name, set()) for name in map(name_of, probes)}


def feasible_for_the_kernel(state, task):
    """Where it could be bound at once, with no pod to wait for."""

    def accepts(node):
        verdict = commit(state, Proposal((ProposedStart.on({task: node}),)))
        return not isinstance(verdict, Refusal) and not verdict.events[0].after

    return set(filter(accepts, state.cluster.nodes))


def state_of(cluster):
    objects = [each | {"kind": kind} for kind in KINDS for each in cluster.list(kind)]
    read = cluster_from_objects(objects)
    return State(read, api.Policy(), read.observed)


def planned_alone(read, task):
    alone = {name: each for name, each in read.tasks.items() if each.node or name == task}
    return api.plan(replace(read, tasks=alone)).placements


@pytest.mark.parametrize("seed", range(int(os.environ.get("APPORTION_KUBE_SEEDS", 5))))
def test_the_same_nodes_are_feasible(cluster, extender, seed):
    populate(cluster, Dice(seed, NODES))
    theirs, state = feasible_for_kube_scheduler(cluster, extender), state_of(cluster)
    assert {task: feasible_for_the_kernel(state, task) for task in theirs} == theirs
    assert len(theirs) == PROBES
    assert sum(0 < len(nodes) < NODES for nodes in theirs.values()) > PROBES / 10
    for task, nodes in theirs.items():
        placements = planned_alone(state.cluster, task)
        assert placements or not nodes, task
        assert {each.node for each in placements if not each.after} <= nodes, task


def test_a_namespace_selector_that_only_excludes_is_read_as_the_api_defines_it(cluster, extender):
    """kube-scheduler 1.34 takes a waiting pod's for one that selects every namespace."""
    create_namespaces(cluster)
    not_x = {"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["x"]}]}
    term = {"topologyKey": HOSTNAME, "labelSelector": {}, "namespaceSelector": not_x}
    shy = {"podAntiAffinity": {REQUIRED: [term]}}
    cluster.create(
        *map(node, ("empty", "x", "y")),
        pod("x", namespace="random-a", nodeName="x"),
        pod("y", namespace="random-b", nodeName="y"),
        pod("probe", schedulerName="default-scheduler", affinity=shy),
    )
    assert feasible_for_the_kernel(state_of(cluster), "default/probe") == {"empty", "x"}
    assert feasible_for_kube_scheduler(cluster, extender) == {"default/probe": {"empty"}}
