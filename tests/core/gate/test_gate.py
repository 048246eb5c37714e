"""Each refusal of the gate, and that it leaves no trace."""

from copy import deepcopy

import pytest

from apportion.core.gate.restore import gate_for
from apportion.spec.model import events as kinds
from apportion.spec.model.amounts import NODE, AccountKey
from apportion.spec.model.cluster import Cluster, Node, Task
from apportion.spec.model.observations import TaskSeen
from apportion.spec.model.policy import Policy, TenantPolicy
from apportion.spec.model.proposal import Code, Refusal
from apportion.spec.rules.leases import Lease

POLICY = Policy(
    tenants={
        "org": TenantPolicy(limit={"gpu": 6}, namespaces=()),
        "team": TenantPolicy(parent="org"),
    }
)


def task(name, gpus, **more):
    return Task(name=name, namespace=more.pop("namespace", "other"), request={"gpu": gpus}, **more)


def start(name, node="n", until=None):
    return kinds.Placed(at=0, task=name, node=node, after=(), until=until)


def promise(name, due):
    return kinds.Promised(at=0, job=name, lane="", due=due, nodes={name: "n"})


@pytest.fixture
def gate():
    """`old` holds 2 of the 8 GPUs of `n` until 50, under fence 1. A lease lasts 10 s."""
    tasks = [
        task("old", 2, node="n", until=50, grace=0),
        task("small", 1),
        task("wide", 6),
        task("team's", 7, namespace="team"),
        task("charged", 1, quotas={"q": {"requests.gpu": 2}}),
    ]
    cluster = Cluster(
        nodes={name: Node(name, {"gpu": 8}) for name in ("n", "m")},
        tasks={each.name: each for each in tasks},
        quotas={"q": {"requests.gpu": 1}},
    )
    made = gate_for(cluster, POLICY)
    made.apply(kinds.LeaderChanged(at=0, epoch=1, lease_seconds=10))
    return made


def tables(gate):
    return deepcopy({name: value for name, value in vars(gate).items() if name != "limits"})


@pytest.mark.parametrize(
    ("events", "refusal"),
    [
        ([start("small"), start("nobody")], Refusal(Code.UNKNOWN_TASK, "nobody")),
        ([start("small", "far")], Refusal(Code.UNKNOWN_NODE, "small", "far")),
        ([start("small"), start("small", "m")], Refusal(Code.NAMED_TWICE, "small")),
        ([start("wide"), start("small")], Refusal(Code.NODE_FULL, "n", "gpu")),
        ([start("team's", "m")], Refusal(Code.LIMIT_EXCEEDED, "org", "gpu")),
        ([start("charged")], Refusal(Code.LIMIT_EXCEEDED, "q", "requests.gpu")),
        ([promise("wide", 40), start("small")], Refusal(Code.ROOM_PROMISED, "n", "gpu")),
        ([start("old", "m")], Refusal(Code.LEASE_TAKEN, "old")),
        ([kinds.LeaseRenewed(at=1, task="small")], Refusal(Code.NOT_HOLDER, "small")),
        (
            [kinds.Finished(at=1, task="old", fence=2, succeeded=True)],
            Refusal(Code.NOT_HOLDER, "old"),
        ),
        ([kinds.LeaseExpired(at=11, task="old")], Refusal(Code.LEASE_NOT_EXPIRED, "old")),
        ([start("small"), kinds.NodeLost(at=0, node="m")], Refusal(Code.MIXED_BATCH, "")),
        ([start("small"), kinds.Released(at=0, task="old")], Refusal(Code.MIXED_BATCH, "old")),
    ],
    ids=lambda value: value.code.name if isinstance(value, Refusal) else "",
)
def test_a_refused_batch_says_why_and_changes_nothing(gate, events, refusal):
    before = tables(gate)
    assert gate.admit(events, 1, {"wide": 100}) == refusal
    assert tables(gate) == before


@pytest.mark.parametrize(
    "events",
    [
        [start("wide")],
        [promise("wide", 50), start("small")],
        [promise("wide", 40), start("small", until=40)],
        [promise("wide", 40), start("small"), kinds.TimedOut(at=0, task="old", until=40)],
        [promise("wide", 50), start("small"), kinds.Rebooked(at=0, task="old", until=90)],
        [kinds.LeaseExpired(at=12, task="old")],
    ],
)
def test_what_just_fits_is_admitted(gate, events):
    assert gate.admit(events, 1, {"wide": 100}) is None


def test_a_fact_may_overfill_a_node_which_then_takes_no_more(gate):
    assert gate.admit([TaskSeen(at=0, task=task("foreign", 9, node="n"))], 0, {}) is None
    assert gate.used[AccountKey(NODE, "n", "gpu")] == 11
    assert gate.admit([start("small")], 0, {}).code is Code.NODE_FULL


def test_a_snapshot_that_calls_a_running_task_free_cannot_start_it_twice(gate):
    gate.restore({"old": Lease(1)}, 10, 0)
    assert gate.admit([start("old", "m")], 0, {}).code is Code.LEASE_TAKEN


def test_a_pass_leaves_what_its_replay_does(gate):
    replica, events = deepcopy(gate), [kinds.Rebooked(at=0, task="small", until=5), start("small")]
    assert gate.admit(events, 0, {}) is None
    for event in events:
        replica.apply(event)
    assert tables(gate) == tables(replica)


def test_a_name_that_is_used_again_gets_a_higher_fence(gate):
    gate.admit([kinds.Finished(at=1, task="old", fence=1, succeeded=True)], 0, {})
    again = [kinds.Forgotten(at=2, tasks=("old",)), kinds.Submitted(at=2, task=task("old", 1))]
    assert (gate.admit(again, 0, {}), gate.admit([start("old")], 0, {})) == (None, None)
    assert gate.leases["old"].fence == 2
