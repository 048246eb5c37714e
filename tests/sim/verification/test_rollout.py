"""What the check before a rollout lets pass."""

import pytest
from msgspec.structs import replace

from apportion.sim.verification import rollout
from apportion.sim.verification.acceptance import Acceptance, names_to_accept
from apportion.sim.verification.fingerprints import fingerprint, fingerprints, latest
from apportion.sim.verification.rollout import FIRST, REVERT, newly_broken
from apportion.spec.output.verification import Result, name_of
from support.build import cluster, node, pod, policy

BUSY = cluster(node("n1", 8), node("n2", 8), pod("a/old", 8, on="n1", age=7200, class_name="c"))
CLASSES = "classes: {c: {priority: 0}}\n"
REAL = CLASSES + "tenants: {a: {guarantee: {GPU: 4}, limit: {GPU: 6}}, b: {guarantee: {GPU: 8}}}"
MORE = REAL.replace("GPU: 8", "GPU: 12")


def check(old, new, *earlier, facts=BUSY):
    marks = [fingerprint(policy(each)) for each in earlier]
    return newly_broken(facts, policy(old), policy(new), 600, earlier=marks)


def failing(found):
    return {name_of(r) for r in found.results if r.verdict != "proved" and not r.accepted}


def test_a_first_policy_passes_but_not_once_there_has_been_another():
    first = check("", REAL)
    assert (first.verdict, first.notes[0]) == ("proved", FIRST)
    assert "running-work-within-limits:a" in {name_of(r) for r in first.results if r.accepted}
    assert check("tick: 1s", REAL, "").verdict == "proved"
    assert check("", REAL, MORE).verdict == "refuted"


def test_a_first_policy_must_be_sound_in_itself_if_there_are_nodes_to_judge_by():
    too_much = REAL.replace("GPU: 8", "GPU: 13")
    assert "guarantees-fit:cluster" in failing(check("", too_much))
    assert check("", too_much, facts=cluster()).verdict == "proved"


def test_a_revert_passes_whatever_it_accepted_then():
    assert failing(check(MORE, REAL, "")) == {"no-guarantee-lost:b"}
    back = check(MORE, REAL, f"# At first.\n{REAL}\naccept: ['*']")
    assert (back.verdict, back.notes[0]) == ("proved", REVERT)


@pytest.mark.parametrize("empty", ["", "tick: 1s"])
def test_a_return_to_an_empty_policy_is_no_revert_and_says_what_goes(empty):
    found = check(REAL, empty, empty)
    assert {"no-guarantee-lost:a", "no-guarantee-lost:b"} <= failing(found)
    assert REVERT not in found.notes
    said = "a is removed, with its guarantee of 4 GPUs and its limit of 6 GPUs"
    assert said in [each.message for each in found.changes]


def test_a_removed_tenant_s_limit_at_a_class_is_mentioned():
    found = check(CLASSES + "tenants: {a: {class_limits: {c: {GPU: 2}}}}", CLASSES)
    said = "a is removed, with its limit of 2 GPUs at the class c"
    assert [each.message for each in found.changes] == [said]


@pytest.mark.parametrize(("most", "fails"), [("1h", True), ("3h", False)])
def test_neither_stops_running_work_unasked(most, fails):
    short = REAL.replace("priority: 0", f"priority: 0, max_runtime: {most}")
    for found in (check("", short), check(REAL, short, short)):
        assert failing(found) == ({"running-work-within-limits:a"} if fails else set())


def test_the_latest_distinct_policies_are_remembered():
    assert latest(["a", "b", "a"]) == ("b", "a")
    assert latest(list(map(str, range(30)))) == tuple(map(str, range(10, 30)))
    assert fingerprints(["version: 1\ntick: 10s", "version: 0"]) == [fingerprint(policy()), ""]


def unknown(subject="a", message="b may keep 4 GPUs", kind="guarantee-reclaimable"):
    return Result(property=kind, subject=subject, verdict="unknown", message=message)


@pytest.mark.parametrize(
    ("was", "now", "seconds", "verdict"),
    [
        (unknown(), unknown(), 600, "proved"),
        (unknown(), unknown(message="b may keep 6 GPUs"), 600, "proved"),
        (unknown(), unknown(message="c may keep 4 GPUs"), 600, "unknown"),
        (unknown(), unknown("b"), 600, "unknown"),
        (unknown(), replace(unknown(), verdict="refuted"), 600, "refuted"),
        (unknown(), unknown(), 0, "unknown"),
        (unknown(kind="bounded-wait"), unknown("b", kind="bounded-wait"), 600, "unknown"),
        (unknown(kind="bounded-wait"), unknown("a", "else", "bounded-wait"), 600, "unknown"),
    ],
)
def test_an_old_unknown_excuses_only_itself(monkeypatch, was, now, seconds, verdict):
    class Given(rollout.Verifier):
        def __init__(self, cluster, old, *rest):
            super().__init__(cluster, old, *rest)
            self.given = now if old else was

        def report(self, accept):
            return replace(
                super().report(accept), verdict=self.given.verdict, results=(self.given,)
            )

    monkeypatch.setattr(rollout, "Verifier", Given)
    old, new = policy("aging: 1h"), policy("aging: 2h")
    assert newly_broken(cluster(node("n1", 8)), old, new, seconds).verdict == verdict


def test_the_names_to_accept_are_narrow_and_work_though_the_old_policy_spent_them():
    doubt = unknown("x/d", kind="no-new-victims")
    results = [doubt, *(replace(doubt, subject=f"t{n}/c", verdict="refuted") for n in range(9))]
    spent = names_to_accept(results)
    assert spent == ("no-new-victims:*/c", "no-new-victims:x/d")
    old, new = (replace(policy(), accept=n) for n in (spent, names_to_accept(results, spent)))
    assert not any(Acceptance(old, old, ()).judge(each).accepted for each in results)
    assert all(Acceptance(old, new, ()).judge(each).accepted for each in results)
