"""Opens a ledger by its path or URL, having checked it without a write."""

import os
import re

from apportion.adapters.ledger import schema
from apportion.adapters.ledger.database import Database
from apportion.adapters.ledger.sqlite import SqliteDatabase
from apportion.adapters.ledger.store import Ledger
from apportion.core.ledger.store import StoreError
from apportion.spec.errors import InputError

_POSTGRES = re.compile(r"postgres(ql)?(\+\w+)?://", re.IGNORECASE)
# Taken for a path, one of these would put its password in a file's name and in messages.
_NO_PATH = re.compile(r"://|^\s*(postgres(ql)?|sqlite):|(^|\s)(password|host|dbname)\s*=")


def open_ledger(path_or_url: str | os.PathLike[str], *, read_only: bool = False) -> Ledger:
    """Makes the ledger if there is none, and migrates an older one, unless `read_only`.

    Raises InputError if it is out of reach, damaged, newer, or no ledger at all.
    """
    database = _database(os.fspath(path_or_url), read_only)
    ledger = Ledger(database)
    try:
        with database.inspecting():
            version = schema.version_of(database)
            if version == schema.VERSION:
                ledger.check()
        if version < schema.VERSION:
            if read_only:
                raise schema.not_current(database, version)
            schema.migrate(database)
            ledger.check()
    except BaseException as error:
        database.close()
        if isinstance(error, StoreError):
            cause = str(error).removeprefix(f"{database.name}: ")
            raise InputError(database.name, f"cannot open the ledger: {cause}") from None
        raise
    return ledger


def _database(place: str, read_only: bool) -> Database:
    if _POSTGRES.match(place):
        try:
            from apportion.adapters.ledger.postgres import PostgresDatabase
        except ImportError:
            cause = "a ledger in PostgreSQL needs psycopg, which is not installed"
            raise InputError("", cause, fix="install apportion's extra `serve`") from None
        return PostgresDatabase(place, read_only=read_only)
    if not place or _NO_PATH.search(place):
        fix = "give the path of a file, or postgresql://USER@HOST/DATABASE"
        raise InputError(
            "", "this is neither a path nor a PostgreSQL URL", field="--state", fix=fix
        )
    return SqliteDatabase(place, read_only=read_only)
