from fractions import Fraction
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import fields, replace

from apportion.adapters.policy.keys import CLASS_KEYS, POLICY_KEYS, TENANT_KEYS
from apportion.adapters.policy.kinds import DURATION, POSITIVE_DURATION
from apportion.adapters.policy.load import parse_policy
from apportion.adapters.policy.text import write_policy
from apportion.spec.model.amounts import Amounts
from apportion.spec.model.constraints import Toleration
from apportion.spec.model.policy import ClassPolicy, Expectation, Policy, Rate, TenantPolicy, Window
from support.examples import repeatable

AWKWARD = ["no", "null", "~", "010", "1e3", "12:30", "a:b", "#x", "*y", "[z]", "'", "é"]
NAMES = st.sampled_from([*AWKWARD, "lab", "x" * 253])
TEXT = st.sampled_from(AWKWARD) | st.text(st.characters(categories=["L", "N", "So"]), max_size=5)
RESOURCES = ["cpu", "memory", "pods", "hugepages-2Mi", "nvidia.com/gpu", "cpu@p", "memory@p"]
SIZES = st.builds(
    lambda count, unit: count * unit,
    st.integers(0, 5000) | st.integers(0, 10**30),
    st.sampled_from([1, 1000, 2**20, 2**60, 10**9, 10**100]),
)
AMOUNTS = st.dictionaries(st.sampled_from(RESOURCES), SIZES, max_size=3)
SECONDS = st.integers(1, 36_500 * 86_400)
BY_TYPE = {
    bool: st.booleans(),
    int: st.integers(1, 1000),
    str: NAMES,
    Rate: st.builds(Rate, st.integers(1, 100_000), SECONDS),
    Fraction: st.builds(
        lambda n, e: n * Fraction(10) ** e, st.integers(1, 10**19), st.integers(-99, 70)
    ),
    Amounts: AMOUNTS,
    tuple[str, ...]: st.lists(NAMES, unique=True, max_size=3).map(tuple),
}


def records(kind, keys, **special):
    """Every key of the file takes part, by its type, so a new one is tested or fails here."""
    strategies = {}
    for field in (each for each in fields(kind) if each.name in keys):
        options = get_args(field.type)
        plain = options[0] if type(None) in options else field.type
        if field.name in special:
            strategies[field.name] = special[field.name]
        elif keys[field.name][0] in (DURATION, POSITIVE_DURATION):
            strategies[field.name] = SECONDS
        else:
            strategies[field.name] = BY_TYPE.get(plain, st.from_type(plain))
    return st.fixed_dictionaries({}, optional=strategies).map(lambda given: kind(**given))


EXPECTATIONS = (
    Expectation(tenant="top", never_evicted=True),
    Expectation(tenant="top", at_most={"cpu": 1500}),
    Expectation(name="soon", tenant="top", request={"memory": 2**30}, tasks=2, starts_within=90),
)
TENANTS = records(
    TenantPolicy,
    TENANT_KEYS,
    parent=st.just("top"),
    namespaces=st.sampled_from([(), ("no", "010")]),
    class_limits=st.dictionaries(NAMES, AMOUNTS, max_size=2),
    pools=st.just(("p",)),
    tolerations=st.sampled_from(
        [(), (Toleration("a/b"), Toleration("1", ""), Toleration("no", "1", "NoSchedule"))]
    ),
).map(lambda t: replace(t, default_class=t.classes[0]) if t.classes and t.default_class else t)
TENANTS = TENANTS.filter(lambda tenant: tenant.pools or not tenant.one_pool_per_role)
POLICIES = records(
    Policy,
    POLICY_KEYS,
    bounded_pool=st.just("p"),
    assume_tolerated=st.just(("a/b", "true")),
    maintenance=st.just(
        (
            Window(start=86_400, end=90_001, pool="p", lead_time=0),
            Window(name="no", start=2**31, end=2**32, nodes=("010", "n1")),
            Window(start=0, end=1, labels={"a": "1"}),
        )
    ),
    expect=st.just(EXPECTATIONS),
    accept=st.just(("*", "no-new-victims*")),
    pools=st.dictionaries(NAMES, st.dictionaries(TEXT, TEXT, max_size=2), max_size=2),
    classes=st.dictionaries(NAMES, records(ClassPolicy, CLASS_KEYS), max_size=2),
    tenants=st.dictionaries(NAMES, TENANTS, max_size=1),
).map(
    lambda p: replace(p, pools={**p.pools, "p": {}}, tenants={**p.tenants, "top": TenantPolicy()})
)


@repeatable(100)
@given(POLICIES)
def test_what_is_written_reads_back_the_same(policy):
    assert parse_policy(write_policy(policy)) == policy


def test_a_tidy_file_is_written_as_it_was():
    text = """\
version: 1
aging: 1h30m
pools:
  spot: {spot: 'true'}
classes:
  batch: {priority: -5, preempts: false, min_runtime: 10m}
tenants:
  lab:
    namespaces: []
    weight: 1.5
    guarantee: {cpu: 1500m, memory: 800Gi, nvidia.com/gpu@spot: 8}
    limit: {cpu: 100, memory: 1G, pods: 0}
    eviction_budget: 0/1h
  other: {}
expect:
  - tenant: lab
    request: {cpu: 500m}
    starts_within: 2h
accept: ['no-new-victims:*']
"""
    assert write_policy(parse_policy(text)) == text
    assert write_policy(Policy()) == "version: 1\n"


def test_a_field_is_written_under_its_name_in_the_file():
    policy = Policy(expect=(Expectation(class_name="serving", never_evicted=True),))
    assert write_policy(policy).endswith("expect:\n  - {class: serving, never_evicted: true}\n")


def test_a_weight_that_no_file_can_hold_is_not_rounded():
    with pytest.raises(ValueError, match="1/3"):
        write_policy(Policy(tenants={"a": TenantPolicy(weight=Fraction(1, 3))}))
