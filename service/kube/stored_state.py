"""What the leader remembers, kept in one ConfigMap."""

import gzip
import logging
import time
import zlib
from collections.abc import Callable, Iterator, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from apportion.adapters.kubeapi import ApiError, Client
from apportion.core.state.observed.memory import FORMAT, Memory
from apportion.service.kube.writes import STATE_KEY, STATE_NAME, Writer
from apportion.spec.errors import InputError
from apportion.spec.model.events import Event

MOST_BYTES = 1_000_000  # A ConfigMap holds 1 MiB.

_BYTES_PER_SECOND = 500_000  # etcd keeps every version for some minutes.
_DISPENSABLE = (
    *("attempts", "places", "vacancies", "whole", "nominated"),
    *("policy", "cooldowns", "history"),
)
_MOST_UNPACKED = 256 * 2**20
_log = logging.getLogger(__name__)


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
    """A ledger that keeps no events, only the last snapshot.

    Each write is conditional on the last, so a leader that has been replaced stores nothing.
    """

    def __init__(self, client: Client, writer: Writer, namespace: str) -> None:
        self._client, self._writer, self._namespace = client, writer, namespace
        self._version: str | None = None
        self._stored, self._free_at = b"", 0.0
        self.snapshot: Callable[[], Memory] = Memory
        self.size = 0
        self.left_out: tuple[str, ...] = ()

    def take_over(self) -> int:
        """The election has done that."""
        return 0

    def read(self, start: int = 0) -> Sequence[Event]:
        return ()

    def append(self, epoch: int, length: int, events: Sequence[Event]) -> bool:
        self._save(self.snapshot())
        return True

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

    def _save(self, memory: Memory) -> None:
        """Writes only what has changed. After an error, nothing is known until the next `load`."""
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
    for part in _DISPENSABLE:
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
