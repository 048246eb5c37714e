"""What the server keeps in the ledger beside the kernel's events. These are stored formats."""

from collections.abc import Iterator, MutableMapping
from typing import TypeVar

import msgspec
from msgspec import Struct

from apportion.core.ledger.leader import Leader
from apportion.service.wire.agent import Ending
from apportion.service.wire.jobs import AttemptOutcome, JobState, Submission

_Record = TypeVar("_Record")


class JobRecord(Struct, frozen=True, kw_only=True):
    submission: Submission
    request: dict[str, int]
    run: int
    serial: int
    submitted: int


class Member(Struct, kw_only=True):
    """One task of an attempt."""

    node: str
    instance: str | None = None  # The only agent that has been told to start it.
    seen: int | None = None  # The sequence of the first Sync that held it.
    checkpoints: int = 0
    ending: Ending | None = None


class Eviction(Struct, frozen=True, kw_only=True):
    at: int
    reason: str
    for_job: str | None = None


class AttemptRecord(Struct, kw_only=True):
    """It has an `outcome` from when it must stop, and has `ended` when every member is gone."""

    number: int
    fence: int
    started: int
    grace: int
    members: list[Member]
    peers: tuple[str, ...]
    port: int | None = None
    outcome: AttemptOutcome | None = None
    message: str = ""
    exit_code: int | None = None
    eviction: Eviction | None = None
    ended: int | None = None


class Progress(Struct, kw_only=True):
    attempts: list[AttemptRecord] = []
    cancelled: bool = False
    ended: int | None = None
    result: JobState | None = None
    message: str = ""


class NodeRecord(Struct, frozen=True, kw_only=True):
    instance: str
    resources: dict[str, int]
    labels: dict[str, str]
    address: str
    pressure: str | None = None
    left: bool = False
    silent: bool = False
    cordoned: bool = False
    draining: bool = False


class RecordTable(MutableMapping[str, _Record]):
    """The records of one kind. One that is changed in place must be assigned again."""

    def __init__(self, leader: Leader, kind: str, record: type[_Record]) -> None:
        self._leader, self._kind = leader, kind
        decode = msgspec.json.Decoder(record).decode
        self._values = {k: decode(v) for k, v in leader.books.records.get(kind, {}).items()}
        self._changed: dict[str, None] = {}

    def __getitem__(self, key: str) -> _Record:
        return self._values[key]

    def __setitem__(self, key: str, value: _Record) -> None:
        self._values[key], self._changed[key] = value, None

    def __delitem__(self, key: str) -> None:
        del self._values[key]
        self._changed[key] = None

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def store(self, now: int) -> None:
        """Once a batch, however often a record has changed in it."""
        for key in self._changed:
            value = msgspec.json.encode(self._values[key]) if key in self._values else None
            self._leader.put(now, self._kind, key, value)
        self._changed.clear()
