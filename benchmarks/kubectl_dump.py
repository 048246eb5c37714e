"""Writes a crowd as `kubectl get -o json --show-managed-fields` prints a live cluster.

Each form of pod is laid out once, with blanks, since laying out gigabytes would take minutes.
"""

import json
import re
import textwrap
import uuid
from collections.abc import Iterator
from functools import cache
from hashlib import sha256
from pathlib import Path

from crowd import Crowd, Json

_LIST_KEYS = {"ownerReferences": "uid", "conditions": "type", "volumeMounts": "mountPath"}
_LIST_KEYS |= {"containers": "name", "env": "name", "volumes": "name", "ports": "containerPort"}
_LIST_KEYS |= {"podIPs": "ip", "addresses": "type"}
_TOKEN_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"
_READY = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
_PRESSURES = ("NetworkUnavailable", "MemoryPressure", "DiskPressure", "PIDPressure")
_IMAGES_PER_NODE = 50  # The most that a kubelet reports by default.


def write_dump(crowd: Crowd, path: Path) -> None:
    with path.open("w", buffering=2**22) as file:
        file.write('{\n    "apiVersion": "v1",\n    "items": [\n')
        for index, item in enumerate(_items(crowd)):
            file.write(f",\n{item}" if index else item)
        file.write('\n    ],\n    "kind": "List",\n')
        file.write('    "metadata": {\n        "resourceVersion": ""\n    }\n}\n')


def _items(crowd: Crowd) -> Iterator[str]:
    for serial, node in enumerate(crowd.nodes):
        name, room = node["metadata"]["name"], node["status"]["allocatable"]
        blanks = {"name": name, "zone": f"zone-{serial % 3}", **_identity(name, serial)}
        yield _node_form(tuple(room.items())) % blanks
    for serial, pod in enumerate(sorted(crowd.pods, key=lambda pod: (pod.namespace, pod.name))):
        blanks = {**pod._asdict(), **pod.requests, **_identity(pod.name, serial)}
        blanks["owner_uid"] = _identity(pod.owner, 0)["uid"]
        yield _pod_form(pod.kind, tuple(pod.requests), bound=bool(pod.node)) % blanks
    yield from map(_laid_out, crowd.others)


def _identity(name: str, serial: int) -> dict[str, str]:
    digest = sha256(name.encode()).hexdigest()
    return {
        "uid": str(uuid.UUID(digest[:32])),
        "digest": digest,
        "suffix": digest[:5],
        "version": str(10**7 + serial),
        "ip": f"10.{serial >> 16}.{serial >> 8 & 255}.{serial & 255}",
    }


def _laid_out(item: Json) -> str:
    return textwrap.indent(json.dumps(item, indent=4, sort_keys=True), " " * 8)


def _form(item: Json) -> str:
    """`<name>` becomes a blank within text, and `"#name"` one for a number."""
    return re.sub(r'"#(\w+)"', r"%(\1)d", re.sub(r"<([\w./]+)>", r"%(\1)s", _laid_out(item)))


def _owned(value: object, name: str = "") -> Json:
    """The FieldsV1 of a manager that set all of a value."""
    if isinstance(value, dict):
        return {".": {}, **{f"f:{key}": _owned(each, key) for key, each in value.items()}}
    if isinstance(value, list) and (key := _LIST_KEYS.get(name)):
        keys = (json.dumps({key: each[key]}, separators=(",", ":")) for each in value)
        return {f"k:{text}": _owned(each) for text, each in zip(keys, value, strict=True)}
    return {}


def _managed(manager: str, time: str, **parts: Json) -> Json:
    entry = {"apiVersion": "v1", "fieldsType": "FieldsV1", "manager": manager, "time": time}
    entry |= {"subresource": "status"} if "status" in parts else {}
    fields = {f"f:{name}": _owned(part) for name, part in parts.items()}
    return {**entry, "operation": "Update", "fieldsV1": fields}


@cache
def _pod_form(kind: str, resources: tuple[str, ...], *, bound: bool) -> str:
    amounts = {resource: f"<{resource}>" for resource in resources}
    asked = {"limits": amounts, "requests": amounts} if amounts else {}
    owner = {"apiVersion": "batch/v1" if kind == "Job" else "apps/v1", "kind": kind}
    owner |= {"name": "<owner>", "uid": "<owner_uid>"}
    metadata = {
        "annotations": {"prometheus.io/port": "9090", "prometheus.io/scrape": "true"},
        "generateName": "<owner>-",
        "labels": {"app.kubernetes.io/name": "<owner>", "app.kubernetes.io/part-of": "<namespace>"},
        "ownerReferences": [{**owner, "blockOwnerDeletion": True, "controller": True}],
    }
    written, status = _written_spec(asked), _running(asked) if bound else _pending()
    managers = [
        _managed("kube-controller-manager", "<created>", metadata=metadata, spec=written),
        _managed("kubelet" if bound else "kube-scheduler", "<created>", status=status),
    ]
    metadata |= {"name": "<name>", "namespace": "<namespace>", "uid": "<uid>", "generation": 1}
    metadata |= {"creationTimestamp": "<created>", "resourceVersion": "<version>"}
    spec = _admitted(written, kind) | ({"nodeName": "<node>"} if bound else {})
    pod = {"apiVersion": "v1", "kind": "Pod", "spec": spec, "status": status}
    return _form({**pod, "metadata": {**metadata, "managedFields": managers}})


def _written_spec(resources: Json) -> Json:
    probe = {"httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10}
    probe |= {"failureThreshold": 3, "successThreshold": 1, "timeoutSeconds": 1}
    settings = ("LOG_LEVEL", "DATA_ROOT", "OTEL_SERVICE_NAME", "REGION")
    container = {
        "name": "main",
        "image": "registry.example/<namespace>/<owner>:1.4.2",
        "imagePullPolicy": "IfNotPresent",
        "args": ["--config", "/etc/app/config.yaml"],
        "env": [{"name": name, "value": "<owner>"} for name in settings],
        "ports": [{"containerPort": 8080, "name": "http", "protocol": "TCP"}],
        "readinessProbe": probe,
        "resources": resources,
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "volumeMounts": [{"mountPath": "/etc/app", "name": "config"}],
    }
    return {
        "containers": [container],
        "dnsPolicy": "ClusterFirst",
        "enableServiceLinks": True,
        "priorityClassName": "<class_name>",
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "securityContext": {},
        "terminationGracePeriodSeconds": 30,
        "volumes": [{"configMap": {"defaultMode": 420, "name": "<owner>"}, "name": "config"}],
    }


def _admitted(spec: Json, kind: str) -> Json:
    """With what the API server's admission adds, and a DaemonSet's pin to its node."""
    volume, (container,) = "kube-api-access-<suffix>", spec["containers"]
    mount = {"mountPath": _TOKEN_PATH, "name": volume, "readOnly": True}
    namespace = {"apiVersion": "v1", "fieldPath": "metadata.namespace"}
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"items": [{"key": "ca.crt", "path": "ca.crt"}], "name": "kube-root-ca.crt"}},
        {"downwardAPI": {"items": [{"fieldRef": namespace, "path": "namespace"}]}},
    ]
    token = {"name": volume, "projected": {"defaultMode": 420, "sources": sources}}
    patience = {"effect": "NoExecute", "operator": "Exists", "tolerationSeconds": 300}
    troubles = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
    pin = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["<node>"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [pin]}}
    return {
        **spec,
        **({"affinity": {"nodeAffinity": required}} if kind == "DaemonSet" else {}),
        "containers": [{**container, "volumeMounts": [*container["volumeMounts"], mount]}],
        "preemptionPolicy": "PreemptLowerPriority",
        "priority": "#priority",
        "serviceAccount": "default",
        "serviceAccountName": "default",
        "tolerations": [{**patience, "key": key} for key in troubles],
        "volumes": [*spec["volumes"], token],
    }


def _condition(name: str, status: str) -> Json:
    times = {"lastProbeTime": None, "lastTransitionTime": "<created>"}
    return {**times, "observedGeneration": 1, "status": status, "type": name}


def _pending() -> Json:
    why = {"reason": "Unschedulable", "message": "0/5000 nodes are available: Insufficient cpu."}
    conditions = [_condition("PodScheduled", "False") | why]
    return {"conditions": conditions, "phase": "Pending", "qosClass": "Guaranteed"}


def _running(resources: Json) -> Json:
    mount = {"mountPath": _TOKEN_PATH, "name": "kube-api-access-<suffix>", "readOnly": True}
    container = {
        **({"allocatedResources": resources["requests"]} if resources else {}),
        "containerID": "containerd://<digest>",
        "image": "registry.example/<namespace>/<owner>:1.4.2",
        "imageID": "registry.example/<namespace>/<owner>@sha256:<digest>",
        "lastState": {},
        "name": "main",
        "ready": True,
        "resources": resources,
        "restartCount": 0,
        "started": True,
        "state": {"running": {"startedAt": "<created>"}},
        "volumeMounts": [{"mountPath": "/etc/app", "name": "config"}, mount],
    }
    return {
        "conditions": [_condition(name, "True") for name in _READY],
        "containerStatuses": [container],
        "hostIP": "<ip>",
        "hostIPs": [{"ip": "<ip>"}],
        "phase": "Running",
        "podIP": "<ip>",
        "podIPs": [{"ip": "<ip>"}],
        "qosClass": "Guaranteed" if resources else "BestEffort",
        "startTime": "<created>",
    }


@cache
def _node_form(room: tuple[tuple[str, str], ...]) -> str:
    dawn, amounts = "2025-01-01T00:00:00Z", {**dict(room), "ephemeral-storage": "950Gi"}
    labels = {"kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux"}
    labels |= {"kubernetes.io/hostname": "<name>", "topology.kubernetes.io/zone": "<zone>"}
    metadata = {"annotations": {"node.alpha.kubernetes.io/ttl": "0"}, "labels": labels}
    conditions = [
        {"lastHeartbeatTime": dawn, "lastTransitionTime": dawn, "type": name, "status": status}
        | {"reason": f"Kubelet{name}", "message": f"the kubelet reports {name} as {status}"}
        for name, status in (*((name, "False") for name in _PRESSURES), ("Ready", "True"))
    ]
    images = [f"registry.example/library/image-{number}" for number in range(_IMAGES_PER_NODE)]
    status = {
        "addresses": [{"address": "<ip>", "type": "InternalIP"}],
        "allocatable": amounts,
        "capacity": amounts,
        "conditions": conditions,
        "images": [
            {"names": [f"{image}@sha256:<digest>", f"{image}:1.4.2"], "sizeBytes": 10**9}
            for image in images
        ],
        "nodeInfo": {"bootID": "<uid>", "kubeletVersion": "v1.34.3", "machineID": "<digest>"},
    }
    managers = [
        _managed("kubelet", dawn, metadata=metadata),
        _managed("kubelet", dawn, status=status),
    ]
    metadata |= {"name": "<name>", "uid": "<uid>", "resourceVersion": "<version>"}
    metadata |= {"creationTimestamp": dawn, "managedFields": managers}
    spec = {"podCIDR": "<ip>/24", "providerID": "metal://<uid>"}
    node = {"apiVersion": "v1", "kind": "Node", "metadata": metadata}
    return _form({**node, "spec": spec, "status": status})
