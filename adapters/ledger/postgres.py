"""A ledger's database in PostgreSQL, shared by a leader and its standbys."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import psycopg

from apportion.adapters.ledger.database import Run, damaged
from apportion.adapters.ledger.postgres_url import parse_url
from apportion.core.ledger.store import StoreError

PATIENCE_SECONDS = 20.0  # For a whole transaction, by this machine's clock.

_DEFAULTS = {"application_name": "apportion", "connect_timeout": "5", "tcp_user_timeout": "10000"}
_SETTINGS = """
    SELECT set_config('idle_in_transaction_session_timeout', '10s', false),
        set_config('lock_timeout', '15s', false),
        set_config('synchronous_commit',
            replace(current_setting('synchronous_commit'), 'off', 'on'), false)
"""
_TABLES = """
    SELECT relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE nspname = current_schema() AND relkind IN ('r', 'p')
        AND pg_class.oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e')
"""
# A leader that is paused in mid-transaction holds the head's row lock. The server's own time-outs
# miss one that stopped halfway through sending a statement.
_END_STUCK_WRITERS = """
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE relation = 'apportion_head'::regclass AND datname = current_database()
        AND mode = 'RowExclusiveLock' AND usename = session_user
        AND xact_start < clock_timestamp() - make_interval(secs => ?)
"""
_SCHEMA_LOCK = int.from_bytes(b"apportio")


class PostgresDatabase:
    blob = "BYTEA"
    clock = "extract(epoch FROM clock_timestamp())"

    def __init__(self, url: str, *, read_only: bool) -> None:
        self.name, given = parse_url(url)
        # A replica's answers may be old, so a server never takes one's word.
        role = {} if read_only else {"target_session_attrs": "read-write"}
        self._parameters: dict[str, Any] = {**_DEFAULTS, **given, **role, "client_encoding": "utf8"}
        self._read_only = read_only
        self._mutex = threading.RLock()
        self._connection: psycopg.Connection[Any] | None = None

    def reading(self) -> AbstractContextManager[Run]:
        return self._transaction("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def writing(self) -> AbstractContextManager[Run]:
        access = "READ ONLY" if self._read_only else "READ WRITE"
        return self._transaction(f"BEGIN ISOLATION LEVEL READ COMMITTED {access}")

    def inspecting(self) -> AbstractContextManager[None]:
        return nullcontext()

    def tables(self, run: Run) -> set[str]:
        return {name for (name,) in run(_TABLES)}

    def lock_schema(self, run: Run) -> None:
        run("SELECT pg_advisory_xact_lock(?)", _SCHEMA_LOCK)

    def vacant_epoch(self, silence: float) -> int | None:
        """Time for which the database was down is not held against the leader."""
        with self.writing() as run:
            vacant = run(
                f"SELECT epoch FROM apportion_head WHERE heartbeat IS NULL OR {self.clock} - ?"
                " >= greatest(heartbeat, extract(epoch FROM pg_postmaster_start_time()))",
                silence,
            )
            if vacant:
                run(_END_STUCK_WRITERS, silence / 2)
        return int(vacant[0][0]) if vacant else None

    def close(self) -> None:
        with self._mutex:
            if connection := self._connection:
                self._connection = None
                connection.close()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Run]:
        with self._mutex:
            try:
                fresh = self._connection is None
                connection = self._connection = self._connection or psycopg.connect(
                    autocommit=True, prepare_threshold=None, **self._parameters
                )

                def run(sql: str, *values: object) -> list[Any]:
                    cursor = connection.execute(sql.replace("?", "%s"), values, binary=True)
                    return cursor.fetchall() if cursor.description else []

                with _deadline(connection.fileno()):
                    if fresh:
                        run(_SETTINGS)
                    run(begin)
                    yield run
                    run("COMMIT")
            except BaseException as error:
                self.close()  # Which also rolls back.
                if isinstance(error, psycopg.Error | OSError):
                    raise self._explained(error) from None
                raise

    def _explained(self, error: Exception) -> Exception:
        text = " ".join(str(error).partition("\n")[0].split())
        broken = psycopg.errors.UndefinedColumn, psycopg.errors.UndefinedTable
        if isinstance(error, (*broken, psycopg.errors.DataCorrupted)):
            return damaged(self.name, f"PostgreSQL says {text!r}")
        return StoreError(f"{self.name}: {text}")


@contextmanager
def _deadline(descriptor: int) -> Iterator[None]:
    """Cuts the connection to a server that stays connected but never answers."""

    def cut() -> None:
        with suppress(OSError):
            line.shutdown(socket.SHUT_RDWR)

    with socket.socket(fileno=os.dup(descriptor)) as line:
        timer = threading.Timer(PATIENCE_SECONDS, cut)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
