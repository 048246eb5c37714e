"""A cluster from snapshots.py, with the daemons and small services that crowd a real one."""

import importlib.util
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

Json = dict[str, Any]

DAEMONS = ("kube-proxy", "cni", "log-shipper", "node-exporter")
DAEMON_PRIORITY = 2_000_001_000
_REPLICAS = (1, 2, 3, 3, 5, 10, 20, 50)
_MILLICORES, _MEBIBYTES = (50, 100, 250, 500), (128, 256, 512, 1024)


class Pod(NamedTuple):
    name: str
    namespace: str
    kind: str  # Of its owner.
    owner: str
    requests: dict[str, str]
    class_name: str
    priority: int
    created: str
    node: str | None


class Crowd(NamedTuple):
    others: list[Json]  # Namespaces and priority classes.
    nodes: list[Json]
    pods: list[Pod]


def crowd(tools: Path, *, nodes: int, running: int, pending: int, seed: int = 0) -> Crowd:
    """`snapshots.py steady`, whose pods each become a Job's, filled up to `running` pods."""
    snapshots = _load(tools / "snapshots.py")
    snapshot = snapshots.Snapshot(nodes, seed)
    snapshot.steady(pending)
    pods = [_from_trace(item) for item in snapshot.items if item["kind"] == "Pod"]
    free = dict(snapshot.nodes)
    for pod in pods:
        if pod.node:
            cpu, memory = pod.requests["cpu"][:-1], pod.requests["memory"][:-2]
            free[pod.node] = free[pod.node].less(snapshots.Shape(int(cpu), int(memory), 0))
    for pod, shape in _small_pods(snapshots, snapshot.random, free):
        if len(pods) - pending >= running:
            break
        pods.append(pod)
        free[pod.node] = free[pod.node].less(shape)
    others = [item for item in snapshot.items if item["kind"] not in ("Node", "Pod")]
    return Crowd(others, [item for item in snapshot.items if item["kind"] == "Node"], pods)


def _load(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if spec is None or spec.loader is None:
        raise SystemExit(f"{path} cannot be imported")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _from_trace(item: Json) -> Pod:
    metadata, spec = item["metadata"], item["spec"]
    return Pod(
        *(metadata["name"], metadata["namespace"], "Job", metadata["name"]),
        spec["containers"][0]["resources"]["requests"],
        *(spec["priorityClassName"], spec["priority"]),
        *(metadata["creationTimestamp"], spec.get("nodeName")),
    )


def _small_pods(snapshots: ModuleType, random: Any, free: Json) -> Iterator[tuple[Pod, Any]]:
    """The daemons of every node, and then Deployments without end, each where there is room."""
    shape, dawn = snapshots.Shape(0, 0, 0), snapshots.timestamp(0)
    for node in free:
        for daemon in DAEMONS:
            names = (f"{daemon}-{node}", "kube-system", "DaemonSet", daemon)
            yield Pod(*names, {}, "system-node-critical", DAEMON_PRIORITY, dawn, node), shape
    hosts = list(free)
    for number in count():
        shape = snapshots.Shape(random.choice(_MILLICORES), random.choice(_MEBIBYTES), 0)
        owner = f"service-{number}-{random.getrandbits(36):09x}"
        namespace, requests = random.choice(snapshots.TENANTS), shape.resources()
        urgency = random.choice(list(snapshots.PRIORITIES.items()))
        for replica in range(random.choice(_REPLICAS)):
            while not shape.fits(free[node := random.choice(hosts)]):
                hosts.remove(node)
            created = snapshots.timestamp(random.randrange(snapshots.DAY))
            names = (f"{owner}-{replica:05}", namespace, "ReplicaSet", owner)
            yield Pod(*names, requests, *urgency, created, node), shape
