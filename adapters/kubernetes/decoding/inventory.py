"""The objects of the input, each once, with where it came from."""

import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

import msgspec
from msgspec.structs import replace

from apportion.adapters.fields import FieldError, printable, show
from apportion.adapters.kubernetes.decoding.compaction import Compactor
from apportion.adapters.kubernetes.decoding.kinds import CLUSTER_SCOPED
from apportion.adapters.kubernetes.decoding.objects import Object, Pod
from apportion.adapters.kubernetes.decoding.workloads import PodOwner
from apportion.spec.errors import InputError

_Object = TypeVar("_Object", bound=Object, covariant=True)

_NAME = re.compile(r"[!-.0-~]{1,253}")  # Visible ASCII but the slash, which joins names here.
_VERSION = re.compile(r"[0-9]{1,100}")
_LONGEST_WARNING = 2000
_MOST_REMEMBERED = 1000
_PLANNED_AS = {
    "CronJob": "a Job with the spec of its jobTemplate",
    "RayJob": "a RayCluster with its rayClusterSpec as the spec",
    "RayService": "a RayCluster with its rayClusterConfig as the spec",
}
_log = logging.getLogger(__name__)


class Entry(msgspec.Struct, Generic[_Object], frozen=True, gc=False):
    body: _Object
    kind: str
    name: str  # With its namespace, if it has one.
    file: str
    line: int | None
    unread: str = ""  # Of a stored pod, what could not be decoded. The body holds the rest.

    @property
    def subject(self) -> str:
        return f"{self.kind} {self.name}"

    def fault(self, error: FieldError) -> InputError:
        return error.in_file(self.file, self.subject, self.line)


class Inventory:
    def __init__(self, *, watched: bool = False) -> None:
        self.is_watched = watched
        self._entries: defaultdict[type, dict[str, Entry[Any]]] = defaultdict(dict)
        self._skipped: set[tuple[str, str, str]] = set()
        self._generated: Counter[tuple[str, str, str]] = Counter()
        self._latest = datetime.fromtimestamp(0, UTC)
        self._warnings: dict[str, None] = {}
        self._compactor = Compactor()

    def of(self, kind: type[_Object]) -> Mapping[str, Entry[_Object]]:
        return self._entries[kind]

    @property
    def is_empty(self) -> bool:
        return not self._skipped and not any(self._entries.values())

    @property
    def observed(self) -> int:
        return math.floor(self._latest.timestamp())

    @property
    def skipped(self) -> dict[str, int]:
        return dict(sorted(Counter(kind for kind, _, _ in self._skipped).items()))

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(sorted(self._warnings))

    def missing(self, what: str, kinds: str) -> str:
        """Says that something is not there. Only a dump can have left it out."""
        if self.is_watched:
            return f"the cluster {what}"
        return f"the input {what}; add {kinds} to the dump"

    def warn(self, message: str) -> None:
        if (message := printable(message[:_LONGEST_WARNING])) in self._warnings:
            return
        if self.is_watched:  # No plan will show it, and tenants can cause new ones without end.
            _log.warning("%s", message)
            if len(self._warnings) >= _MOST_REMEMBERED:
                del self._warnings[next(iter(self._warnings))]
        self._warnings[message] = None

    def refuse_or_leave_out(self, entry: Entry[Object], error: FieldError) -> None:
        """What a tenant has stored in the cluster is no reason to refuse everybody's plan."""
        if not entry.body.is_stored:
            raise entry.fault(error) from None
        self.warn(f"{entry.subject} is left out: {error}")

    def skip(self, kind: str, body: Object) -> None:
        self._note_times(body)
        if kind in _PLANNED_AS and not body.is_stored:
            self.warn(f"the manifest of a {kind} stands for no pod; pass {_PLANNED_AS[kind]}")
        name = body.metadata.name or f"/{len(self._skipped)}"
        self._skipped.add((printable(kind), body.namespace, name))

    def add(self, kind: str, body: Object, file: str, line: int | None, unread: str = "") -> None:
        self._note_times(body)
        if isinstance(body, Pod):
            body = self._compactor.compact(body)
        if not body.metadata.name:
            body = self._with_generated_name(kind, body)
        name = _checked("metadata.name", body.metadata.name)
        if type(body) not in CLUSTER_SCOPED:
            name = f"{_checked('metadata.namespace', body.namespace)}/{name}"
        entries, entry = self._entries[type(body)], Entry(body, kind, name, file, line, unread)
        entries[name] = self._kept(entries[name], entry) if name in entries else entry

    def _kept(self, first: Entry[Object], second: Entry[Object]) -> Entry[Object]:
        if isinstance(first.body, PodOwner) and first.body.is_stored != second.body.is_stored:
            self.warn(f"{first.subject} is in the cluster already, so its manifest is not planned")
            return first if first.body.is_stored else second
        return _newer(first, second)

    def put(self, entry: Entry[Object]) -> None:
        """In place of any earlier version, as a watch gives them."""
        self._entries[type(entry.body)][entry.name] = entry

    def remove(self, kind: type[Object], name: str) -> None:
        self._entries[kind].pop(name, None)

    def _note_times(self, body: Object) -> None:
        self._latest = max([self._latest, *filter(None, body.times())])

    def _with_generated_name(self, kind: str, body: Object) -> Object:
        if not (prefix := body.metadata.generate_name):
            raise FieldError("metadata.name", "is required, but missing")
        self._generated[kind, body.namespace, prefix] += 1
        name = f"{prefix}{self._generated[kind, body.namespace, prefix]}"
        return replace(body, metadata=replace(body.metadata, name=name))


def _checked(field: str, name: str) -> str:
    if not _NAME.fullmatch(name):
        raise FieldError(field, f"{show(name)} is not a Kubernetes name")
    return name


def _newer(first: Entry[Object], second: Entry[Object]) -> Entry[Object]:
    versions = [each.body.metadata.resource_version for each in (first, second)]
    if all(map(_VERSION.fullmatch, versions)) and int(versions[0]) != int(versions[1]):
        return first if int(versions[0]) > int(versions[1]) else second
    if first.body == second.body or _content(first.body) == _content(second.body):
        return first
    place = first.file if first.line is None else f"{first.file}:{first.line}"
    cause = f"differs from its copy in {place}, and no resourceVersion tells which is newer"
    raise FieldError("", cause, "keep one of them")


def _content(body: Object) -> object:
    """The object without what depends on how it was printed."""
    metadata = replace(
        body.metadata, namespace=body.namespace, resource_version="", managed_fields=()
    )
    bare = replace(body, api_version="", kind="", metadata=metadata)
    return with_scalars_as_text(msgspec.to_builtins(bare))


def with_scalars_as_text(value: object) -> object:
    if isinstance(value, dict):
        return {key: with_scalars_as_text(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [with_scalars_as_text(item) for item in value]
    return str(value).lower() if isinstance(value, bool) else str(value)
