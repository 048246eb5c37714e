"""What a ledger needs of a database: transactions, and a way to tell that a leader has gone."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from apportion.spec.errors import InputError

Row = Sequence[Any]
Run = Callable[..., Sequence[Row]]
"""Runs a statement, with a value for each `?`, and returns its rows."""


class Database(Protocol):
    """Any thread may call it. It raises StoreError for a failure that may pass."""

    name: str  # Safe to show.
    blob: str  # The type of a column of bytes.
    clock: str  # An expression for the time of a heartbeat.

    def reading(self) -> AbstractContextManager[Run]:
        """A transaction that sees one instant, and holds up no writer."""

    def writing(self) -> AbstractContextManager[Run]:
        """A transaction that is durable once the block has ended."""

    def inspecting(self) -> AbstractContextManager[None]:
        """Within the block, reading changes nothing at all in what is stored."""

    def tables(self, run: Run) -> set[str]:
        """The names of the tables beside which a ledger would be made."""

    def lock_schema(self, run: Run) -> None:
        """Keep other migrations out until this transaction ends."""

    def vacant_epoch(self, silence: float) -> int | None:
        """The latest epoch if its leader is gone, with nothing of it left in the way."""

    def close(self) -> None: ...


def damaged(name: str, cause: str, fix: str = "restore it from a backup") -> InputError:
    return InputError(name, f"the ledger is damaged: {cause}. It is left as it was", fix=fix)


def foreign(name: str) -> InputError:
    cause = "this is not an apportion ledger. It is left as it was"
    return InputError(name, cause, fix="name a ledger, a new file or an empty database")
