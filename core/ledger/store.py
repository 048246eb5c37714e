"""What a ledger store must do. The conditional append is the scheduler's only lock."""

from collections.abc import Iterator, Sequence
from typing import Protocol, runtime_checkable

from apportion.core.ledger.snapshot import Snapshot
from apportion.spec.model.events import Event


class StoreError(Exception):
    """The store failed. What was being written may or may not be there, but never in part."""


class DeposedError(Exception):
    """Another leader has taken over. Nothing was stored, so nothing may be acted on."""


class LedgerStore(Protocol):
    def take_over(self) -> int:
        """Raise the epoch and return it. From then on no earlier epoch can append."""

    def append(self, epoch: int, length: int, events: Sequence[Event]) -> bool:
        """Store all the events or none, and say which.

        They are stored only if `epoch` is the latest and the ledger holds exactly `length`
        events. The test and the write are one transaction, durable before this returns.
        """

    def read(self, start: int = 0) -> Sequence[Event]:
        """The events from position `start` on, in order."""


@runtime_checkable
class SnapshotStore(Protocol):
    """What a store may add, so that a long ledger opens quickly and in little memory."""

    def save_snapshot(self, epoch: int, length: int, snapshot: Snapshot) -> bool:
        """Keep the fold of the whole ledger, on the same condition as an append."""

    def load_snapshot(self) -> tuple[int, Snapshot] | None:
        """The latest snapshot, after the number of events that it folds."""

    def stream(self, start: int = 0) -> Iterator[Event]:
        """As `read`, without holding them all."""
