"""The observer on each exception of rule 10, some of which the machines seldom reach."""

from collections import Counter

import pytest

from apportion.core.cycle import run_cycle
from apportion.core.state.state import State
from apportion.proofs.machines.checks.observer import Observer
from apportion.proofs.machines.checks.picture import Picture
from apportion.proofs.machines.subject import ViolationError
from apportion.spec.model.cluster import Reservation
from apportion.spec.model.events import PolicyChanged
from apportion.spec.model.proposal import Code
from apportion.spec.rules import reservations
from support.build import NOW, cluster, node, pod, policy, proposal, start

ELSEWHERE = node("m", 1)
URGENT, SYSTEM = pod("b/x", 1, priority=9), pod("kube-system/x", 1, immovable=True)


def judge(text, taker, *more):
    """A proposal gives `taker` room that drains for a/big. Returns the refusal and the states."""
    held = Reservation(
        nodes={"a/big": "n"}, holds="nodes", began=0, progressed=NOW, review_at=2 * NOW, obstacles=1
    )
    running, holder = pod("a/runs", 1, on="n", priority=9), pod("a/big", 4, age=NOW)
    facts = cluster(node("n", 4), running, holder, taker, *more, reservations={"a/big": held})
    observer = Observer(Picture(facts), reached := Counter())
    observer.see([PolicyChanged(at=NOW, policy=policy(text))])
    observer.picture.load(facts)
    outcome = run_cycle(
        State(facts, policy(text), NOW), lambda _: proposal(start({taker.name: "n"}))
    )
    observer.see(outcome.events, outcome)
    return outcome.refusal, reached


ALLOWED = {
    "a higher priority": ("", URGENT),
    "a guaranteed job": ("tenants: {b: {guarantee: {GPU: 1}}}", pod("b/x", 1)),
    "a nominee": ("", pod("b/x", 1, nominated="n")),
    "the system": ("", SYSTEM, ELSEWHERE),
}
FORBIDDEN = {
    "an equal priority": ("", pod("b/x", 1)),
    "a higher priority that fits elsewhere": ("", URGENT, ELSEWHERE),
    "a guaranteed job that fits elsewhere": (*ALLOWED["a guaranteed job"], ELSEWHERE),
    "a higher priority on another scale": ("priority_scope: tenant", URGENT),
    "a borrower, from a guaranteed holder": ("tenants: {a: {guarantee: {GPU: 5}}}", URGENT),
}


@pytest.mark.parametrize("name", ALLOWED)
def test_a_named_exception_may_take_the_room(name):
    refusal, reached = judge(*ALLOWED[name])
    assert not refusal
    assert reached[f"reserved room taken by {name}"]


@pytest.mark.parametrize("name", FORBIDDEN)
def test_the_observer_notices_a_kernel_that_lets_any_other_job_take_it(name, monkeypatch):
    assert judge(*FORBIDDEN[name])[0].code is Code.ROOM_PROMISED
    monkeypatch.setattr(reservations, "reserved_level", lambda used, reserved: used)
    with pytest.raises(ViolationError, match=r"^reserved-room-is-kept:"):
        judge(*FORBIDDEN[name])
