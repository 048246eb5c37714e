"""Stores written from the public names alone: sound ones pass, and broken ones are caught."""

import threading
import time
from functools import cache

import msgspec
import pytest

from apportion.adapters.ledger import open_ledger
from apportion.adapters.memory_store import MemoryStore
from apportion.api import testing
from apportion.spec.model.events import Cancelled
from support.samples.stories import story_of


class Sound:
    def __init__(self, directory):
        self.lock, self.epoch, self.records = threading.RLock(), 0, []

    def take_over(self):
        with self.lock:
            self.epoch += 1
            return self.epoch

    def append(self, epoch, length, records):
        with self.lock:
            if allowed := self.allows(epoch, length):
                self.write(records)
            return allowed

    def allows(self, epoch, length):
        return (epoch, length) == (self.epoch, len(self.records))

    def write(self, records):
        self.records += records

    def read(self, start):
        with self.lock:
            return self.records[start:]


def but(**methods):
    return cache(type("Broken", (Sound,), methods))


def keep_one_though_refused(self, epoch, length, records):
    accepted = Sound.append(self, epoch, length, records)
    self.write([] if accepted else records[:1])
    return accepted


def sorted_by_position_as_text(self, start):
    return [self.records[n] for n in sorted(range(start, len(self.records)), key=str)]


def lose_the_last_on_close(self):
    del self.records[-1:]


BROKEN = {
    "ignores the epoch": (
        but(allows=lambda self, _, length: length == len(self.records)),
        "had to be refused: the latest epoch is",
    ),
    "ignores the length": (
        but(allows=lambda self, epoch, _: epoch == self.epoch),
        "had to be refused: the ledger held",
    ),
    "refuses all": (but(allows=lambda *_: False), "had to be accepted"),
    "stores part of a batch": (
        but(write=lambda self, records: Sound.write(self, records[:1])),
        "had to give #1, #2.",
    ),
    "stores part of a refused batch": (but(append=keep_one_though_refused), "had to give nothing"),
    "loses events on closing": (but(close=lose_the_last_on_close), "had to give #1."),
    "keeps nothing between handles": (Sound, "had to|above every earlier"),
    "reverses a batch": (
        but(write=lambda self, records: Sound.write(self, records[::-1])),
        "had to give #1, #2.",
    ),
    "orders positions as text": (but(read=sorted_by_position_as_text), "had to give #1, #2, #3"),
    "drops equal records": (
        but(write=lambda self, records: Sound.write(self, dict.fromkeys(records))),
        "had to give #1, #1.",
    ),
    "reads one page": (
        but(read=lambda self, start: self.records[start : start + 1000]),
        "had to give #1001",
    ),
    "cuts long records": (
        but(write=lambda self, records: Sound.write(self, [r[:65535] for r in records])),
        "had to give #1.",
    ),
    "ignores the start": (but(read=lambda self, _: self.records), "had to give nothing"),
    "takes records for text": (
        but(write=lambda self, records: records[0].decode()),
        "The store raises UnicodeDecodeError",
    ),
    "reuses an epoch": (but(take_over=lambda self: 0), "above every earlier one"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_store_is_caught_by_the_default_runs_in_a_short_story(fault):
    open_store, words = BROKEN[fault]
    story = story_of(testing.Check().store, open_store)
    assert any(each in story[-1] for each in words.split("|"))
    assert len(story) <= 8


def check_then_write(self, epoch, length, records):
    allowed = self.allows(epoch, length)
    time.sleep(0.002)
    self.write(records if allowed else [])
    return allowed


def one_by_one(self, records):
    for record in records:
        self.records.append(record)
        time.sleep(0.002 * (threading.current_thread() is not threading.main_thread()))


def read_then_raise(self):
    epoch = self.epoch + 1
    time.sleep(0.002)
    self.epoch = epoch
    return epoch


@pytest.mark.parametrize(
    ("open_store", "words"),
    [
        (but(append=check_then_write), "Exactly one append had to be accepted"),
        (but(write=one_by_one, read=lambda self, n: self.records[n:]), "the accepted batch whole"),
        (but(take_over=read_then_raise), "Each had to get its own epoch"),
    ],
    ids=["append", "read", "take_over"],
)
def test_a_store_that_is_only_right_one_call_at_a_time_is_caught(open_store, words):
    assert words in story_of(testing.Check().store, open_store)[-1]


class OfEvents:
    """One of apportion's own stores, which take events, as a store of bytes."""

    def __init__(self, store):
        self.store, self.take_over = store, store.take_over
        self.close = getattr(store, "close", None)

    def append(self, epoch, length, records):
        events = [msgspec.msgpack.decode(record, type=Cancelled) for record in records]
        return self.store.append(epoch, length, events)

    def read(self, start):
        return [msgspec.msgpack.encode(event) for event in self.store.read(start)]


def test_the_sound_store_passes():
    testing.Check().store(cache(Sound))


def test_the_memory_store_passes():
    testing.Check(runs=10).store(cache(lambda _: OfEvents(MemoryStore())))


def test_the_sqlite_store_passes():
    testing.Check(runs=10).store(lambda directory: OfEvents(open_ledger(directory / "ledger.db")))
