"""What a ledger store must do. The conditional append is the scheduler's only lock."""

from collections.abc import Sequence
from typing import Protocol

from apportion.spec.events import Event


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
