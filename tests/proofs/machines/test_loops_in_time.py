"""The machines' check for preemption loops, in which time passes and the solver proposes."""

from functools import partial

import pytest

from support.build import pod
from support.machines.kube import KubeMachine
from support.machines.safety import SafetyMachine
from support.machines.subjects import RANKS, run, solved, under

HALVES = RANKS + "tenants: {a: {guarantee: {GPU: 2}}, b: {guarantee: {GPU: 2}}}\n"


@pytest.mark.parametrize("loans", ["", "borrow_for: 4s\n"], ids=["plain", "borrow_for"])
@pytest.mark.parametrize("kind", [SafetyMachine, KubeMachine])
def test_three_jobs_come_to_rest(kind, loans):
    machine = kind(solved(partial(under, loans + HALVES, nodes=2)))
    machine.hire("real")
    for name, rank in (("a/old", "high"), ("b/victim", "low"), ("a/urgent", "high")):
        machine.world.submit([pod(name, 4, class_name=rank, grace=2)], None, None)
        for _ in range(0 if name == "a/urgent" else 3):
            machine.pass_tick()
    machine.run_on()
    assert machine.subject.reached["priority eviction"] == 1


@pytest.mark.long
def test_a_search_finds_no_loop_where_loans_do_not_expire():
    run(partial(SafetyMachine, solved(partial(under, HALVES, nodes=2))), 20, steps=3)
