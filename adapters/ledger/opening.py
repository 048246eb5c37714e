"""Opens a ledger by its path or URL, having checked it without a write."""

import os
import re

from apportion.adapters.ledger import schema
from apportion.adapters.ledger.database import Database
from apportion.adapters.ledger.sqlite import SqliteDatabase
from apportion.adapters.ledger.store import Ledger
from apportion.core.store import StoreError
from apportion.spec.errors import InputError

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):/")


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
    if not (url := _URL.match(place)):
        return SqliteDatabase(place, read_only=read_only)
    fix = "give the path of a file, or postgresql://USER@HOST/DATABASE"
    raise InputError(f"{url[1]}://...", "a ledger cannot be kept there", fix=fix)
