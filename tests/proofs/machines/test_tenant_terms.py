"""The state machines, where tenants have default classes and keep each role in one pool."""

from functools import partial

import pytest

from support.machines.kube import KubeMachine
from support.machines.structures import ProbingMachine
from support.machines.subjects import run, solved, under

POLICY = """
aging: 4s
versioned: true
pools: {one: {rack: "1"}, two: {rack: "2"}}
classes:
  batch: {priority: 0, yields: true, term: 4s, cooldown: 3s}
  urgent: {priority: 9, max_runtime: 5s, reserved_pending: 1}
tenants:
  lab: {namespaces: [], default_class: urgent, pools: [one, two], one_pool_per_role: true}
  vision: {parent: lab, guarantee: {GPU: 4}, class_limits: {urgent: {GPU: 4}}, max_pending: 3}
  speech: {parent: lab, default_class: batch, pools: [two]}
"""
EDITS = (("default_class: urgent", "default_class: batch"), ("versioned: true", ""))


@pytest.mark.parametrize("machine", [ProbingMachine, KubeMachine], ids=["safety", "kube"])
@pytest.mark.long
def test_the_observer_agrees(machine):
    under_test = solved(partial(under, POLICY, *EDITS))
    run(partial(machine, under_test), 20, 12)
    assert under_test.reached["gang in one domain"]
