import json
from contextlib import suppress
from fractions import Fraction

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft7Validator

from apportion.adapters.policy import keys as tables
from apportion.adapters.policy.load import load_policy, parse_policy, policy_schema
from apportion.adapters.yaml_tree import read_yaml
from apportion.spec.errors import InputError
from apportion.spec.model.policy import ClassPolicy, Expectation, Policy, TenantPolicy
from support.paths import ROOT

SCHEMA = json.loads(policy_schema())
TEXT = """\
version: 1
aging: 1h30m
priority_scope: tenant
victim_cost: work
bounded_pool: fast
pools:
  fast: {gpu.count: 8, spot: no}
classes:
  night: {priority: -5, preempts: no, max_runtime: 2d, grace: 45, yields: true}
tenants:
  org: {weight: 0.1, limit: {cpu: 1.5, memory: 1Ti, nvidia.com/gpu@fast: 4}}
  team: {parent: org, namespaces: [a, b], guarantee: {}, classes: [night], max_pending: 9}
  guest:
expect:
  - {class: night, never_evicted: true}
  - {tenant: team, at_most: {pods: 3}}
  - name: in a day
    tenant: team
    request: {pods: 1}
    tasks: 2
    starts_within: 1d
accept: ["guarantees-fit:cpu@*"]
"""
EXPECTED = Policy(
    aging=5400,
    priority_scope="tenant",
    victim_cost="work",
    bounded_pool="fast",
    pools={"fast": {"gpu.count": "8", "spot": "no"}},
    classes={
        "night": ClassPolicy(
            priority=-5, preempts=False, max_runtime=172_800, grace=45, yields=True
        )
    },
    tenants={
        "org": TenantPolicy(
            weight=Fraction(1, 10), limit={"cpu": 1500, "memory": 2**40, "nvidia.com/gpu@fast": 4}
        ),
        "team": TenantPolicy(
            parent="org", namespaces=("a", "b"), guarantee={}, classes=("night",), max_pending=9
        ),
        "guest": TenantPolicy(),
    },
    expect=(
        Expectation(class_name="night", never_evicted=True),
        Expectation(tenant="team", at_most={"pods": 3}),
        Expectation(
            name="in a day", tenant="team", request={"pods": 1}, tasks=2, starts_within=86_400
        ),
    ),
    accept=("guarantees-fit:cpu@*",),
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_full_policy(tmp_path, encoding):
    path = tmp_path / "policy.yaml"
    path.write_text(f"---\n{TEXT}---\n", encoding=encoding, newline="\r\n")
    assert load_policy(path) == EXPECTED


def test_only_the_version_is_required():
    assert parse_policy("version: 1") == parse_policy('{\n\t"version": 1\n}') == Policy()


# The schema can see these faults too.
BAD_VALUES = [
    ("version: 1", "version: 2", 1, "version", "not a supported version"),
    ("version: 1", "verison: 1", 1, "verison", "write version"),
    ("version: 1", "", 2, "version", "is required"),
    ("1h30m", "soon", 2, "aging", "not a duration"),
    ("1h30m", "", 2, "aging", "has no value"),
    ("cost: work", "cost: task", 4, "victim_cost", "write tasks"),
    ("-5", "1e3", 9, "classes.night.priority", "whole number"),
    ("2d", "0s", 9, "classes.night.max_runtime", "no time at all"),
    ("yields: true", "yields: 1", 9, "classes.night.yields", "true or false"),
    ("0.1", "0", 11, "tenants.org.weight", "positive"),
    ("0.1", "-1", 11, "tenants.org.weight", "positive"),
    ("limit:", "limits:", 11, "tenants.org.limits", "write limit"),
    ("cpu:", "cpus:", 11, "tenants.org.limit.cpus", "write cpu"),
    ("cpu:", "gpu:", 11, "tenants.org.limit.gpu", "nvidia.com/gpu"),
    ("memory:", "memroy:", 11, "tenants.org.limit.memroy", "write memory"),
    ("cpu:", "requests.a.b/c:", 11, "tenants.org.limit.requests.a.b/c", "'a.b/c'"),
    ("1Ti", "1TB", 11, "tenants.org.limit.memory", "1Ti (binary)"),
    ("[a, b]", "a", 12, "tenants.team.namespaces", "expected a list"),
    ("[a, b]", "[a-*]", 12, "tenants.team.namespaces", "cannot be a namespace"),
    ("never_evicted", "never_evict", 15, "expect[0].never_evict", "write never_evicted"),
    ("evicted: true", "evicted: false", 15, "expect[0]", "asserts nothing"),
    ("class: night, ", "", 15, "expect[0]", "add a tenant, a class or both"),
    ("{class: night, never_evicted: true}", "night", 14, "expect[0]", "expected a mapping"),
    ("tenant: team, ", "class: night, ", 16, "expect[1]", "add a tenant"),
    ("3}}", "3}, never_evicted: true}", 16, "expect[1]", "both never_evicted and at_most"),
    ("3}}", "3}, tasks: 2}", 16, "expect[1].tasks", "only with starts_within"),
    ("    request: {pods: 1}\n", "", 17, "expect[2]", "needs a request"),
    ("tasks: 2", "tasks: 0", 20, "expect[2].tasks", "from 1 to"),
    ('"guarantees-fit:cpu@*"', '""', 22, "accept", "one line"),
]
BAD_OTHERWISE = [
    ("1h30m", "12:30", 2, "aging", "not a duration"),
    ("-5", "010", 9, "classes.night.priority", "octal"),
    ("fast: 4", "fast: 0.5", 11, "tenants.org.limit.nvidia.com/gpu@fast", "whole"),
    ("@fast", "@fats", 11, "tenants.org.limit.nvidia.com/gpu@fats", "write fast"),
    ("pool: fast", "pool: slow", 5, "bounded_pool", "no pool 'slow'"),
    ("parent: org", "parent: orgs", 12, "tenants.team.parent", "write org"),
    ("weight: 0.1", "parent: team", 11, "tenants.org.parent", "org -> team -> org"),
    ("guest:", "guest: {namespaces: [b]}", 13, "tenants.guest.namespaces", "team and guest"),
    ("[a, b]", "[org]", 12, "tenants.team.namespaces", "give org `namespaces: []`"),
    ("guest:", "org:", 13, "tenants", "duplicate key 'org', first on line 11"),
    ("  guest:", "---\nversion: 1", 14, "", "second document"),
    ("tenant: team, ", "tenant: tean, ", 16, "expect[1].tenant", "write team"),
    ("pods: 1", "pods@slow: 1", 19, "expect[2].request.pods@slow", "no pool 'slow'"),
    ("- {class", "- {name: in a day, class", 17, "expect[2].name", "another expectation"),
]


@pytest.mark.parametrize(("old", "new", "line", "field", "words"), BAD_VALUES + BAD_OTHERWISE)
def test_an_error_has_file_line_field_and_cause(old, new, line, field, words):
    with pytest.raises(InputError) as caught:
        parse_policy(TEXT.replace(old, new), "p.yaml")
    assert (caught.value.file, caught.value.line, caught.value.field) == ("p.yaml", line, field)
    assert words in str(caught.value)


@pytest.mark.parametrize("text", ["", "# nothing", "[]", "text", "apiVersion: v1", "\ud800", "{"])
def test_what_is_no_policy_is_refused(text):
    with pytest.raises(InputError):
        parse_policy(text)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.integers(0, len(TEXT)), st.integers(0, 8), st.text("{}[]:,-&*!@ \n0a.", max_size=3))
def test_any_damaged_policy_is_read_or_refused(start, length, junk):
    with suppress(InputError):
        parse_policy(TEXT[:start] + junk + TEXT[start + length :])


@pytest.mark.parametrize(
    ("part", "keys", "record"),
    [
        (SCHEMA, tables.POLICY_KEYS, Policy),
        (SCHEMA["definitions"]["class"], tables.CLASS_KEYS, ClassPolicy),
        (SCHEMA["definitions"]["tenant"], tables.TENANT_KEYS, TenantPolicy),
    ],
)
def test_schema_loader_and_types_have_the_same_keys(part, keys, record):
    assert part["properties"].keys() == keys.keys()
    assert keys.keys() - {"version"} == set(record.__struct_fields__)
    assert all(each["description"] for each in part["properties"].values())
    for key, each in part["properties"].items():
        if "default" in each:
            default = next(read_yaml([str(each["default"]).encode()], "")).value
            assert keys[key][0].read(default) == getattr(record(), key)


def test_expectations_have_the_same_keys_everywhere():
    keys = SCHEMA["definitions"]["expectation"]["properties"].keys()
    assert keys == tables.EXPECTATION_KEYS.keys() == set(Expectation.__struct_encode_fields__)


def test_the_schema_accepts_what_the_loader_does():
    Draft7Validator.check_schema(SCHEMA)
    Draft7Validator(SCHEMA).validate(yaml.safe_load(TEXT))


@pytest.mark.parametrize(("old", "new"), [case[:2] for case in BAD_VALUES])
def test_the_schema_refuses_what_the_loader_does(old, new):
    assert not Draft7Validator(SCHEMA).is_valid(yaml.safe_load(TEXT.replace(old, new)))


def test_the_reference_page_has_every_key_and_a_valid_example():
    page = (ROOT / "docs" / "policy.md").read_text(encoding="utf-8")
    for key in (
        *tables.POLICY_KEYS,
        *tables.CLASS_KEYS,
        *tables.TENANT_KEYS,
        *tables.EXPECTATION_KEYS,
        *tables.WINDOW_KEYS,
    ):
        assert f"| `{key}` |" in page
    example = page.split("```yaml")[1].split("```")[0]
    assert parse_policy(example).tenants["science"].weight == Fraction(3, 2)
    expectations = page.partition("## Expectations")[2].split("```yaml")[1].split("```")[0]
    assert len(parse_policy(example + expectations).expect) == 4
