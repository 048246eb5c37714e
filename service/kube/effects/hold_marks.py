"""How a held node is marked in the cluster: by a list that admission reads, and by a taint."""

import logging
import time
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from typing import Any

import msgspec

from apportion.adapters.kubeapi import ApiError, Client, KubeError
from apportion.service.kube.election import LEASE_NAME, Timing
from apportion.spec.model.schedulers import HOLD_TAINT

# As in deploy/base/holds.yaml.
_LIST_NAME, _LIST_KEY = "apportion-held", "apportion/held-nodes"
_REFUSAL = "apportion holds this node"

_NODES = "/api/v1/nodes"
_ATTEMPTS = 5
_TIMEOUT = 5.0
_log = logging.getLogger(__name__)

Patch = Callable[[str, Mapping[str, object]], object]


class _Metadata(msgspec.Struct, rename="camel"):
    name: str
    resource_version: str
    annotations: dict[str, str] = {}


class _Spec(msgspec.Struct):
    taints: list[dict[str, Any]] = []


class _Object(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)


_objects = msgspec.json.Decoder(_Object)


class HoldMarks:
    """Its methods raise KubeError. Each write is conditional on the version that it read."""

    def __init__(self, client: Client, patch: Patch, namespace: str) -> None:
        self._client, self._patch = client, patch
        self._lists = f"/api/v1/namespaces/{namespace}/limitranges"

    def listed(self) -> frozenset[str]:
        found = self._get(f"{self._lists}/{_LIST_NAME}")
        text = found.metadata.annotations.get(_LIST_KEY, "") if found else ""
        return frozenset(filter(None, text.split(",")))

    def list_only(self, nodes: Set[str]) -> None:
        annotations = {_LIST_KEY: ",".join(sorted(nodes))}
        path = f"{self._lists}/{_LIST_NAME}"
        if found := self._get(path):
            version = found.metadata.resource_version
            self._patch(
                path, {"metadata": {"resourceVersion": version, "annotations": annotations}}
            )
        elif nodes:
            body = {"metadata": {"name": _LIST_NAME, "annotations": annotations}}
            self._client.request("POST", self._lists, body, timeout=_TIMEOUT)

    def is_closed(self, node: str) -> bool:
        """Whether another scheduler's bind would be refused. The pod need not exist."""
        pod = "apportion-hold-probe"
        binding = {"metadata": {"name": pod}, "target": {"name": node}}
        path = f"/api/v1/namespaces/default/pods/{pod}/binding"
        try:
            self._client.request("POST", path, binding, query={"dryRun": "All"}, timeout=_TIMEOUT)
        except ApiError as error:
            return _REFUSAL in error.message
        return False

    def tainted(self) -> dict[str, str]:
        """The effect of our taint, on each node that has it."""
        nodes = map(_objects.decode, self._client.list_all(_NODES).items)
        return {
            node.metadata.name: taint["effect"]
            for node in nodes
            for taint in node.spec.taints
            if taint["key"] == HOLD_TAINT
        }

    def taint(self, node: str, effect: str | None) -> None:
        """None removes it."""
        path, ours = f"{_NODES}/{node}", [{"key": HOLD_TAINT, "effect": effect}] if effect else []
        for attempts_left in reversed(range(_ATTEMPTS)):
            if not (found := self._get(path)):
                return
            taints = [each for each in found.spec.taints if each["key"] != HOLD_TAINT] + ours
            if taints == found.spec.taints:
                return
            metadata = {"resourceVersion": found.metadata.resource_version}
            try:
                self._patch(path, {"metadata": metadata, "spec": {"taints": taints}})
            except ApiError as error:
                if error.status != 409 or not attempts_left:
                    raise
            else:
                return

    def _get(self, path: str) -> _Object | None:
        try:
            return _objects.decode(self._client.request("GET", path, timeout=_TIMEOUT))
        except ApiError as error:
            if error.status != 404:
                raise
        return None


def release_unless_led(client: Client, namespace: str, is_led: Callable[[], bool]) -> None:
    """For a replica that has left the election. One that takes over keeps the holds."""

    def patch(path: str, body: object) -> None:
        client.request("PATCH", path, body, timeout=_TIMEOUT)

    marks, nodes = HoldMarks(client, patch, namespace), frozenset[str]()
    with suppress(KubeError):
        nodes = marks.listed()
    try:
        if nodes and not is_led():
            marks.list_only(frozenset())
            for node in sorted(nodes):
                marks.taint(node, None)
    except KubeError as error:
        _log.warning("cannot release the nodes that are held: %s", error)


def is_led(client: Client, namespace: str) -> bool:
    """Whether the Lease is renewed, within the time in which a standby would take it."""
    path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{LEASE_NAME}"

    def renewed() -> object:
        lease = msgspec.json.decode(client.request("GET", path, timeout=_TIMEOUT))
        return lease.get("spec", {}).get("renewTime")

    first, deadline = renewed(), time.monotonic() + 2.5 * Timing().retry
    while time.monotonic() < deadline:
        time.sleep(0.25)
        if renewed() != first:
            return True
    return False
