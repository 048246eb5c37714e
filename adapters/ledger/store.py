"""A ledger in a database: the conditional append, snapshots, and the choice of a leader."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Self, TypeVar

from apportion.adapters.ledger import chain, schema
from apportion.adapters.ledger.codec import EVENTS, SNAPSHOT, Codec
from apportion.adapters.ledger.database import Database, Run, damaged
from apportion.core.ledger.snapshot import Snapshot
from apportion.core.ledger.store import StoreError
from apportion.spec.model.events import Event

HEARTBEAT_SECONDS = 1.0
SILENCE_SECONDS = 6.0
_CHECKED_EVENTS = 1_000_000  # How far back opening checks, so that it takes a bounded time.

_Value = TypeVar("_Value")


class Ledger:
    """A LedgerStore and a SnapshotStore. Any thread may call it.

    A method raises StoreError for a failure that may pass, and connects again when next called.
    It raises InputError on finding the ledger damaged, or taken over by a newer version.

    A server is a standby until `claim` gives it an epoch:

        replica = Replica(ledger)
        while (epoch := ledger.claim()) is None:
            replica.catch_up()
            sleep(HEARTBEAT_SECONDS)
        leader = Leader(ledger, clock(), lease_seconds, epoch=epoch, replica=replica)

    From the claim on, it calls `heartbeat` every HEARTBEAT_SECONDS.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self.name = database.name  # Without any password.
        self._claimed: int | None = None

    def take_over(self) -> int:
        with self._database.writing() as run:
            return self._raise_epoch(run)

    def claim(self, silence: float = SILENCE_SECONDS) -> int | None:
        """Take over only if the leader is gone. Of standbys that try at once, one gets an epoch.

        On PostgreSQL it is gone once it has closed the ledger or been silent for so many seconds;
        on SQLite, once it has closed the ledger or its process has ended.
        """
        if (vacant := self._database.vacant_epoch(silence)) is None:
            return None
        with self._database.writing() as run:
            if not self._beat(run, vacant):
                return None
            epoch = self._raise_epoch(run)
        self._claimed = epoch
        return epoch

    def heartbeat(self, epoch: int) -> bool:
        """Tell standbys that this leader lives. False if it has been deposed."""
        with self._database.writing() as run:
            return self._beat(run, epoch)

    def append(self, epoch: int, length: int, events: Sequence[Event]) -> bool:
        """With no events it only tests the condition, and writes nothing."""
        if not events:
            with self._database.reading() as run:
                latest, end = chain.read_head(self._database, run)
            return (latest, end.length) == (epoch, length)
        body, after = self._encode(EVENTS, list(events)), length + len(events)
        with self._database.writing() as run:
            if (previous := self._lock_head(run, epoch, length)) is None:
                return False
            digest = chain.digest_of(previous, after, epoch, body)
            run("INSERT INTO apportion_batches VALUES (?, ?, ?, ?)", after, epoch, body, digest)
            run("UPDATE apportion_head SET length = ?, digest = ?", after, digest)
        return True

    def read(self, start: int = 0) -> Sequence[Event]:
        return list(self.stream(start))

    def stream(self, start: int = 0) -> Iterator[Event]:
        """It ends where the ledger did when it began."""
        for first, after, body in self._walk(start):
            events = self._decode(EVENTS, body, f"the events from {first:,} on")
            if len(events) != after - first:
                raise damaged(self.name, f"the events from {first:,} on are miscounted")
            yield from events[max(0, start - first) :]

    def save_snapshot(self, epoch: int, length: int, snapshot: Snapshot) -> bool:
        body = self._encode(SNAPSHOT, snapshot)
        with self._database.writing() as run:
            if (previous := self._lock_head(run, epoch, length)) is None:
                return False
            digest = chain.digest_of(previous, length, 0, body)
            run("DELETE FROM apportion_snapshot")
            run("INSERT INTO apportion_snapshot VALUES (?, ?, ?)", length, body, digest)
        return True

    def load_snapshot(self) -> tuple[int, Snapshot] | None:
        saved = self._saved()
        return saved and (saved[0], self._decode(SNAPSHOT, saved[1], "its snapshot"))

    def check(self) -> None:
        """Verify the head, the snapshot and the checksums of the latest events."""
        with self._database.reading() as run:
            epoch, end = chain.read_head(self._database, run)
            last = run("SELECT length, epoch FROM apportion_batches ORDER BY length DESC LIMIT 1")
        saved = self._saved()
        deque(self._walk(min(saved[0] if saved else 0, end.length - _CHECKED_EVENTS)), maxlen=0)
        if last and (last[0][0] != end.length or last[0][1] > epoch):
            raise damaged(self.name, "its head does not match its last events")

    def close(self) -> None:
        """A standby need not wait for a leader that has closed the ledger."""
        if (epoch := self._claimed) is not None:
            self._claimed = None
            with suppress(StoreError), self._database.writing() as run:
                run("UPDATE apportion_head SET heartbeat = NULL WHERE epoch = ?", epoch)
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _raise_epoch(self, run: Run) -> int:
        run(f"UPDATE apportion_head SET epoch = epoch + 1, heartbeat = {self._database.clock}")
        schema.require_current(self._database, run)
        schema.stamp(run)
        return chain.read_head(self._database, run)[0]

    def _beat(self, run: Run, epoch: int) -> bool:
        update = f"UPDATE apportion_head SET heartbeat = {self._database.clock}"
        return bool(run(f"{update} WHERE epoch = ? RETURNING epoch", epoch))

    def _lock_head(self, run: Run, epoch: int, length: int) -> bytes | None:
        """The last digest, if the condition holds. It then holds until the transaction ends."""
        update = f"UPDATE apportion_head SET heartbeat = {self._database.clock}"
        rows = run(f"{update} WHERE epoch = ? AND length = ? RETURNING digest", epoch, length)
        return bytes(rows[0][0]) if rows else None

    def _walk(self, start: int) -> Iterator[tuple[int, int, bytes]]:
        with self._database.reading() as run:
            schema.require_current(self._database, run)
            _, end = chain.read_head(self._database, run)
            link = chain.link_before(self._database, run, min(start, end.length))
        return chain.walk(self._database, link, end)

    def _saved(self) -> tuple[int, bytes] | None:
        with self._database.reading() as run:
            schema.require_current(self._database, run)
            match run("SELECT length, body, digest FROM apportion_snapshot"):
                case []:
                    return None
                case [(int(length), bytes(body), digest)]:
                    link = chain.link_before(self._database, run, length)
                    if digest == chain.digest_of(link.digest, length, 0, body):
                        return length, body
        fix = "restore it from a backup, or run `DELETE FROM apportion_snapshot` to replay it all"
        raise damaged(self.name, "its snapshot does not match its checksum", fix)

    def _encode(self, codec: Codec[_Value], value: _Value) -> bytes:
        try:
            return codec.encode(value)
        except ValueError as error:
            raise StoreError(f"{self.name}: a value cannot be stored: {error}") from None

    def _decode(self, codec: Codec[_Value], body: bytes, what: str) -> _Value:
        try:
            return codec.decode(body)
        except ValueError as error:
            raise damaged(self.name, f"{what} cannot be read ({error})") from None
