"""Holds back what the watches bring, so that a pod can be judged before its bind is seen."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import msgspec

from apportion.adapters.kubeapi.watcher import Sink
from apportion.adapters.kubernetes.decoding.objects import Object, Pod
from apportion.service.kube.writes import Ref


class PodUpdate(NamedTuple):
    """What one version of a pod says of its scheduler's work."""

    ref: Ref
    priority: int = 0
    node: str = ""
    nominated: str = ""
    waits: bool = False  # For a scheduler, and not for a gate.
    preempted: bool = False
    gone: bool = False  # Deleted, or finished.
    deleted: bool = False


class Change(NamedTuple):
    at: float
    deliver: Callable[[], None]  # Lets the informer see it.
    pod: PodUpdate | None = None
    listed: list[PodUpdate] | None = None  # Every pod. What led to this was not seen.


class ChangeBuffer:
    """Every change of every kind, in the order of arrival. None is merged with the next."""

    def __init__(self, wake: Callable[[], None], clock: Callable[[], float] = time.time) -> None:
        self.entries: deque[Change] = deque()
        self._wake, self.clock = wake, clock

    def relay(self, kind: type[Object], sink: Sink) -> Sink:
        return _BufferedSink(self, sink, of_pods=kind is Pod)

    def add(self, entry: Change) -> None:
        self.entries.append(entry)
        self._wake()


class _BufferedSink:
    def __init__(self, buffer: ChangeBuffer, sink: Sink, *, of_pods: bool) -> None:
        self._buffer, self._sink, self._of_pods = buffer, sink, of_pods

    def replace(self, objects: list[msgspec.Raw], /) -> None:
        listed = [_read_pod(raw, deleted=False) for raw in objects] if self._of_pods else None
        deliver = partial(self._sink.replace, objects)
        self._buffer.add(Change(self._buffer.clock(), deliver, listed=listed))

    def change(self, type: str, raw: msgspec.Raw, /) -> None:
        pod = _read_pod(raw, deleted=type == "DELETED") if self._of_pods else None
        self._buffer.add(Change(self._buffer.clock(), partial(self._sink.change, type, raw), pod))


# So little of a pod that one which cannot be read in full is still followed.
class _Metadata(msgspec.Struct, rename="camel"):
    name: str
    namespace: str
    uid: str
    deletion_timestamp: str | None = None


class _Spec(msgspec.Struct, rename="camel"):
    node_name: str = ""
    priority: int = 0
    scheduling_gates: tuple[object, ...] = ()


class _Condition(msgspec.Struct, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""


class _Status(msgspec.Struct, frozen=True, rename="camel"):
    phase: str = ""
    nominated_node_name: str = ""
    conditions: tuple[_Condition, ...] = ()


class _Pod(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec
    status: _Status = _Status()


_PREEMPTED = _Condition("DisruptionTarget", "True", "PreemptionByScheduler")
"""kube-scheduler writes this on a victim, and only then deletes it."""

_pods = msgspec.json.Decoder(_Pod)


def _read_pod(raw: msgspec.Raw, *, deleted: bool) -> PodUpdate:
    pod = _pods.decode(raw)
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    gone = deleted or status.phase in ("Succeeded", "Failed")
    return PodUpdate(
        Ref(f"{metadata.namespace}/{metadata.name}", metadata.uid),
        spec.priority,
        spec.node_name,
        status.nominated_node_name,
        waits=not (gone or spec.node_name or spec.scheduling_gates or metadata.deletion_timestamp),
        preempted=bool(spec.node_name) and _PREEMPTED in status.conditions,
        gone=gone,
        deleted=deleted,
    )
