"""A team's ledger store under threads that call it at once. No seed decides who wins."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Barrier, Event
from typing import TypeVar

from apportion.proofs.machines.team.judge import describe
from apportion.proofs.machines.team.runs import StoryError
from apportion.proofs.machines.team.store_machine import Opener, Store, close, new_ledger, record
from apportion.spec.output.units import show_count

_WRITERS, _BATCH = 3, 8

_Answer = TypeVar("_Answer")


class _Handle:
    """It is opened, used and closed in one thread of its own, as some drivers demand."""

    def __init__(self, exits: ExitStack, opener: Callable[[], Store]) -> None:
        self.thread = exits.enter_context(ThreadPoolExecutor(1))
        self.store = self.thread.submit(opener).result()
        exits.callback(lambda: self.thread.submit(close, self.store).result())


def race(open_store: Opener, rounds: int) -> None:
    with ExitStack() as exits:
        directory = exits.enter_context(new_ledger())
        handles = [_Handle(exits, lambda: open_store(directory)) for _ in range(_WRITERS + 1)]
        for number in range(rounds):
            _append_at_once(handles, _take_over_at_once(handles), number * _BATCH)


def _at_once(
    handles: Sequence[_Handle], call: Callable[[int, Store], _Answer], doing: str
) -> list[_Answer]:
    barrier = Barrier(len(handles))

    def on_cue(index: int) -> _Answer:
        barrier.wait()
        return call(index, handles[index].store)

    futures = [handle.thread.submit(on_cue, index) for index, handle in enumerate(handles)]
    try:
        return [future.result() for future in futures]
    except Exception as error:
        raise _failure(doing, f"The store raises {describe(error)}") from error


def _take_over_at_once(handles: Sequence[_Handle]) -> int:
    doing = f"{len(handles)} handles take over at once"
    epochs = _at_once(handles, lambda _, store: store.take_over(), doing)
    if len(set(epochs)) < len(epochs):
        raise _failure(doing, f"Each had to get its own epoch, but they got {sorted(epochs)}.")
    return max(epochs)


def _append_at_once(handles: Sequence[_Handle], epoch: int, length: int) -> None:
    doing = f"{_WRITERS} handles append {_BATCH} records each at once, at one length, as one reads"
    first = length * _WRITERS
    batches = [[record(first + n * _BATCH + i) for i in range(_BATCH)] for n in range(_WRITERS)]
    done = [Event() for _ in batches]
    reads: list[list[bytes]] = []

    def take_part(index: int, store: Store) -> bool:
        if index < _WRITERS:
            try:
                return store.append(epoch, length, batches[index])
            finally:
                done[index].set()
        while not all(writer.wait(0.001) for writer in done):
            reads.append(list(store.read(length)))
        reads.append(list(store.read(length)))
        return False

    answers = _at_once(handles, take_part, doing)
    if sum(answers) != 1:
        raise _failure(doing, f"Exactly one append had to be accepted, but {sum(answers)} were.")
    winner = batches[answers.index(True)]
    for found in [*filter(None, reads), reads[-1]]:
        if found != winner:
            given = show_count(len(found), "record")
            raise _failure(doing, f"A read had to give the accepted batch whole, not {given}.")


def _failure(doing: str, ending: str) -> StoryError:
    return StoryError(ending, f"  {doing}.\n  {ending}")
