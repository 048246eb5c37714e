"""Nothing that `verify` proves of random policies is broken, and its counterexamples replay."""

import pytest
from msgspec.structs import fields

from apportion.spec.model.policy import ClassPolicy, Expectation, Policy, TenantPolicy
from support.adversary.cases import draw_case
from support.adversary.report import Report, search_one
from support.examples import IS_LONG

POLICIES = 160 if IS_LONG else 14
ATTACKED = {
    "guarantee-reclaimable",
    "bounded-wait",
    "makes-progress",
    "expect",
    "no-guarantee-lost",
    "no-access-lost",
    "no-new-victims",
}


@pytest.mark.search
@pytest.mark.parametrize("half", [0, 1])
def test_nothing_proved_is_broken(half, tmp_path):
    report = Report()
    for seed in range(half, POLICIES, 2):
        report.add(search_one(seed, 200, tmp_path))
    assert report.breaks == []
    assert report.counts["replays"]
    if IS_LONG:
        assert report.aimed.keys() >= ATTACKED
        # So few policies, and a slow machine's time-outs, can put it well above its mean.
        assert report.share_unknown() < 0.1, "\n".join(report.lines())
    else:
        assert len(report.aimed.keys() & ATTACKED) >= 4


def test_every_key_is_drawn():
    policies = [draw_case(seed).new.policy for seed in range(200)]
    drawn = {
        Policy: policies,
        ClassPolicy: [terms for policy in policies for terms in policy.classes.values()],
        TenantPolicy: [terms for policy in policies for terms in policy.tenants.values()],
        Expectation: [expected for policy in policies for expected in policy.expect],
    }
    never = [
        f"{kind.__name__}.{key.name}"
        for kind, records in drawn.items()
        for key in fields(kind)
        if all(getattr(record, key.name) == getattr(kind(), key.name) for record in records)
    ]
    assert never == [], "add these to tests/support/adversary/policies.py"
