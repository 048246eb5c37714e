"""Harder dumps, each derived from one of snapshots.py's by a seeded change to its objects."""

import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Change = Callable[[list[Json], random.Random], None]

GPU = "nvidia.com/gpu"
_VICTIM_CLASSES = {"low": 100, "middle": 200, "upper": 300}
_REPLICAS, _ZONES, _TENANTS = 25, 3, 1000


def derive(source: Path, change: Change) -> Path:
    dump = json.loads(source.read_bytes())
    change(dump["items"], random.Random(0))
    path = source.with_stem(f"{source.stem}-{change.__name__}")
    path.write_text(json.dumps(dump))
    return path


def ranked_and_budgeted(items: list[Json], draw: random.Random) -> None:
    """Victims of three priorities. In each namespace half share a budget of two evictions."""
    for name, value in _VICTIM_CLASSES.items():
        if name != "low":
            items.append(_object("scheduling.k8s.io/v1", "PriorityClass", name) | {"value": value})
    for pod in _pods(items, "Running"):
        name = draw.choice(list(_VICTIM_CLASSES))
        pod["spec"].update(priorityClassName=name, priority=_VICTIM_CLASSES[name])
        if draw.random() < 0.5:
            pod["metadata"]["labels"] = {"app": "served"}
    for namespace in _of_kind(items, "Namespace"):
        budget = _object("policy/v1", "PodDisruptionBudget", "served")
        budget["metadata"]["namespace"] = namespace["metadata"]["name"]
        budget["spec"] = {"maxUnavailable": 2, "selector": {"matchLabels": {"app": "served"}}}
        items.append(budget | {"status": {"disruptionsAllowed": 2}})


def unalike(items: list[Json], draw: random.Random) -> None:
    """No two waiting pods ask for the same: each gives up its own few KiB, and some CPU."""
    for number, pod in enumerate(_pods(items, "Pending")):
        resources = pod["spec"]["containers"][0]["resources"]
        cpu, memory = int(resources["requests"]["cpu"][:-1]), resources["requests"]["memory"]
        own = {
            "cpu": f"{max(1, cpu - draw.randrange(500))}m",
            "memory": f"{max(int(memory[:-2]), 1024) * 1024 - number}Ki",
        }
        resources["requests"] |= own
        resources["limits"] |= own


def tied(items: list[Json], _: random.Random) -> None:
    """Waiting pods in sets of 25: by turns one to a node, and spread over three zones."""
    for number, node in enumerate(_of_kind(items, "Node")):
        node["metadata"]["labels"]["topology.kubernetes.io/zone"] = f"zone-{number % _ZONES}"
    pods = _pods(items, "Pending")
    for number, pod in enumerate(pods):
        group = number // _REPLICAS
        labels, namespace = (
            {"app": f"set-{group}"},
            pods[group * _REPLICAS]["metadata"]["namespace"],
        )
        pod["metadata"].update(labels=labels, namespace=namespace)
        term = {"labelSelector": {"matchLabels": labels}}
        if group % 2:
            zones = {"topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1}
            spread = term | zones | {"whenUnsatisfiable": "DoNotSchedule"}
            pod["spec"]["topologySpreadConstraints"] = [spread]
        else:
            apart = [term | {"topologyKey": "kubernetes.io/hostname"}]
            required = {"requiredDuringSchedulingIgnoredDuringExecution": apart}
            pod["spec"]["affinity"] = {"podAntiAffinity": required}


def many_tenants(items: list[Json], draw: random.Random) -> None:
    """Every pod in one of a thousand namespaces."""
    names = _tenant_names()
    items += [_object("v1", "Namespace", name) for name in names]
    for pod in _of_kind(items, "Pod"):
        pod["metadata"]["namespace"] = draw.choice(names)


def guarantees(folder: Path) -> Path:
    """A policy that guarantees four GPUs to each of those tenants."""
    tenants = {name: {"guarantee": {GPU: 4}} for name in _tenant_names()}
    path = folder / "guarantees.yaml"
    path.write_text(json.dumps({"version": 1, "tenants": tenants}))
    return path


def _tenant_names() -> list[str]:
    return [f"tenant-{number}" for number in range(_TENANTS)]


def _object(api: str, kind: str, name: str) -> Json:
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name}}


def _of_kind(items: list[Json], kind: str) -> list[Json]:
    return [item for item in items if item["kind"] == kind]


def _pods(items: list[Json], phase: str) -> list[Json]:
    return [pod for pod in _of_kind(items, "Pod") if pod["status"]["phase"] == phase]
