"""The status of Volcano's PodGroups. Its own and Kubeflow's controllers make no pod without it."""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

import msgspec

from apportion.adapters.kubeapi import ApiError, Client, KubeError
from apportion.adapters.kubeapi.watcher import Sink
from apportion.adapters.kubernetes.decoding.objects import Object
from apportion.service.kube.effects.group_watch import Group, GroupWatch, Member, Status
from apportion.service.kube.writes import Writer

REQUESTS_PER_SECOND = 20

_IDLE = 0.5
_RETRY_AFTER = 5.0
_WAITING_OWNERS = re.compile(r"(batch\.volcano\.sh|kubeflow\.org)/v[0-9a-z]+")
_log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Record:
    """What this leader has learnt of a group, and done to it."""

    uid: str
    owner_names_us: bool | None = None
    written: Status | None = None
    sent: Status | None = None  # It may have been written though no answer came.
    written_over: str = ""  # The version.
    is_contested: bool = False


class GroupStatus:
    def __init__(
        self, client: Client, writer: Writer, scheduler_name: str, *, leads: Callable[[], bool]
    ) -> None:
        self._client, self._writer, self._leads = client, writer, leads
        self._scheduler_name = scheduler_name
        self._watch = GroupWatch()
        self._records: dict[str, _Record] = {}
        self._retries: dict[str, float] = {}
        self._last_failure = ""
        self._closed = threading.Event()
        threading.Thread(target=self._run, name="groups", daemon=True).start()

    def relay(self, kind: type[Object], sink: Sink) -> Sink:
        return self._watch.relay(kind, sink)

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        while not self._closed.wait(_IDLE):
            now = time.monotonic()
            due = {name for name, at in self._retries.items() if at <= now}
            for name in sorted(due | self._watch.take_changed()):
                self._retries.pop(name, None)
                try:
                    self._review(name)
                except KubeError as error:
                    self._retries[name] = time.monotonic() + _RETRY_AFTER
                    self._complain(name, error)
                except Exception:
                    _log.exception("cannot review the PodGroup %s; please report this", name)

    def _review(self, name: str) -> None:
        group, members = self._watch.look_up(name)
        if group is None:
            self._records.pop(name, None)
            return
        if not (record := self._records.get(name)) or record.uid != group.metadata.uid:
            record = self._records[name] = _Record(group.metadata.uid)
        version = group.metadata.resource_version
        if record.is_contested or version == record.written_over:
            return
        # Only Volcano's scheduler writes conditions. It looks after every group, ours too.
        if group.status == record.sent:
            record.written = record.sent
        is_overwritten = bool(group.status.phase) and record.written not in (None, group.status)
        record.is_contested = is_overwritten or bool(group.status.conditions)
        status = status_of(group.spec.min_member, members)
        if record.is_contested or status == group.status:
            return
        if self._is_ours(group, members, record) and self._take_turn():
            record.sent = status
            counts = {key: getattr(status, key) for key in ("running", "succeeded", "failed")}
            self._writer.patch(
                _path(
                    group.api_version, group.metadata.namespace, "podgroups", group.metadata.name
                ),
                {
                    "metadata": {"resourceVersion": version},
                    "status": {"phase": status.phase, **counts},
                },
            )
            record.written, record.written_over = status, version

    def _is_ours(self, group: Group, members: list[Member], record: _Record) -> bool:
        if members:
            return all(member.scheduler == self._scheduler_name for member in members)
        if record.written is not None:
            return True
        if record.owner_names_us is None:
            record.owner_names_us = set(self._named_by_owner(group)) == {self._scheduler_name}
        return record.owner_names_us

    def _named_by_owner(self, group: Group) -> Iterator[str]:
        for owner in group.metadata.owner_references:
            if not (_WAITING_OWNERS.fullmatch(owner.api_version) and self._take_turn()):
                continue
            plural = f"{owner.kind.lower()}s"
            path = _path(owner.api_version, group.metadata.namespace, plural, owner.name)
            try:
                body = self._client.request("GET", path)
            except ApiError as error:
                if error.status not in (403, 404):
                    raise
                self._complain(f"{group.metadata.namespace}/{group.metadata.name}", error)
            else:
                with suppress(msgspec.DecodeError):
                    yield from msgspec.json.decode(body, type=_Owner).schedulers()

    def _take_turn(self) -> bool:
        return not self._closed.wait(1 / REQUESTS_PER_SECOND) and self._leads()

    def _complain(self, name: str, error: KubeError) -> None:
        is_overtaken = isinstance(error, ApiError) and error.status in (404, 409)
        if not is_overtaken and (failure := str(error)[:30]) != self._last_failure:
            self._last_failure = failure
            _log.warning("cannot write the status of the PodGroup %s: %s", name, error)


def status_of(min_member: int, members: list[Member]) -> Status:
    """Never Pending, or the controller would replace no pod. It is the pods that queue."""
    placed = [member.phase for member in members if member.is_bound]
    running, succeeded, failed = map(placed.count, ("Running", "Succeeded", "Failed"))
    phase = "Completed" if succeeded + failed == len(members) else "Running"
    return Status(
        phase if len(placed) >= max(1, min_member) else "Inqueue", running, succeeded, failed
    )


def _path(api_version: str, namespace: str, plural: str, name: str) -> str:
    return f"/apis/{api_version}/namespaces/{namespace}/{quote(plural, '')}/{quote(name, '')}"


class _PodSpec(msgspec.Struct, rename="camel", frozen=True):
    scheduler_name: str = ""


class _Template(msgspec.Struct, frozen=True):
    spec: _PodSpec = _PodSpec()


class _Role(msgspec.Struct):
    template: _Template = _Template()


class _Owner(msgspec.Struct):
    """A Volcano Job, or one of Kubeflow's."""

    spec: dict[str, msgspec.Raw]

    def schedulers(self) -> set[str]:
        decode, roles = msgspec.json.decode, list[_Role]()
        for key, raw in self.spec.items():
            if key == "tasks":
                roles += decode(raw, type=list[_Role])
            elif key.endswith("ReplicaSpecs"):
                roles += decode(raw, type=dict[str, _Role]).values()
        default = decode(self.spec.get("schedulerName", b'""'), type=str)
        return {role.template.spec.scheduler_name or default for role in roles}
