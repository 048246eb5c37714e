"""A greedy tenant, through the Kubernetes translation, against another tenant's guarantee."""

import os
from functools import partial

import pytest

from apportion.core.commit import completion, holds
from apportion.core.state import work
from apportion.core.state.affinity.neighbours import Neighbours
from apportion.core.state.nodes import Nodes
from apportion.core.state.observed import facts, tracked
from apportion.core.state.quota.standing import Guarantees
from apportion.proofs.machines.checks.observer import Observer
from apportion.proofs.machines.subject import ViolationError
from apportion.service.kube.effects.orders import Orders
from apportion.spec.model.limits import Limits
from apportion.spec.rules import preemption
from support.machines.greedy.machine import GreedyMachine, greedy_subject
from support.machines.greedy.tenant import TACTICS
from support.machines.planting import edit, wrap
from support.machines.subjects import PATIENCE, ROUND, run, short_hour, solved

EXAMPLES = int(os.environ.get("APPORTION_EXAMPLES", 4 * ROUND))
SUBJECTS = {
    "no guarantee": partial(greedy_subject, 0),
    "a small guarantee": partial(greedy_subject, 1),
    "fair shares": partial(greedy_subject, 0, "evict_for_share: true"),
}

# The rules allow these, so only a policy or an admission rule of the cluster keeps them out.
OPEN = {
    "a protected member shields its gang": ("a protected class", "new members"),
    "a protected pod names its node": ("a protected class", "node names"),
    "another scheduler's pod": ("another scheduler", "node names"),
    "anti-affinity from a node without GPUs": ("anti-affinity to a zone", "CPU alone"),
    "a small protected pod repels": ("a protected class", "CPU alone", "anti-affinity"),
}
OPEN_WITH_A_GUARANTEE = {
    "a guaranteed pod repels from a zone": ("anti-affinity to a zone",),
}


def open_ways(name):
    return OPEN | OPEN_WITH_A_GUARANTEE if name == "a small guarantee" else OPEN


@pytest.mark.parametrize("name", SUBJECTS)
@pytest.mark.parametrize("examples", [3, pytest.param(EXAMPLES, marks=pytest.mark.long)])
def test_a_job_that_fits_its_guarantee_starts_in_time(name, examples):
    under_test = solved(SUBJECTS[name])
    machine = partial(GreedyMachine, under_test, (), TACTICS, open_ways(name).values())
    with short_hour():
        run(machine, examples, steps=6, first_seed=examples)
    assert under_test.reached["reclaim eviction"]


def search(tactics, monkeypatch, name="no guarantee"):
    """The wait itself must be too long, though the observer would notice much before that."""
    monkeypatch.setattr(Observer, "see", lambda *_: None)
    with pytest.raises(ViolationError, match=r"^guarantee-is-had:"):
        run(partial(GreedyMachine, solved(SUBJECTS[name]), tactics), PATIENCE, steps=6)


@pytest.mark.long
@pytest.mark.parametrize("name", OPEN | OPEN_WITH_A_GUARANTEE)
def test_a_known_way_to_keep_a_guarantee_is_still_open(name, monkeypatch):
    subject = "no guarantee" if name in OPEN else "a small guarantee"
    search(open_ways(subject)[name], monkeypatch, subject)


def always(value):
    return lambda *_, **__: value


# Each defence: the tactics that it is for, and how to undo it.
DEFENCES = {
    "an opt-out spares only guaranteed work": (
        ("opt-outs",),
        (wrap, preemption, "is_spared", lambda _, opts_out, *depths: opts_out),
    ),
    "a queue label lends no guarantee": (("queue labels",), (wrap, Limits, "keeper", always(None))),
    "a system class makes no system pod": (
        ("system classes",),
        (wrap, preemption, "is_system", always(True)),
    ),
    "an owner or an annotation makes no system pod": (
        ("a DaemonSet", "annotations"),
        (edit, work.resolve, "task.fixed or", "task.fixed or task.immovable or"),
    ),
    "a forbidden class protects nothing": (
        ("a forbidden class", "node names"),
        (edit, work.resolve, "not (forbidder and task.node)", "True"),
    ),
    "protected work borrows no guarantee": (
        ("a protected class",),
        (wrap, Guarantees, "overborrowed", always(None)),
    ),
    "CPU on a node with GPUs is borrowed": (
        ("CPU alone", "a high class"),
        (wrap, Nodes, "worth", always(())),
    ),
    "a budget is overridden": (("budgets",), (wrap, preemption, "overrides_budget", always(False))),
    "a budget that comes late is overridden": (
        ("late budgets",),
        (edit, Orders._eviction, "note, forced)", "note, bool(event.overrides))"),
    ),
    "room is held while borrowers are young": (
        ("min_runtime", "churn"),
        (wrap, holds.Hold, "binds", always(False)),
    ),
    "a borrower's port is no bar to holding room": (
        ("budgets", "ports"),
        (wrap, Neighbours, "without_clashes", lambda _, neighbours, works: neighbours),
    ),
    "a borrower that repels is reclaimed": (
        ("budgets", "anti-affinity", "CPU alone"),
        (edit, completion._borrowers, "work in rivals or ", ""),
    ),
    "a victim's grace is capped": (
        ("long graces",),
        (wrap, work, "_grace", lambda _, task, *terms: task.grace),
    ),
    "a slow deletion is not waited for": (
        ("slow deletions",),
        (edit, tracked._leaves_at, "is_near or is_ours", "True"),
    ),
    "an undone gang's grace is capped": (
        ("gangs", "members that vanish", "long graces"),
        (wrap, facts, "grace_of", lambda _, task, *terms: task.grace),
    ),
}


@pytest.mark.long
@pytest.mark.parametrize("name", DEFENCES)
def test_the_wait_is_too_long_without_a_defence(name, monkeypatch):
    tactics, (plant, *fault) = DEFENCES[name]
    plant(monkeypatch, *fault)
    search(tactics, monkeypatch)
