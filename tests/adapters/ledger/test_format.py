"""The stored format and rules. Every later version must read the files in ledgers/.

Run as a program, this writes the ledger of today's RULES_VERSION. Once that version is released,
its file never changes.
"""

import json
import shutil
import sqlite3
import zlib
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import pytest

from apportion.adapters.ledger import open_ledger
from apportion.adapters.ledger.codec import EVENTS
from apportion.adapters.memory_store import MemoryStore
from apportion.core.ledger.books import Books
from apportion.core.ledger.leader import Leader
from apportion.service.audit.replay import Auditor
from apportion.service.audit.usage import Window
from apportion.spec.model.cluster import Node
from apportion.spec.model.events import (
    RULES_VERSION,
    BudgetSet,
    Event,
    Evicted,
    NodeChanged,
    PolicyChanged,
    Recorded,
    Submitted,
)
from apportion.spec.model.policy import Policy, TenantPolicy
from support.build import pod, selector, spread, term
from support.samples.histories import MORE_POLICIES, POLICIES, History

FOLDER = Path(__file__).with_name("ledgers")
STORED = sorted(FOLDER.glob("*.sqlite"))
CURRENT = FOLDER / f"rules-{RULES_VERSION}.sqlite"
CONSTRAINED = pod(
    "a/picky",
    rules={**selector(zone="a"), "anti_affinity": (term("db"),), "spread": (spread("web"),)},
)
AWKWARD = [
    BudgetSet(at=-1, budget="i10", allowed=2**200),
    BudgetSet(at=0, budget="\\u1234 \0 é 🙂", allowed=-(10**5000)),
    Recorded(at=0, kind="half \ud83d", key="a pair \ud83d\ude42", value=bytes(range(256))),
    NodeChanged(at=0, node=Node("n", {"memory": 2**64, "\udc80": 1})),
    PolicyChanged(at=0, policy=Policy(tenants={"a": TenantPolicy(weight=Fraction(1, 3**99))})),
    Submitted(at=0, task=CONSTRAINED),
]


@pytest.fixture
def copy_of(tmp_path):
    return lambda stored: shutil.copy(stored, tmp_path)


def test_awkward_values_come_back_exactly():
    for events in ([each] for each in AWKWARD), [AWKWARD]:
        for each in events:
            assert EVENTS.decode(EVENTS.encode(each)) == each


def test_the_stored_ledgers_hold_every_kind_of_event(copy_of):
    kinds = set()
    for stored in STORED:
        with open_ledger(copy_of(stored)) as ledger:
            kinds.update(map(type, ledger.stream()))
    assert kinds == set(get_args(Event))


@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.stem)
def test_a_stored_ledger_folds_to_its_snapshot_and_takes_a_new_leader(stored, copy_of):
    with open_ledger(copy_of(stored)) as ledger:
        length, snapshot = ledger.load_snapshot()
        folded = Books(ledger.read()[:length])
        assert (folded.cluster, folded.phases) == (snapshot.cluster, snapshot.phases)
        leader = Leader(ledger, 1_800_000_000, 60)
        assert leader.books.tasks["a/picky"].constraints == CONSTRAINED.constraints
        assert leader.books.cluster.budgets["huge"] == 10**5000
        leader.tick(1_800_000_000)


@pytest.mark.parametrize("stored", sorted({*STORED} - {CURRENT}), ids=lambda path: path.stem)
def test_the_audit_finds_nothing_wrong_in_a_ledger_of_earlier_rules(stored, copy_of):
    with open_ledger(copy_of(stored)) as ledger:
        audit = Auditor(ledger, Window()).run(0)
        assert (audit.events, audit.violations) == (len(ledger.read()), [])


def test_the_kernel_still_decides_as_it_did_under_this_version_of_the_rules(copy_of):
    with open_ledger(copy_of(CURRENT)) as ledger:
        audit = Auditor(ledger, Window()).run(0)
    assert audit.passes > audit.passes_not_replayed == 0
    assert audit.violations[:1] == [], (
        "If that is meant, raise RULES_VERSION, unless this one is not yet released. Then run "
        "`PYTHONPATH=tests .venv/bin/python tests/adapters/ledger/test_format.py`."
    )


@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.stem)
def test_every_stored_value_is_still_written_the_same_way(stored, copy_of):
    def within(old, new):
        if isinstance(old, dict):
            return all(key in new and within(value, new[key]) for key, value in old.items())
        if isinstance(old, list):
            return len(old) == len(new) and all(map(within, old, new))
        return old == new

    with closing(sqlite3.connect(copy_of(stored))) as connection:
        for (body,) in connection.execute("SELECT body FROM apportion_batches"):
            again = EVENTS.encode(EVENTS.decode(body))
            assert within(*(json.loads(zlib.decompress(each[1:])) for each in (body, again)))


def _variety(events):
    evictions = [event for event in events if isinstance(event, Evicted)]
    overrides = any(event.overrides for event in evictions)
    return len({*map(type, events), *(event.reason for event in evictions)}) + overrides


def _history(seed):
    history = History(MemoryStore(), seed, policies=MORE_POLICIES + POLICIES)
    for each in MORE_POLICIES + POLICIES:
        history.leader.change_policy(history.now, each)
        history.play(160)
    history.leader.change_policy(history.now, MORE_POLICIES[0])  # It refuses no submission.
    history.leader.set_budget(history.now, "huge", 10**5000)
    assert history.leader.submit(history.now, [CONSTRAINED])
    return history


def _make():
    history = max(map(_history, range(8)), key=lambda each: _variety(each.store.read()))
    events = history.store.read()
    with TemporaryDirectory() as folder:
        with open_ledger(path := Path(folder, "ledger")) as ledger:
            for _ in range(history.leader.epoch):
                epoch = ledger.take_over()
            assert ledger.append(epoch, 0, events)  # As one row, they compress well.
            assert ledger.save_snapshot(epoch, len(events), history.leader.books.snapshot())
        shutil.copyfile(path, CURRENT)


if __name__ == "__main__":
    _make()
