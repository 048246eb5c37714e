"""The hash chain: each append is one row, whose digest covers it and every row before it."""

from collections.abc import Iterator
from hashlib import sha256
from typing import NamedTuple

from apportion.adapters.ledger.database import Database, Run, damaged

ORIGIN = bytes(32)
_PAGE = 256  # Rows for each transaction, so that a slow reader holds nothing for long.


class Link(NamedTuple):
    """A point between two appends."""

    length: int
    digest: bytes


START = Link(0, ORIGIN)


def digest_of(previous: bytes, length: int, epoch: int, body: bytes) -> bytes:
    return sha256(b"%b%d %d %b" % (previous, length, epoch, body)).digest()


def read_head(database: Database, run: Run) -> tuple[int, Link]:
    """The latest epoch, and the end of the chain."""
    match run("SELECT epoch, length, digest FROM apportion_head"):
        case [(int(epoch), int(length), bytes(digest))]:
            return epoch, Link(length, digest)
    raise damaged(database.name, "its head cannot be read")


def link_before(database: Database, run: Run, position: int) -> Link:
    """The last point at or before a position."""
    match run(
        "SELECT length, digest FROM apportion_batches WHERE length <= ?"
        " ORDER BY length DESC LIMIT 1",
        position,
    ):
        case []:
            return START
        case [(int(length), bytes(digest))]:
            return Link(length, digest)
    raise damaged(database.name, f"the events before {position:,} cannot be read")


def walk(database: Database, link: Link, end: Link) -> Iterator[tuple[int, int, bytes]]:
    """The checked appends between two points: each one's first position, last + 1, and body."""
    length, digest = link
    while length < end.length:
        with database.reading() as run:
            rows = run(
                "SELECT length, epoch, body, digest FROM apportion_batches"
                " WHERE length > ? AND length <= ? ORDER BY length LIMIT ?",
                *(length, end.length, _PAGE),
            )
        if not rows:
            raise damaged(database.name, f"the events from {length:,} on are missing")
        for after, epoch, body, stored in rows:
            sound = type(after) is type(epoch) is int and type(body) is bytes
            if not sound or stored != digest_of(digest, after, epoch, body):
                cause = f"the events from {length:,} on do not match their checksum"
                raise damaged(database.name, cause)
            yield length, after, body
            length, digest = after, stored
    if (length, digest) != end:
        raise damaged(database.name, "its head does not match its last events")
