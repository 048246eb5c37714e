"""A PostgreSQL URL, read such that no part of its password can reach a message."""

import re

import psycopg
from psycopg.conninfo import conninfo_to_dict

from apportion.spec.errors import InputError

# Any other `@` may be in a password, whose pieces would then be taken for a host or a database.
_UNAMBIGUOUS = re.compile(r"([^@/]*@)?[^@]*")


def parse_url(url: str) -> tuple[str, dict[str, str]]:
    """A name that is safe to show, and the parameters of a connection."""
    rest = url.partition("://")[2]
    try:
        given = {k: str(v) for k, v in conninfo_to_dict(f"postgresql://{rest}").items()}
    except (psycopg.Error, ValueError):  # Its message quotes the URL.
        raise _unreadable() from None
    user, host, port = (given.get(key, "") for key in ("user", "host", "port"))
    if not _UNAMBIGUOUS.fullmatch(rest) or not re.fullmatch("[0-9,]*", port) or "=" in user:
        raise _unreadable()
    place = f"{user}{'@' * bool(user)}{host}{':' * bool(port)}{port}"
    return f"postgresql://{place}/{given.get('dbname', '')}", given


def _unreadable() -> InputError:
    fix = (
        "write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with `%`, `@`, `/` and `&` in the"
        " password as %25, %40, %2F and %26; or put the password in PGPASSWORD"
    )
    return InputError("postgresql://...", "the URL cannot be read", fix=fix)
