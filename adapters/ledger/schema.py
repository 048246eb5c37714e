"""The tables, their version, and the migrations that lead to it."""

import zlib
from collections.abc import Callable
from functools import cache

from apportion.adapters.ledger.chain import ORIGIN
from apportion.adapters.ledger.database import Database, Run, damaged, foreign
from apportion.adapters.ledger.vocabulary import known_words
from apportion.spec.errors import InputError

_TABLES = {"apportion_format", "apportion_head", "apportion_batches", "apportion_snapshot"}


def _create(database: Database, run: Run) -> None:
    number, blob = "BIGINT NOT NULL", f"{database.blob} NOT NULL"
    run(f"CREATE TABLE apportion_format (version {number}, vocabulary {blob})")
    run(
        f"CREATE TABLE apportion_head (epoch {number}, length {number}, digest {blob},"
        " heartbeat DOUBLE PRECISION)"
    )
    run(
        f"CREATE TABLE apportion_batches (length BIGINT PRIMARY KEY, epoch {number},"
        f" body {blob}, digest {blob})"
    )
    run(f"CREATE TABLE apportion_snapshot (length {number}, body {blob}, digest {blob})")
    run("INSERT INTO apportion_format VALUES (0, ?)", b"")
    run("INSERT INTO apportion_head VALUES (0, 0, ?, NULL)", ORIGIN)


# The nth leads from version n - 1 to version n. One that is released never changes.
MIGRATIONS: list[Callable[[Database, Run], None]] = [_create]
VERSION = len(MIGRATIONS)


def version_of(database: Database) -> int:
    """0 where there is no ledger yet. Raises InputError for one that this version cannot use."""
    with database.reading() as run:
        return _version(database, run)


def migrate(database: Database) -> None:
    """All the steps or none. It ends the epoch, since an older leader must not write on."""
    with database.writing() as run:
        database.lock_schema(run)
        version = _version(database, run)
        if version == VERSION:
            return
        if version:
            run("UPDATE apportion_head SET epoch = epoch + 1")
        for step in MIGRATIONS[version:]:
            step(database, run)
        stamp(run)


def stamp(run: Run) -> None:
    run("UPDATE apportion_format SET version = ?, vocabulary = ?", VERSION, _vocabulary())


def require_current(database: Database, run: Run) -> None:
    """A newer server may have taken over since the ledger was opened."""
    if (version := _readable_version(database, run)) != VERSION:
        raise not_current(database, version)


def not_current(database: Database, version: int) -> InputError:
    if not version:
        return InputError(database.name, "there is no ledger here", fix="give the --state of serve")
    cause = f"the ledger has format {version}, and this version reads format {VERSION}"
    return InputError(database.name, cause, fix="start `apportion serve` on it, which migrates it")


def _version(database: Database, run: Run) -> int:
    if not (tables := database.tables(run)):
        return 0
    if not tables & _TABLES:
        raise foreign(database.name)
    version = _readable_version(database, run) if "apportion_format" in tables else VERSION
    if version == VERSION and (missing := _TABLES - tables):
        raise damaged(database.name, f"the table {min(missing)} is missing")
    return version


def _readable_version(database: Database, run: Run) -> int:
    match run("SELECT version, vocabulary FROM apportion_format"):
        case [(int(version), _)] if version > VERSION:
            raise _newer(database, f"has format {version}, and this version reads up to {VERSION}")
        case [(int(version), bytes(vocabulary))] if version > 0:
            if version == VERSION and vocabulary != _vocabulary():
                _check_words(database, vocabulary)
            return version
    raise damaged(database.name, "its format is not recorded")


def _check_words(database: Database, vocabulary: bytes) -> None:
    try:
        words = zlib.decompress(vocabulary).decode().split("\n")
    except (zlib.error, UnicodeDecodeError):
        raise damaged(database.name, "its vocabulary cannot be read") from None
    if unknown := set(words) - known_words():
        raise _newer(database, f"may hold {min(unknown)!r}, which this version does not know")


@cache
def _vocabulary() -> bytes:
    return zlib.compress("\n".join(sorted(known_words())).encode())


def _newer(database: Database, detail: str) -> InputError:
    cause = f"a newer apportion wrote this ledger: it {detail}. It is left as it was"
    return InputError(database.name, cause, fix="upgrade apportion")
