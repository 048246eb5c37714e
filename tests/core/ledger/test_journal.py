"""Group commit, failed appends, snapshots, and the events that only the service needs."""

from contextlib import nullcontext

import pytest

from apportion.adapters.memory_store import MemoryStore
from apportion.core.ledger.books import Books, IllegalEventError
from apportion.core.ledger.leader import Leader
from apportion.core.ledger.store import DeposedError, StoreError
from apportion.solver.search import propose_quickly
from apportion.spec.model.events import Forgotten, HolderUnknown
from apportion.spec.model.lifecycle import Phase
from support.build import node, pod
from support.samples.histories import History

JOB = "lab/job"


class FaultyStore(MemoryStore):
    """Its next append is `lost`, `stored` without an answer, or lands `late`, after a read."""

    fault, appends, _in_flight = None, 0, None

    def append(self, *arguments):
        fault, self.fault = self.fault, None
        self.appends += 1
        if late := self._in_flight:
            self._in_flight = None
            super().append(*late)
        if not fault:
            return super().append(*arguments)
        if fault == "stored":
            super().append(*arguments)
        self._in_flight = arguments if fault == "late" else None
        raise StoreError("the connection was cut")


@pytest.fixture
def store():
    return FaultyStore()


@pytest.fixture
def leader(store):
    leader = Leader(store, 0, 60)
    leader.change_node(0, node("n", 1))
    return leader


def start(leader, now=0):
    assert leader.submit(now, [pod(JOB, 1)])
    leader.tick(now, propose_quickly)
    return leader.books.leases[JOB].fence


def test_a_batch_is_one_append_whose_requests_see_each_other(store, leader):
    appends, length = store.appends, len(store.read())
    with leader.batch():
        start(leader)
        with leader.batch():
            assert not leader.submit(0, [pod(JOB, 1)])
        assert len(store.read()) == length
    assert store.appends == appends + 1
    assert Books(store.read()).phases == {JOB: Phase.RUNNING}


def test_an_error_in_a_batch_leaves_the_requests_before_it_stored(store, leader):
    with pytest.raises(ZeroDivisionError), leader.batch():
        leader.put(0, "kind", "key", b"value")
        raise ZeroDivisionError
    assert Books(store.read()).records == leader.books.records == {"kind": {"key": b"value"}}


def test_an_illegal_event_in_a_batch_stores_none_of_it(store, leader):
    with pytest.raises(StoreError), leader.batch():
        leader.put(0, "kind", "key", b"value")
        leader.record([HolderUnknown(at=0, task="nobody")])
    leader.reload(1)
    assert Books(store.read()).records == leader.books.records == {}


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("fault", ["lost", "stored", "late"])
def test_after_a_failed_append_the_leader_goes_on_from_what_is_stored(
    store, leader, fault, batched
):
    def submit():
        return leader.submit(1, [pod(JOB, 1)])

    store.fault = fault
    with pytest.raises(StoreError, match="cut"), leader.batch() if batched else nullcontext():
        submit()
    with pytest.raises(StoreError, match="has not been read again"):
        leader.put(1, "kind", "key", b"")
    leader.reload(2)
    assert submit() == (fault == "lost")
    assert leader.books.snapshot() == Books(store.read()).snapshot()


def test_a_reload_may_fail_too_and_never_deposes_an_heir(store, leader):
    store.fault = "stored"
    with pytest.raises(StoreError):
        leader.reload(1)
    leader.reload(2)
    heir = Leader(store, 3, 60)
    with pytest.raises(DeposedError):
        leader.reload(4)
    assert heir.put(5, "kind", "key", b"")


def test_an_extension_keeps_a_lease_without_an_event(store, leader):
    fence, length = start(leader), len(store.read())
    for now in range(50, 1000, 50):
        assert leader.extend(now, JOB, fence)
        assert not leader.extend(now, JOB, fence + 1)
        leader.tick(now)
    assert (len(store.read()), leader.books.phases[JOB]) == (length, Phase.RUNNING)
    leader.tick(1010)
    assert leader.books.phases[JOB] is Phase.UNKNOWN
    assert leader.extend(1011, JOB, fence)
    assert Books(store.read()).phases[JOB] is Phase.RUNNING


def test_a_deposed_leader_extends_no_lease(store, leader):
    fence = start(leader)
    store.take_over()
    with pytest.raises(DeposedError):
        leader.extend(1, JOB, fence)
    with pytest.raises(DeposedError), leader.batch():
        leader.extend(1, JOB, fence)


def test_a_forgotten_name_is_free_but_its_fences_are_not(store, leader):
    empty, old = leader.books.snapshot(), start(leader)
    assert not leader.forget(0, [JOB])
    with pytest.raises(IllegalEventError):
        Books([*store.read(), Forgotten(at=0, tasks=(JOB,))])
    leader.finish(0, JOB, old, succeeded=True)
    assert leader.forget(0, [JOB])
    after = leader.books.snapshot()
    assert [f for f in after.__struct_fields__ if getattr(after, f) != getattr(empty, f)] == [
        "forgotten_fence"
    ]
    assert (start(leader), leader.books.attempts[JOB]) == (old + 1, 1)
    assert not leader.finish(0, JOB, old, succeeded=True)


def test_a_budget_that_is_set_lets_an_eviction_through(leader):
    leader.set_budget(0, "careful", 0)
    leader.submit(0, [pod(JOB, 1, budgets=("careful",))])
    leader.tick(0, propose_quickly)
    leader.submit(1, [pod("lab/urgent", 1, priority=9)])
    assert not leader.tick(1, propose_quickly).evicted
    leader.set_budget(2, "careful", 1)
    assert leader.tick(2, propose_quickly).evicted
    assert leader.books.cluster.budgets == {"careful": 0}


@pytest.mark.parametrize("seed", range(3))
def test_books_from_a_snapshot_at_any_point_end_the_same(seed):
    events = History(MemoryStore(), seed).play(200).store.read()
    whole, books = Books(events), Books()
    for position, event in enumerate(events):
        if position % 7 == 0:
            restored = Books(events[position:], books.snapshot())
            assert restored.snapshot() == whole.snapshot()
            assert (
                restored.state_at(0, abridged=True).cluster
                == whole.state_at(0, abridged=True).cluster
            )
        books.apply(event)
