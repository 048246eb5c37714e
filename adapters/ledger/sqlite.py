"""A ledger's database in one private SQLite file, with a write-ahead log and an fsync a commit."""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from apportion.adapters.ledger.chain import read_head
from apportion.adapters.ledger.database import Run, damaged, foreign
from apportion.core.ledger.store import StoreError
from apportion.spec.errors import InputError

_BUSY_SECONDS = 10
_SMALLEST_PAGE = 512
_LOG_BYTES = 16 << 20  # What the write-ahead log shrinks to after a large snapshot.


class SqliteDatabase:
    blob = "BLOB"
    clock = "NULL"  # A lock on a file shows that the leader lives.

    def __init__(self, path: str, *, read_only: bool) -> None:
        self.name, self._read_only = path, read_only
        self._mutex = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._leadership: int | None = None
        self._inspecting = False
        try:
            self._path = Path(os.path.realpath(path))
            self._check_file()
            if not read_only:
                _create(self._path)
            self._path.stat()
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(path, f"cannot open the ledger: {cause}") from None

    def reading(self) -> AbstractContextManager[Run]:
        return self._transaction("BEGIN")

    def writing(self) -> AbstractContextManager[Run]:
        return self._transaction("BEGIN IMMEDIATE")

    @contextmanager
    def inspecting(self) -> Iterator[None]:
        """A connection that may write would fold the log into the file as it closed."""
        self._inspecting = True
        try:
            yield
        finally:
            self._inspecting = False
            self._disconnect()

    def tables(self, run: Run) -> set[str]:
        return {name for (name,) in run("SELECT name FROM sqlite_master")}

    def lock_schema(self, run: Run) -> None:
        """Every write here excludes all others."""

    def vacant_epoch(self, silence: float) -> int | None:
        """Silence is not enough: a paused leader could be holding the file's only write lock."""
        with self.reading() as run:
            if self._leadership is None:
                # Not the ledger itself: closing that would drop SQLite's own locks on it.
                lock = os.open(self._beside(".lock"), os.O_RDWR | os.O_CREAT, 0o600)
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    os.close(lock)
                    return None
                self._leadership = lock
            return read_head(self, run)[0]

    def close(self) -> None:
        with self._mutex:
            self._disconnect()
            if self._leadership is not None:
                os.close(self._leadership)
                self._leadership = None

    def _check_file(self) -> None:
        """SQLite would take a stump for a new database, and would delete a log that has none."""
        if self._path.exists() and not self._path.is_file():
            raise InputError(self.name, "a ledger must be a regular file", fix="name a file")
        log, size = _size(self._beside("-wal")), _size(self._path)
        if 0 < size < _SMALLEST_PAGE:
            raise foreign(self.name)
        if log and not size:
            fix = f"restore it from a backup, or remove {self.name}-wal to start afresh"
            raise damaged(self.name, "only its write-ahead log is there", fix)

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Run]:
        with self._mutex:
            try:
                connection = self._connection = self._connection or self._connect()
                connection.execute(begin)
                try:
                    yield lambda sql, *values: connection.execute(sql, values).fetchall()
                    connection.commit()
                finally:
                    connection.rollback()
            except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
                self._disconnect()
                raise self._explained(error) from None

    def _connect(self) -> sqlite3.Connection:
        writes = not (self._read_only or self._inspecting)
        query = "mode=rw" if writes else "mode=ro"
        at_rest = not self._beside("-wal").exists()
        if not writes and at_rest and (self._inspecting or not self._may_share()):
            query += "&immutable=1"  # Or SQLite would make a log beside it, even to read.
        if writes:
            for each in (self._path, self._beside("-wal"), self._beside("-shm")):
                with suppress(FileNotFoundError):
                    if each.stat().st_mode & 0o077:
                        each.chmod(0o600)
        connection = sqlite3.connect(
            f"{self._path.as_uri()}?{query}",
            uri=True,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            if writes:
                _make_durable(connection)
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _may_share(self) -> bool:
        return os.access(self._path.parent, os.W_OK)

    def _beside(self, ending: str) -> Path:
        return self._path.with_name(self._path.name + ending)

    def _disconnect(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.close()

    def _explained(self, error: Exception) -> Exception:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            return foreign(self.name)
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR) or isinstance(error, ValueError):
            return damaged(self.name, f"SQLite says {str(error)!r}")
        return StoreError(f"{self.name}: {error}")


def _make_durable(connection: sqlite3.Connection) -> None:
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")  # Or macOS leaves the data in the drive's cache.
    connection.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            # Of two that make this change at once, one is refused without any wait.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def _create(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
