"""The life cycle and leases. A lease lasts 70 s and the grace is 30 s, so it expires after 111."""

import pytest

from apportion.adapters.memory_store import MemoryStore
from apportion.core.ledger.books import Books, IllegalEventError
from apportion.core.ledger.leader import Leader
from apportion.core.ledger.store import DeposedError
from apportion.solver.search import propose
from apportion.spec.errors import InputError
from apportion.spec.model.events import Finished, LeaseRenewed, Placed
from apportion.spec.model.lifecycle import Phase
from support.build import node, pod, policy

LEASE, EXPIRY = 70, 111
JOB = "lab/job"


def solve(state):
    return propose(state, 60)


@pytest.fixture
def store():
    return MemoryStore()


@pytest.fixture
def leader(store):
    """JOB has run on the only node since 0, under fence 1."""
    leader = Leader(store, 0, LEASE)
    leader.change_node(0, node("n", 8))
    leader.submit(0, [pod(JOB, 8, max_runtime=500)])
    leader.tick(0, solve)
    return leader


def standing(leader, task=JOB):
    return leader.books.phases[task], leader.books.leases[task].fence


def after_pass(leader, now, proposer=None):
    leader.tick(now, proposer)
    return standing(leader)


def evict(leader, now):
    leader.submit(now, [pod("ops/urgent", 8, priority=9)])
    assert after_pass(leader, now, solve) == (Phase.STOPPING, 1)


@pytest.mark.parametrize(("succeeded", "phase"), [(True, Phase.SUCCEEDED), (False, Phase.FAILED)])
def test_a_result_ends_the_job_and_frees_its_room(leader, succeeded, phase):
    leader.submit(1, [pod("lab/next", 8)])
    assert leader.finish(5, JOB, 1, succeeded=succeeded)
    assert after_pass(leader, 10, solve) == (phase, 1)
    assert standing(leader, "lab/next") == (Phase.RUNNING, 1)


@pytest.mark.parametrize(
    "message",
    [
        lambda leader: leader.submit(5, [pod("lab/next", 1)]),
        lambda leader: leader.finish(5, JOB, 1, succeeded=True),
        lambda leader: leader.release(5, JOB, 1),
        lambda leader: leader.cancel(5, JOB),
        lambda leader: leader.lose_node(5, "n"),
    ],
    ids=["submit", "finish", "release", "cancel", "lose node"],
)
def test_a_message_that_comes_twice_is_stored_once(leader, store, message):
    assert message(leader)
    stored = store.read()
    assert not message(leader)
    assert store.read() == stored


@pytest.mark.parametrize(("task", "fence"), [(JOB, 1), (JOB, 3), ("lab/unheard-of", 2)])
def test_only_the_current_fence_is_heard(leader, store, task, fence):
    assert after_pass(leader, EXPIRY, solve) == (Phase.RUNNING, 2)
    stored = store.read()
    assert not leader.renew(120, task, fence)
    assert not leader.release(120, task, fence)
    assert not leader.finish(120, task, fence, succeeded=True)
    assert store.read() == stored
    assert leader.finish(120, JOB, 2, succeeded=True)


def test_a_finished_name_cannot_be_submitted_again(leader):
    leader.finish(5, JOB, 1, succeeded=True)
    assert not leader.submit(6, [pod(JOB, 1)])


def test_a_bad_submission_stores_none_of_its_tasks(leader, store):
    stored, good = store.read(), pod("lab/good", 1)
    assert not leader.submit(5, [good, good])
    assert not leader.submit(5, [good, pod(JOB, 1)])
    with pytest.raises(InputError, match="nonesuch"):
        leader.submit(5, [good, pod("lab/bad", 1, priority=None, class_name="nonesuch")])
    assert store.read() == stored


def test_a_policy_cannot_drop_a_class_that_is_in_use(leader, store):
    leader.change_policy(1, policy("classes: {night: {priority: 1}}"))
    leader.submit(2, [pod("lab/owl", 1, priority=None, class_name="night")])
    stored = store.read()
    with pytest.raises(InputError, match="night"):
        leader.change_policy(3, policy())
    assert store.read() == stored


def test_a_silent_holder_is_unknown_and_keeps_its_lease_until_it_expires(leader):
    assert after_pass(leader, LEASE - 1, solve) == (Phase.RUNNING, 1)
    assert after_pass(leader, LEASE, solve) == (Phase.UNKNOWN, 1)
    assert after_pass(leader, EXPIRY - 1, solve) == (Phase.UNKNOWN, 1)
    assert after_pass(leader, EXPIRY) == (Phase.PENDING, 1)
    assert not leader.finish(EXPIRY, JOB, 1, succeeded=True)


def test_a_renewal_brings_an_unknown_holder_back_and_counts_afresh(leader):
    leader.tick(LEASE)
    assert leader.renew(100, JOB, 1)
    assert standing(leader) == (Phase.RUNNING, 1)
    assert after_pass(leader, 100 + EXPIRY - 1) == (Phase.UNKNOWN, 1)
    assert after_pass(leader, 100 + EXPIRY) == (Phase.PENDING, 1)


def test_work_on_a_lost_node_starts_elsewhere_only_once_its_lease_expires(leader):
    leader.change_node(5, node("spare", 8))
    leader.lose_node(5, "n")
    assert after_pass(leader, EXPIRY - 1, solve) == (Phase.UNKNOWN, 1)
    assert after_pass(leader, EXPIRY, solve) == (Phase.RUNNING, 2)
    assert leader.books.cluster.tasks[JOB].node == "spare"


def test_a_victim_holds_its_room_until_it_is_released_and_then_waits_again(leader):
    evict(leader, 10)
    leader.tick(20, solve)
    assert standing(leader, "ops/urgent") == (Phase.PENDING, 0)
    leader.release(25, JOB, 1)
    assert after_pass(leader, 30, solve) == (Phase.PENDING, 1)
    assert standing(leader, "ops/urgent") == (Phase.RUNNING, 1)


@pytest.mark.parametrize(("succeeded", "phase"), [(True, Phase.SUCCEEDED), (False, Phase.PENDING)])
def test_a_victim_may_still_succeed_but_cannot_fail(leader, succeeded, phase):
    evict(leader, 10)
    assert leader.finish(15, JOB, 1, succeeded=succeeded)
    assert standing(leader) == (phase, 1)


def test_a_task_fails_at_its_maximum_runtime(leader):
    leader.renew(490, JOB, 1)
    assert after_pass(leader, 499) == (Phase.RUNNING, 1)
    assert after_pass(leader, 500) == (Phase.OVERDUE, 1)
    leader.release(505, JOB, 1)
    assert standing(leader) == (Phase.FAILED, 1)


def test_a_waiting_task_is_cancelled_at_once_and_a_running_one_when_it_is_gone(leader):
    leader.submit(1, [pod("lab/next", 8)])
    leader.cancel(2, "lab/next")
    leader.cancel(2, JOB)
    assert standing(leader, "lab/next") == (Phase.CANCELLED, 0)
    assert standing(leader) == (Phase.CANCELLING, 1)
    leader.finish(3, JOB, 1, succeeded=True)
    assert standing(leader) == (Phase.CANCELLED, 1)


@pytest.mark.parametrize(
    "act",
    [
        lambda leader: leader.renew(60, JOB, 1),
        lambda leader: leader.finish(60, JOB, 1, succeeded=True),
        lambda leader: leader.tick(EXPIRY, solve),
    ],
    ids=["renew", "finish", "tick"],
)
def test_a_deposed_leader_changes_nothing(leader, store, act):
    Leader(store, 50, LEASE)
    stored = store.read()
    with pytest.raises(DeposedError):
        act(leader)
    assert (store.read(), standing(leader)) == (stored, (Phase.RUNNING, 1))


@pytest.mark.parametrize("takeover", [-5000, 100, 300])
def test_a_new_leader_counts_each_lease_from_its_own_start(leader, store, takeover):
    heir = Leader(store, takeover, LEASE)
    assert after_pass(heir, takeover + EXPIRY - 1) == (Phase.UNKNOWN, 1)
    assert after_pass(heir, takeover + EXPIRY, solve) == (Phase.RUNNING, 2)


def test_replaying_the_ledger_gives_the_leaders_books(leader, store):
    leader.change_policy(5, policy("aging: 20"))
    evict(leader, 10)
    leader.release(15, JOB, 1)
    leader.tick(20, solve)
    leader.finish(30, "ops/urgent", 1, succeeded=True)
    leader.tick(40)
    assert leader.books.cluster.lanes
    live, replayed = leader.books, Books(store.read())
    for part in ("cluster", "policy", "phases", "leases", "epoch"):
        assert getattr(replayed, part) == getattr(live, part)


@pytest.mark.parametrize(
    "event",
    [
        Placed(at=5, task=JOB, node="n", after=(), until=None),
        Finished(at=5, task=JOB, fence=0, succeeded=True),
        LeaseRenewed(at=5, task="lab/unheard-of"),
    ],
    ids=["second start", "stale result", "no such task"],
)
def test_a_damaged_ledger_is_not_replayed(leader, store, event):
    with pytest.raises(IllegalEventError):
        Books([*store.read(), event])


def test_the_store_appends_only_for_the_latest_epoch_at_the_exact_length(store):
    old, new = store.take_over(), store.take_over()
    events = [LeaseRenewed(at=at, task=JOB) for at in (1, 2)]
    assert not store.append(old, 0, events)
    assert not store.append(new, 1, events)
    assert store.append(new, 0, events)
    assert not store.append(new, 0, events)
    assert (store.read(), store.read(1)) == (events, events[1:])
