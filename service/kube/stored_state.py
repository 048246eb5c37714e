"""What the scheduler knows that the cluster's objects do not say, kept in one ConfigMap."""

import gzip
import logging
import time
import zlib
from collections.abc import Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from apportion.adapters.kubeapi import ApiError, Client
from apportion.service.kube.writes import STATE_KEY, STATE_NAME, Writer
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import Past, Promise

FORMAT = 1
MOST_BYTES = 1_000_000  # A ConfigMap holds 1 MiB.

_BYTES_PER_SECOND = 500_000  # etcd keeps every version for some minutes.
_MOST_UNPACKED = 256 * 2**20
_log = logging.getLogger(__name__)


class Attempt(Struct, frozen=True, array_like=True, gc=False):
    """What the kernel has recorded of a bound pod, as in Task."""

    started: int | None
    until: int | None = None
    on_promise: bool = False
    borrows: bool = False
    judged: int | None = None


class Pledge(Struct, frozen=True):
    promise: Promise
    uids: dict[str, str]  # By the name of the pod.


class Unsettled(Struct):
    """A gang that is being bound or evicted, one write at a time, or that has lost a node."""

    starting: bool
    members: dict[str, str]  # The uids of those to evict, lost, or not yet known to be bound.
    deadline: int | None  # None until a lost member is gone.
    lost: bool = False
    was_split: bool = False  # It may have been partial before these evictions.


class Cooldown(Struct):
    """An eviction that holds back the pod which replaces its victim."""

    job: str
    victim: str
    at: int
    seconds: int
    gone: int  # When the victim left or, until it `has_left`, when it should.
    has_left: bool = False


class Memory(Struct, kw_only=True):
    format: int = FORMAT
    policy: str | None = None  # The text of the one in force.
    promises: dict[str, Pledge] = {}  # Each stays until its pods are seen to be bound.
    lanes: dict[str, int] = {}
    history: dict[str, Past] = {}
    gangs: dict[str, Unsettled] = {}
    # These go by the pod's uid.
    attempts: dict[str, Attempt] = {}
    nominated: dict[str, str] = {}
    cooldowns: dict[str, Cooldown] = {}


class TooLargeError(Exception):
    """Even what cannot be left out does not fit."""


class _Header(Struct):
    format: int


class _Metadata(Struct, rename="camel"):
    resource_version: str


class _ConfigMap(Struct, rename="camel"):
    metadata: _Metadata
    binary_data: dict[str, bytes] = {}


class Store:
    """Each write is conditional on the last, so a leader that has been replaced stores nothing."""

    def __init__(self, client: Client, writer: Writer, namespace: str) -> None:
        self._client, self._writer, self._namespace = client, writer, namespace
        self._version: str | None = None
        self._stored, self._free_at = b"", 0.0
        self.size = 0
        self.left_out: tuple[str, ...] = ()

    def load(self) -> Memory:
        """Raises InputError for a state that is damaged or newer, and leaves it as it is."""
        path = f"/api/v1/namespaces/{self._namespace}/configmaps/{STATE_NAME}"
        try:
            found = msgspec.json.decode(self._client.request("GET", path), type=_ConfigMap)
        except ApiError as error:
            if error.status != 404:
                raise
            return Memory()
        self._version = found.metadata.resource_version
        source = f"ConfigMap {self._namespace}/{STATE_NAME}"
        return unpack(found.binary_data.get(STATE_KEY, b""), source)

    def save(self, memory: Memory) -> None:
        """Writes only what has changed. After an error, nothing is known until the next `load`."""
        # The rest are what a pod's own start time gives.
        attempts = {
            uid: each
            for uid, each in memory.attempts.items()
            if each.until is not None or each.on_promise or each.borrows
        }
        memory = replace(memory, attempts=attempts)
        if (text := msgspec.json.encode(memory)) == self._stored:
            return
        data, left_out = pack(memory)
        if left_out and left_out != self.left_out:
            _log.warning("the state is too large, so a restart will lose: %s", ", ".join(left_out))
        time.sleep(max(0, self._free_at - time.monotonic()))
        self._version = self._writer.store(data, self._version)
        self._stored, self.size, self.left_out = text, len(data), left_out
        self._free_at = time.monotonic() + len(data) / _BYTES_PER_SECOND


def pack(memory: Memory) -> tuple[bytes, tuple[str, ...]]:
    """As much as fits, and the parts that were left out for that."""
    for smaller, left_out in _ever_smaller(memory):
        if len(data := gzip.compress(msgspec.json.encode(smaller), 3, mtime=0)) <= MOST_BYTES:
            return data, left_out
    raise TooLargeError(f"promises and gangs alone take more than {MOST_BYTES:,} bytes")


def _ever_smaller(memory: Memory) -> Iterator[tuple[Memory, tuple[str, ...]]]:
    left_out: tuple[str, ...] = ()
    yield memory, left_out
    for part in ("attempts", "nominated", "policy", "cooldowns", "history"):
        if getattr(memory, part):
            memory, left_out = replace(memory, **{part: getattr(Memory(), part)}), (*left_out, part)
            yield memory, left_out


def unpack(data: bytes, source: str) -> Memory:
    try:
        unpacker = zlib.decompressobj(wbits=31)
        text = unpacker.decompress(data, _MOST_UNPACKED)
        if not unpacker.eof:
            raise zlib.error("it is cut short")
        if (found := msgspec.json.decode(text, type=_Header).format) != FORMAT:
            cause = f"it has format {found}, and this version reads only {FORMAT}"
            raise InputError(source, cause, fix="run the version of apportion that wrote it")
        return msgspec.json.decode(text, type=Memory)
    except (zlib.error, msgspec.DecodeError, UnicodeError, RecursionError) as error:
        fix = "restore it, or delete it to start without promises and history"
        raise InputError(source, f"it is damaged ({error})", fix=fix) from None
