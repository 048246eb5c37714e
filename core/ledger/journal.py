"""Keeps books and a store in step: a replica reads, and a journal writes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from apportion.core.ledger.books import Books
from apportion.core.ledger.snapshot import Snapshot
from apportion.core.ledger.store import DeposedError, LedgerStore, SnapshotStore, StoreError
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.events import Decision, Event, LeaseRenewed, PassEnded
from apportion.spec.model.observations import AnyEvent, Observation
from apportion.spec.model.proposal import Refusal

NO_FENCE = -1
SNAPSHOT_EVERY = 20_000  # Events; or a quarter of the books' entries, so that the cost is even.


class Replica:
    """The fold of the first `length` events of a store. A standby keeps one up to date."""

    def __init__(self, store: LedgerStore, base: Cluster | Snapshot | None = None) -> None:
        self.store, self.base = store, base
        saved = store.load_snapshot() if isinstance(store, SnapshotStore) else None
        self.length = self.saved_length = saved[0] if saved else 0
        self.books = Books((), saved[1] if saved else base)

    def catch_up(self) -> int:
        """Returns how many events were new. After a StoreError it can be called again."""
        store, start = self.store, self.length
        for event in store.stream(start) if isinstance(store, SnapshotStore) else store.read(start):
            self.books.apply(event)
            self.length += 1
        return self.length - start


class Journal:
    """One epoch's writes. Once one has failed, all do, until it is opened again."""

    def __init__(self, replica: Replica, epoch: int) -> None:
        self.replica, self._epoch = replica, epoch
        self._batch: list[Event] | None = None
        self._must_confirm = False
        self._last: AnyEvent | None = None
        self._ahead = False  # The books hold what the store may not.
        self._in_doubt = False  # The store may hold what the books do not.
        self._is_deposed = False  # Its gate may have taken in what its books have not.

    def open(self, first: Event) -> None:
        """Read what is stored, and append. That also bars a failed append from landing late."""
        self._in_doubt = True
        if self._ahead:
            self.replica, self._ahead = Replica(self.replica.store, self.replica.base), False
        replica = self.replica
        replica.catch_up()
        while not replica.store.append(self._epoch, replica.length, [first]):
            if not replica.catch_up() or replica.books.epoch > self._epoch:
                raise self._deposed()
        replica.length += 1
        replica.books.apply(first)
        self._in_doubt, self._is_deposed, self._last = False, False, first
        self._snapshot_if_due()

    def record(
        self,
        events: Sequence[AnyEvent],
        fence: int = NO_FENCE,
        ends: Mapping[str, int] | None = None,
    ) -> Refusal | None:
        """Store a batch, unless the gate refuses it. The arguments are those of `Gate.admit`."""
        self._require_certainty()
        if not events:
            return None
        books = self.replica.books
        if refusal := books.gate.admit(events, fence, ends or {}):
            return refusal
        stored = [event for event in events if not isinstance(event, Observation)]
        last, first, self._last = self._last, events[0], events[-1]
        if isinstance(last, Decision) and isinstance(first, Decision) and last.at == first.at:
            stored.insert(0, PassEnded(at=last.at))
        self._ahead = True
        if self._batch is None:
            self._append(stored)
        self._in_doubt = True  # It stays so if an event is illegal.
        for event in events:
            books.follow(event)
        self._in_doubt = False
        if self._batch is None:
            self._ahead = False
            self._snapshot_if_due()
        else:
            self._batch += stored
        return None

    def renew(self, renewal: LeaseRenewed, fence: int) -> Refusal | None:
        """As `record`, but nothing is stored.

        The store still confirms the epoch, so a later leader starts after the holder has asked.
        """
        self.confirm()
        return self.replica.books.gate.admit([renewal], fence, {})

    def confirm(self) -> None:
        """Have the store say that this epoch is the latest: now, or as the batch ends."""
        self._require_certainty()
        if self._batch is None:
            self._append(())
        else:
            self._must_confirm = True

    @contextmanager
    def batch(self) -> Iterator[None]:
        self._require_certainty()
        if self._batch is not None:
            yield
            return
        events = self._batch = []
        self._must_confirm = False
        try:
            yield
        finally:
            self._batch = None
            self._require_certainty()
            if events or self._must_confirm:
                self._append(events)
                self._ahead = False
                self._snapshot_if_due()

    def _require_certainty(self) -> None:
        if self._is_deposed:
            raise self._deposed()
        if self._in_doubt:
            raise StoreError("a write to the ledger has failed, and it has not been read again")

    def _append(self, events: Sequence[Event]) -> None:
        self._in_doubt = True
        stored = self.replica.store.append(self._epoch, self.replica.length, events)
        self._in_doubt = False
        if not stored:
            raise self._deposed()
        self.replica.length += len(events)

    def _deposed(self) -> DeposedError:
        self._is_deposed = True
        return DeposedError(f"epoch {self._epoch} is over")

    def _snapshot_if_due(self) -> None:
        replica = self.replica
        entries = len(replica.books.phases) + sum(map(len, replica.books.records.values()))
        if replica.length - replica.saved_length < max(SNAPSHOT_EVERY, entries // 4):
            return
        replica.saved_length = replica.length
        if isinstance(replica.store, SnapshotStore):
            with suppress(StoreError):  # The events are safe, and the last snapshot stands.
                replica.store.save_snapshot(self._epoch, replica.length, replica.books.snapshot())
