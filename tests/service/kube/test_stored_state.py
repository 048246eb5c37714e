"""The parts of `apportion kube` that need no cluster."""

import gzip
import random
import uuid
from pathlib import Path

import pytest
from msgspec.structs import replace

from apportion import api
from apportion.adapters.memory_store import NullStore
from apportion.core.cycle import run_cycle
from apportion.core.ledger.leader import Leader
from apportion.core.state.observed.cooldowns import heirs, job_of
from apportion.core.state.observed.memory import Attempt, Cooldown, Memory, Pledge, Unsettled
from apportion.service.kube.stored_state import MOST_BYTES, pack, unpack
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import Deletion, Past, Promise
from apportion.spec.model.events import NodeChanged, PolicyChanged
from apportion.spec.model.observations import TaskSeen
from support.build import NOW, node, pod

FORMAT_1 = b"""{"format": 1, "policy": "version: 1",
"promises": {"a/x": {"promise": {"lane": "a", "due": 9, "nodes": {"a/x": "n"}},
"uids": {"a/x": "u"}}},
"lanes": {"a": 9}, "history": {"a": {"use": {"memory": 1208925819614629174706176}, "evicted": [3]}},
"gangs": {"a/g": {"starting": true, "members": {"a/y": "v"}, "deadline": 7}},
"attempts": {"w": [1, 8, true, true, 2]}, "nominated": {"v": "n"},
"cooldowns": {"t": {"job": "Pod a/z", "victim": "a/z", "at": 3, "seconds": 60, "gone": 5}}}"""


def remembered():
    return Memory(
        policy="version: 1",
        promises={"a/x": Pledge(Promise("a", 9, {"a/x": "n"}), {"a/x": "u"})},
        lanes={"a": 9},
        history={"a": Past(use={"memory": 2**80}, evicted=(3,))},
        gangs={"a/g": Unsettled(True, {"a/y": "v"}, 7)},
        attempts={"w": Attempt(1, 8, True, True, 2)},
        nominated={"v": "n"},
        cooldowns={"t": Cooldown("Pod a/z", "a/z", 3, 60, 5)},
    )


def bookings(count):
    rng = random.Random(0)
    starts = (1_800_000_000 + rng.randrange(86_400) for _ in range(count))
    return {str(uuid.UUID(int=rng.getrandbits(128))): Attempt(n, n + 640, judged=n) for n in starts}


def test_format_1_is_read_and_written():
    assert unpack(gzip.compress(FORMAT_1), "") == remembered()
    assert unpack(pack(remembered())[0], "") == remembered()


def test_a_state_that_is_cut_short_is_refused():
    with pytest.raises(InputError, match="damaged"):
        unpack(pack(remembered())[0][:-4], "")


def test_25_000_bookings_fit_and_with_more_the_rest_is_still_kept():
    memory = remembered()
    memory.attempts = bookings(25_000)
    assert pack(memory)[1] == ()
    memory.attempts = bookings(50_000)
    data, left_out = pack(memory)
    memory.attempts = {}
    assert (len(data) <= MOST_BYTES, left_out, unpack(data, "")) == (True, ("attempts",), memory)


def test_a_cooldown_passes_to_one_pod_of_the_same_job_made_since():
    owner = {"owner": "ReplicaSet/web"}
    cooldown = Cooldown(job_of(pod("a/victim", **owner)), "a/victim", NOW - 30, 600, NOW - 5)
    waiting = [
        pod("a/before", age=60, **owner),
        pod("b/stranger", age=29, **owner),
        pod("a/heir", age=28, **owner),
        pod("a/later", age=1, **owner),
    ]
    assert heirs([cooldown], waiting) == {"a/heir": NOW - 5}


def test_a_new_leader_takes_over_all_that_the_first_release_stored():
    """That release wrote it while a gang left for an urgent pod, and another pod had a promise."""
    text = Path(__file__).with_name("state-format-1.json").read_bytes()
    stored = unpack(gzip.compress(text), "the state")
    now, (nominee,) = stored.history["default"].at, stored.nominated
    (long,) = stored.attempts.keys() - stored.cooldowns.keys()
    reports = [
        PolicyChanged(at=now, policy=(rules := api.parse_policy(stored.policy))),
        *(NodeChanged(at=now, node=node(name, 8)) for name in ("n1", "n2")),
        TaskSeen(at=now, uid=long, task=pod("default/long", 8, on="n1", class_name="firm")),
        TaskSeen(at=now, uid=nominee, task=pod("lab/urgent", 8, class_name="high")),
        *(
            TaskSeen(at=now, uid=uid, task=pod(name, 8, class_name="firm"))
            for name, uid in stored.promises["default/next"].uids.items()
        ),
        *(
            TaskSeen(
                at=now,
                uid=uid,
                task=pod(each.victim, 4, on="n2", deletion=Deletion(each.at, each.gone)),
            )
            for uid, each in stored.cooldowns.items()
        ),
    ]
    leader = Leader(NullStore(), now, 0)
    leader.resume(now, unpack(gzip.compress(text), "the state"), rules)
    leader.observe(now, reports)
    assert replace(leader.books.state.facts.remembered(), policy=stored.policy) == stored
    outcome = leader.commit(run_cycle(leader.books.state_at(now), None))
    assert outcome.refusal is None
    assert leader.books.cluster.promises["default/next"].due == stored.lanes["default"]
    assert leader.books.tasks["lab/urgent"].nominated == "n2"
