"""A team's ledger store beside a plain list, one call at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import msgspec
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from apportion.proofs.machines.team.judge import FaultError, describe
from apportion.proofs.machines.team.runs import StoryError
from apportion.spec.model.events import Cancelled
from apportion.spec.output.units import show_count, show_names


class Store(Protocol):
    """`core.store.LedgerStore`, with each event as opaque bytes."""

    def take_over(self) -> int:
        """Raise the epoch and return it. From then on no earlier epoch can append."""

    def append(self, epoch: int, length: int, records: Sequence[bytes]) -> bool:
        """Store all or none: all if `epoch` is the latest and the ledger holds `length` records."""

    def read(self, start: int) -> Sequence[bytes]:
        """The records from position `start` on, in order."""


Opener = Callable[[Path], Store]

_HANDLES = st.sampled_from("AB")
# Past ten, where an order by text goes wrong; and past the usual sizes of a page.
_BATCHES = st.sampled_from((1, 2, 3, 11, 1, 2, 3, 1100))
_STYLES = st.sampled_from(("", "", "", "equal", "large"))
_LARGE = 70_000


def record(number: int, padding: int = 0) -> bytes:
    """A real event that is no text: it has zero bytes, and bytes that UTF-8 forbids.

    Numbers and bytes are in no common order, so a store that sorts its records is found out.
    """
    event = Cancelled(at=number * 151 % 256, task=f"job-{number}{'.' * padding}", until=0xFF0000)
    return msgspec.msgpack.encode(event)


@contextmanager
def new_ledger() -> Iterator[Path]:
    with TemporaryDirectory(prefix="ledger_") as directory:
        yield Path(directory)


def close(store: Store) -> None:
    if closer := getattr(store, "close", None):
        closer()


class StoreMachine(RuleBasedStateMachine):
    """Two handles on one ledger. After each step, what one of them reads is compared."""

    def __init__(self, open_store: Opener) -> None:
        super().__init__()
        self._open, self._exits = open_store, ExitStack()
        self._directory = self._exits.enter_context(new_ledger())
        self._handles: dict[str, Store] = {}
        self._epochs: list[int] = []
        self._records: list[bytes] = []
        self._numbers: dict[bytes, int] = {}
        self._lines: list[str] = []

    def teardown(self) -> None:
        with self._exits:
            self._close_all()

    @initialize()
    def begin(self) -> None:
        self.take_over("A")

    @rule(who=_HANDLES)
    def take_over(self, who: str) -> None:
        with self._step(who, "takes over") as store:
            epoch = store.take_over()
            self._lines[-1] += f", and gets epoch {epoch!r}"
            if not isinstance(epoch, int) or any(epoch <= earlier for earlier in self._epochs):
                raise FaultError("An epoch must be a whole number above every earlier one.")
            self._epochs.append(epoch)
        self._compare(who, 0)

    @rule(who=_HANDLES, size=_BATCHES, style=_STYLES, reader=_HANDLES)
    def append(self, who: str, size: int, style: str, reader: str) -> None:
        self._append(who, self._epochs[-1], len(self._records), self._batch(size, style))
        self._compare(reader, 0)

    @rule(who=_HANDLES, size=st.integers(1, 3), back=st.sampled_from((1, 2, 0)))
    def append_under_another_epoch(self, who: str, size: int, back: int) -> None:
        epochs = self._epochs
        epoch = epochs[max(0, len(epochs) - 1 - back)] if back else epochs[-1] + 1
        self._append(who, epoch, len(self._records), self._batch(size))
        self._compare(who, 0)

    @rule(who=_HANDLES, size=st.integers(1, 3), off=st.sampled_from((-1, 1, -2, -1000)))
    def append_at_another_length(self, who: str, size: int, off: int) -> None:
        self._append(who, self._epochs[-1], max(0, len(self._records) + off), self._batch(size))
        self._compare(who, 0)

    @rule(who=_HANDLES, back=st.integers(0, 12))
    def read(self, who: str, back: int) -> None:
        self._compare(who, max(0, len(self._records) - back))

    @rule()
    def restart(self) -> None:
        self._lines.append("Every handle is closed, and opened again")
        self._close_all()
        self._compare("A", 0)

    def _batch(self, size: int, style: str = "") -> list[bytes]:
        batch = []
        for index in range(size):
            number = len(self._numbers) + (style != "equal" or not self._numbers)
            fresh = record(number, _LARGE * (style == "large" and index == 0))
            batch.append(fresh)
            self._numbers.setdefault(fresh, len(self._numbers) + 1)
        return batch

    def _append(self, who: str, epoch: int, length: int, batch: list[bytes]) -> None:
        latest, held = self._epochs[-1], len(self._records)
        large = f" ({len(batch[0]):,} bytes)" if len(batch[0]) > _LARGE else ""
        doing = f"appends {self._show(batch)}{large} with epoch {epoch} and length {length}"
        with self._step(who, doing) as store:
            answer = store.append(epoch, length, tuple(batch))
            self._lines[-1] += f", and is told {answer!r}"
            if not isinstance(answer, bool):
                raise FaultError("An append must return True or False.")
            if answer and epoch != latest:
                raise FaultError(f"The append had to be refused: the latest epoch is {latest}.")
            if answer and length != held:
                records = show_count(held, "record")
                raise FaultError(f"The append had to be refused: the ledger held {records}.")
            if not answer and (epoch, length) == (latest, held):
                raise FaultError("The append had to be accepted: its epoch and length were right.")
        self._records += batch * answer

    def _compare(self, who: str, start: int) -> None:
        with self._step(who, f"reads from position {start}") as store:
            found, expected = list(store.read(start)), self._records[start:]
            if found != expected:
                pairs = enumerate(zip(found, expected, strict=False))
                same = next((n for n, (a, b) in pairs if a != b), min(len(found), len(expected)))
                skip = same if same > 3 else 0
                self._lines[-1] += f", and gets{f', from position {start + skip},' if skip else ''}"
                self._lines[-1] += f" {self._show(found[skip:])}"
                raise FaultError(f"The read had to give {self._show(expected[skip:])}.")
        self._lines.pop()

    def _show(self, records: Sequence[object]) -> str:
        numbers = (self._numbers.get(r) if isinstance(r, bytes) else None for r in records)
        names = [f"#{number}" if number else "something never stored" for number in numbers]
        return show_names(names, most=5) or "nothing"

    def _close_all(self) -> None:
        while self._handles:
            close(self._handles.popitem()[1])

    @contextmanager
    def _step(self, who: str, doing: str) -> Iterator[Store]:
        with self._told():
            if who not in self._handles:
                self._lines.append(f"{who} opens the ledger")
                self._handles[who] = self._open(self._directory)
            self._lines.append(f"{who} {doing}")
            yield self._handles[who]

    @contextmanager
    def _told(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            own = isinstance(error, FaultError)
            ending = str(error) if own else f"The store raises {describe(error)}"
            story = "".join(f"  {line}.\n" for line in self._lines) + f"  {ending}"
            raise StoryError(ending, story) from (None if own else error)
