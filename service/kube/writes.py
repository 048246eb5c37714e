"""Every write that the scheduler makes, the Lease aside. Each is one request."""

import base64
from collections.abc import Mapping
from typing import NamedTuple, Protocol

import msgspec

from apportion.adapters.kubeapi import Client
from apportion.adapters.kubeapi.client import STRATEGIC_MERGE_PATCH
from apportion.service.kube.election import EPOCH_ANNOTATION
from apportion.spec.model.cluster import SCHEDULER_NAME
from apportion.spec.output.units import show_time

STATE_NAME, STATE_KEY = "apportion-state", "state.json.gz"
SUSPENDED = "apportion/suspended"  # A label of an owner, which says why.
UNTRACKED = "apportion/untracked"  # A label of a pod that has lost this finalizer:
JOB_TRACKING = "batch.kubernetes.io/job-tracking"

_TIMEOUT = 10.0
LONGEST_NOTE = 1024


class Ref(NamedTuple):
    """One object, and not another that has since taken its name."""

    name: str  # namespace/name
    uid: str

    def path(self, plural: str = "pods") -> str:
        namespace, _, name = self.name.partition("/")
        return f"/api/v1/namespaces/{namespace}/{plural}/{name}"


class Note(NamedTuple):
    """An Event."""

    about: Ref
    reason: str
    message: str
    at: int
    warning: bool = False
    kind: tuple[str, str] = ("v1", "Pod")


class Showing(NamedTuple):
    """What a waiting pod's status says."""

    reason: str = ""
    message: str = ""
    nominated: str = ""


class Writer(Protocol):
    """Its methods raise KubeError, and are called from many threads at once."""

    def bind(self, pod: Ref, node: str, *, dry_run: bool = False) -> None: ...

    def evict(self, pod: Ref, grace: int, *, dry_run: bool = False) -> None: ...

    def mark_disrupted(self, note: Note) -> None:
        """As an eviction does, so that a Job's `podFailurePolicy` can tell it from a failure."""

    def untrack(self, note: Note, version: str) -> None:
        """The same, and its Job will not count its end."""

    def track(self, pod: Ref, version: str) -> None: ...

    def mark_owner(
        self, path: str, version: str, mark: str | None, fields: Mapping[str, object]
    ) -> None:
        """Sets or removes the label SUSPENDED, in one write with the fields."""

    def delete(self, pod: Ref, grace: int) -> None: ...

    def patch(self, path: str, body: Mapping[str, object]) -> None:
        """A JSON merge patch, which should name the version that it was made for."""

    def show(self, pod: Ref, version: str, showing: Showing, since: int) -> None: ...

    def note(self, note: Note) -> None: ...

    def store(self, state: bytes, version: str | None) -> str:
        """Only over that version, or where there is none. Returns the new version."""


class ApiWriter:
    """The writes of one leader, each marked with its epoch where the fence looks for one."""

    def __init__(self, client: Client, namespace: str, epoch: int) -> None:
        self._client, self._namespace = client, namespace
        self._fence = {EPOCH_ANNOTATION: str(epoch)}

    def bind(self, pod: Ref, node: str, *, dry_run: bool = False) -> None:
        body = {"metadata": self._metadata(pod) | {"uid": pod.uid}, "target": {"name": node}}
        self._send("POST", f"{pod.path()}/binding", body, dry_run)

    def evict(self, pod: Ref, grace: int, *, dry_run: bool = False) -> None:
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": self._metadata(pod),
            "deleteOptions": _deletion(pod, grace),
        }
        self._send("POST", f"{pod.path()}/eviction", body, dry_run)

    def mark_disrupted(self, note: Note) -> None:
        # A uid cannot be changed, so a pod that has since taken the name refuses this.
        self._patch_status(note.about, {"uid": note.about.uid}, _disrupted(note))

    def untrack(self, note: Note, version: str) -> None:
        # A write of the status may change these too, and needs no right to change the spec.
        metadata = {
            "resourceVersion": version,
            "labels": {UNTRACKED: "true"},
            "$deleteFromPrimitiveList/finalizers": [JOB_TRACKING],
        }
        self._patch_status(note.about, metadata, _disrupted(note))

    def track(self, pod: Ref, version: str) -> None:
        metadata = {
            "resourceVersion": version,
            "labels": {UNTRACKED: None},
            "finalizers": [JOB_TRACKING],
        }
        # Left there, it would make a `podFailurePolicy` excuse the pod's own failure.
        status = {"conditions": [{"type": "DisruptionTarget", "$patch": "delete"}]}
        self._patch_status(pod, metadata, status)

    def mark_owner(
        self, path: str, version: str, mark: str | None, fields: Mapping[str, object]
    ) -> None:
        metadata = {
            "resourceVersion": version,
            "labels": {SUSPENDED: mark},
            "annotations": self._fence if mark else dict.fromkeys(self._fence),
        }
        self._send("PATCH", path, {"metadata": metadata, **fields})

    def delete(self, pod: Ref, grace: int) -> None:
        self._send("DELETE", pod.path(), _deletion(pod, grace))

    def patch(self, path: str, body: Mapping[str, object]) -> None:
        self._send("PATCH", path, body)

    def show(self, pod: Ref, version: str, showing: Showing, since: int) -> None:
        condition = {
            "type": "PodScheduled",
            "status": "False",
            "reason": showing.reason,
            "message": showing.message,
            "lastTransitionTime": show_time(since),
        }
        status = {"conditions": [condition], "nominatedNodeName": showing.nominated or None}
        # Without the version it could overwrite a bound pod's.
        self._patch_status(pod, {"resourceVersion": version}, status)

    def note(self, note: Note) -> None:
        namespace, _, name = note.about.name.partition("/")
        api_version, kind = note.kind
        about = {"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name}
        event = {
            "metadata": {"generateName": f"{name[:50].rstrip('.-')}-"},
            "involvedObject": about | {"uid": note.about.uid},
            "type": "Warning" if note.warning else "Normal",
            "reason": note.reason,
            "message": note.message[:LONGEST_NOTE],
            "source": {"component": SCHEDULER_NAME},
            "firstTimestamp": show_time(note.at),
            "lastTimestamp": show_time(note.at),
            "count": 1,
        }
        self._send("POST", f"/api/v1/namespaces/{namespace}/events", event)

    def store(self, state: bytes, version: str | None) -> str:
        metadata = {"name": STATE_NAME, "annotations": self._fence, "resourceVersion": version}
        body = {"metadata": metadata, "binaryData": {STATE_KEY: base64.b64encode(state).decode()}}
        path = f"/api/v1/namespaces/{self._namespace}/configmaps"
        method, path = ("PUT", f"{path}/{STATE_NAME}") if version else ("POST", path)
        stored = msgspec.json.decode(self._send(method, path, body))
        return str(stored["metadata"]["resourceVersion"])

    def _metadata(self, pod: Ref) -> dict[str, object]:
        return {"name": pod.name.partition("/")[2], "annotations": self._fence}

    def _patch_status(self, pod: Ref, metadata: object, status: object) -> None:
        path, patch = f"{pod.path()}/status", {"metadata": metadata, "status": status}
        self._client.request(
            "PATCH", path, patch, content_type=STRATEGIC_MERGE_PATCH, timeout=_TIMEOUT
        )

    def _send(self, method: str, path: str, body: object, dry_run: bool = False) -> bytes:
        query = {"dryRun": "All"} if dry_run else None
        return self._client.request(method, path, body, query=query, timeout=_TIMEOUT)


def _disrupted(note: Note) -> Mapping[str, object]:
    condition = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "PreemptionByScheduler",
        "message": f"{SCHEDULER_NAME}: {note.message}"[:LONGEST_NOTE],
        "lastTransitionTime": show_time(note.at),
    }
    return {"conditions": [condition]}


def _deletion(pod: Ref, grace: int) -> Mapping[str, object]:
    # A grace of 0 would remove the pod before its processes had ended.
    return {"gracePeriodSeconds": max(1, grace), "preconditions": {"uid": pod.uid}}
