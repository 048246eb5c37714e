"""Volcano's PodGroups and their pods, finished ones too, read off the informer's watches."""

import threading
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from apportion.adapters.kubeapi.watcher import Sink
from apportion.adapters.kubernetes.decoding.kinds import type_of
from apportion.adapters.kubernetes.decoding.objects import Object, Pod
from apportion.adapters.kubernetes.served import name_in


class Status(Struct, frozen=True):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    conditions: tuple[object, ...] = ()


class _Owner(Struct, frozen=True, rename="camel"):
    api_version: str
    kind: str
    name: str


class _Annotations(Struct, frozen=True):
    group: str = field(default="", name="scheduling.k8s.io/group-name")
    volcano_group: str = field(default="", name="scheduling.volcano.sh/group-name")


class _Metadata(Struct, frozen=True, rename="camel"):
    namespace: str
    name: str
    uid: str
    resource_version: str
    annotations: _Annotations = _Annotations()
    owner_references: tuple[_Owner, ...] = ()


class _Spec(Struct, frozen=True, rename="camel"):
    min_member: int = 0
    scheduler_name: str = ""
    node_name: str = ""


class Group(Struct, frozen=True, rename="camel"):
    api_version: str
    metadata: _Metadata
    spec: _Spec = _Spec()
    status: Status = Status()


class _PodStatus(Struct, frozen=True):
    phase: str = ""


class _Pod(Struct, frozen=True):
    metadata: _Metadata
    spec: _Spec
    status: _PodStatus = _PodStatus()


class Member(NamedTuple):
    scheduler: str
    is_bound: bool
    phase: str


_groups, _pods = msgspec.json.Decoder(Group), msgspec.json.Decoder(_Pod)


class _Tap:
    """Passes everything on. `put` gets each object, or None once gone, and says if it keeps it."""

    def __init__(
        self, sink: Sink, put: Callable[[str, msgspec.Raw | None], bool], lock: threading.Lock
    ) -> None:
        self._sink, self._put, self._lock = sink, put, lock
        self._kept: set[str] = set()
        self.is_listed = False

    def replace(self, objects: list[msgspec.Raw], /) -> None:
        self._sink.replace(objects)
        present = {name_in(raw): raw for raw in objects}
        with self._lock:
            changes = dict.fromkeys(self._kept) | present
            self._kept = {name for name, raw in changes.items() if self._put(name, raw)}
            self.is_listed = True

    def change(self, type: str, raw: msgspec.Raw, /) -> None:
        self._sink.change(type, raw)
        name = name_in(raw)
        with self._lock:
            is_kept = self._put(name, None if type == "DELETED" else raw)
            (self._kept.add if is_kept else self._kept.discard)(name)


class GroupWatch:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._taps: list[_Tap] = []
        self._groups: dict[str, Group] = {}
        self._members: defaultdict[str, dict[str, Member]] = defaultdict(dict)
        self._group_of: dict[str, str] = {}
        self._changed: set[str] = set()

    def relay(self, kind: type[Object], sink: Sink) -> Sink:
        if kind not in (Pod, type_of("scheduling.volcano.sh/v1beta1", "PodGroup")):
            return sink
        tap = _Tap(sink, self._put_pod if kind is Pod else self._put_group, self._lock)
        self._taps.append(tap)
        return tap

    def take_changed(self) -> set[str]:
        """Nothing until the pods are listed, or a group would seem to have none."""
        with self._lock:
            if len(self._taps) < 2 or not all(tap.is_listed for tap in self._taps):
                return set()
            changed, self._changed = self._changed, set()
        return changed

    def look_up(self, name: str) -> tuple[Group | None, list[Member]]:
        with self._lock:
            return self._groups.get(name), list(self._members.get(name, {}).values())

    def _put_group(self, name: str, raw: msgspec.Raw | None) -> bool:
        self._changed.add(name)
        self._groups.pop(name, None)
        try:
            self._groups.update({} if raw is None else {name: _groups.decode(raw)})
        except msgspec.ValidationError:
            return False
        return raw is not None

    def _put_pod(self, name: str, raw: msgspec.Raw | None) -> bool:
        if group := self._group_of.pop(name, None):
            self._changed.add(group)
            del self._members[group][name]
            if not self._members[group]:
                del self._members[group]
        if raw is None:
            return False
        pod = _pods.decode(raw)
        if not (marker := pod.metadata.annotations.group or pod.metadata.annotations.volcano_group):
            return False
        group = self._group_of[name] = f"{pod.metadata.namespace}/{marker}"
        member = Member(pod.spec.scheduler_name, bool(pod.spec.node_name), pod.status.phase)
        self._members[group][name] = member
        self._changed.add(group)
        return True
