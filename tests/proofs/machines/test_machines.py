"""The state machines on the real leader and kernel. APPORTION_EXAMPLES lengthens them."""

import os
from functools import partial

import pytest

from support.build import policy
from support.machines import base
from support.machines.focused import FOCUSED
from support.machines.kube import KubeMachine
from support.machines.structures import ProbingMachine
from support.machines.subjects import (
    PATIENCE,
    RANKS,
    ROUND,
    lending,
    paced,
    rights,
    run,
    short_hour,
    solved,
    subject,
    under,
)
from support.machines.timeline import TimelineMachine
from support.machines.waiting import WaitingMachine

EXAMPLES = int(os.environ.get("APPORTION_EXAMPLES", ROUND))


@pytest.mark.parametrize("kind", [subject, paced, lending, rights])
@pytest.mark.parametrize("machine", [ProbingMachine, KubeMachine], ids=["safety", "kube"])
@pytest.mark.parametrize("examples", [4, pytest.param(EXAMPLES, marks=pytest.mark.long)])
def test_all_holds_beside_the_solver(machine, kind, examples):
    under_test = solved(kind)
    with short_hour():
        run(partial(machine, under_test), examples, 12, first_seed=examples)
    assert under_test.reached["node account filled"]


@pytest.mark.parametrize("kind", [subject, paced], ids=["plain", "paced"])
@pytest.mark.parametrize("proposer", ["silent", "hostile", "real"])
def test_every_job_starts_within_the_bound(proposer, kind):
    under_test = solved(kind)
    run(partial(WaitingMachine, under_test, proposer), max(4, EXAMPLES // 4), steps=8)
    assert under_test.reached["early start" if proposer == "real" else "kept promise"]


@pytest.mark.long
@pytest.mark.parametrize("name", FOCUSED)
def test_all_holds_on_a_focused_subject_and_its_state_is_reached(name, monkeypatch):
    focus = FOCUSED[name]
    under_test = focus.subject(with_solver=True)
    for attempt in range(max(PATIENCE, EXAMPLES) // ROUND):
        if attempt * ROUND >= EXAMPLES:
            monkeypatch.setattr(base, "compare_state", lambda *_: None)
        run(focus.machine(under_test), ROUND, steps=10, first_seed=attempt)
        if under_test.reached[focus.reaches] and (attempt + 1) * ROUND >= EXAMPLES:
            break
    assert under_test.reached[focus.reaches]


def test_a_timeline_equals_a_list_of_bookings():
    run(TimelineMachine, 2 * EXAMPLES)


def test_a_policy_that_does_not_bound_waiting_is_turned_away():
    with pytest.raises(ValueError, match="bounded_pool"):
        WaitingMachine(subject(policy=policy("aging: 2s")), "silent")


IN_ALL = {"starvation eviction", "term cut short", "backfill", "withdrawn promise", "gang start"}
IN_ALL |= {"start of an evictor", "start beside a reservation"}
FAULTS = (
    {"moved promise", "refused hostile proposal", "start while an account is over its ceiling"}
    | {"reclaim eviction", "priority eviction", "tolerated taint", "ResourceQuota account filled"}
    | {"starts that wait for different releases"}
)
PACED_IN_BOTH = (
    {"refused as unfit", "refused as max_pending", "refused as submit_rate", "frozen tenant"}
    | {"eviction_budget spent", "eviction_budget passed by right", "loan covered"}
    | {"start after a cooldown", "start after a retry delay", "retries spent"}
    | {"unrepeatable job cut short", "reserved place in a full queue", "retry put off by a rate"}
    | {"class account filled", "headroom account filled"}
)
BESIEGED = partial(WaitingMachine, proposer="hostile")
RARE_STATES = {
    "safety": (
        ProbingMachine,
        subject,
        IN_ALL
        | FAULTS
        | {"expired lease", "refused stale result", "deposed leader", "crashed proposer"},
    ),
    "waiting": (
        BESIEGED,
        subject,
        IN_ALL
        | {
            "kept promise",
            "lane given twice in a pass",
            "early start",
            "reclaim eviction",
            "wait within half of B of its deadline",
        },
    ),
    "paced safety": (
        ProbingMachine,
        paced,
        PACED_IN_BOTH | {"start on kept terms", "gang comes back as one", "gang in one domain"},
    ),
    "paced waiting": (BESIEGED, paced, PACED_IN_BOTH | {"kept promise"}),
    "kube": (
        KubeMachine,
        partial(under, RANKS),
        {"priority eviction", "ResourceQuota account filled", "gang start"}
        | {f"{write}Failed, refused: {was}" for write in ("Bind", "Stop") for was in (True, False)}
        | {"pod stuck terminating", "crash with writes under way"}
        | {"gang undone for its bind"},
    ),
}


@pytest.mark.long
@pytest.mark.parametrize("name", RARE_STATES)
def test_all_holds_against_a_hostile_proposer_and_the_rare_states_are_reached(name, monkeypatch):
    machine, kind, missing = RARE_STATES[name]
    under_test = kind()
    for attempt in range(max(PATIENCE, EXAMPLES) // ROUND):
        if attempt * ROUND >= EXAMPLES:  # The rest only look for those states, twice as fast.
            monkeypatch.setattr(base, "compare_state", lambda *_: None)
        run(partial(machine, under_test), ROUND, first_seed=attempt)
        missing = missing - (+under_test.reached).keys()
        if not missing and (attempt + 1) * ROUND >= EXAMPLES:
            break
    assert not missing
