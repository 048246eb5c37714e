"""Told that a false claim is proved, each attack breaks it; and a break's files show it again."""

import json
import subprocess
import sys

import pytest
import yaml
from msgspec.structs import replace

from apportion.spec.output.verification import Counterexample, Coverage, name_of
from support.adversary.cases import Case
from support.adversary.report import write_break
from support.adversary.search import attack
from support.build import GPU

CLUSTER = """
- apiVersion: v1
  kind: Node
  metadata: {name: n0, labels: {tier: fast}}
  status: {allocatable: {cpu: 16, memory: 64Gi, pods: 110, GPU: 4}}
- apiVersion: v1
  kind: Pod
  metadata: {name: running, namespace: b}
  spec:
    nodeName: n0
    activeDeadlineSeconds: 60
    containers: [{name: main, resources: {limits: {GPU: 2}}}]
  status: {phase: Running}
"""
BOUNDED = "aging: 5m\npools: {fast: {tier: fast}}\nbounded_pool: fast"
ALL_OF_IT = {"covers": (Coverage(key=GPU, amount=4, classes=("low",), task_size=4),)}


def policy(top="", *, low="", high="", a="", b=""):
    classes = f"classes: {{low: {{priority: 0, {low}}}, high: {{priority: 9, {high}}}}}"
    return f"version: 1\n{top}\n{classes}\ntenants: {{a: {{{a}}}, b: {{{b}}}}}"


def expecting(assertion):
    return policy(f"expect: [{{name: it, tenant: a, {assertion}}}]")


def owed(gpus):
    return f"guarantee: {{GPU: {gpus}}}"


FALSE_CLAIMS = [
    ("guarantees-fit:cluster", None, policy(a=owed(4), b=owed(1)), {}),
    ("guarantee-reclaimable:a", None, policy(a=owed(4), b=owed(1)), ALL_OF_IT),
    ("expect:it", None, expecting("always_gets: {GPU: 4}"), ALL_OF_IT),
    ("expect:it", None, expecting("request: {GPU: 1}, starts_within: 1h"), {"bound": 3600}),
    ("expect:it", None, expecting("at_most: {GPU: 3}"), {}),
    ("expect:it", None, expecting("class: low, never_evicted: true"), {}),
    ("bounded-wait:a/low", None, policy("aging: 5m", low="max_runtime: 1h"), {"bound": 86_400}),
    ("makes-progress:a/low", None, policy(BOUNDED, low="yields: true"), {}),
    ("no-guarantee-lost:a", policy(a=owed(2), b=owed(2)), policy(b=owed(4)), {}),
    ("no-access-lost:a/low", policy(), policy(a="limit: {GPU: 0}"), {}),
    ("no-new-victims:a/low", policy(low="preemptible: false"), policy(), {}),
    ("no-new-victims:a/low", policy(low="min_runtime: 1h"), policy(), {}),
    ("no-new-victims:a/low", policy(high="preempts: false"), policy(), {}),
    (
        "no-longer-wait:a/low",
        policy(BOUNDED, low="max_runtime: 5m", high="max_runtime: 5m"),
        policy(BOUNDED, low="max_runtime: 5m", high="max_runtime: 1d"),
        {},
    ),
    ("running-work-within-limits:b", policy(), policy(b="limit: {GPU: 1}"), {}),
]


def case_of(old, new):
    texts = CLUSTER, old, new
    return Case(*(text and yaml.safe_load(text.replace("GPU", GPU)) for text in texts))


def attacked(case, name, effort=1500, **fields):
    """The breaks of one refuted result, once it has been given these fields."""
    results = case.verify()
    assert [each.verdict for each in results if name_of(each) == name] == ["refuted"]
    case.verify = lambda: [replace(r, **fields) if name_of(r) == name else r for r in results]
    return attack(case, 0, effort, only=lambda result: name_of(result) == name).breaks


@pytest.mark.parametrize(
    ("name", "old", "new", "fields"), FALSE_CLAIMS, ids=[each[0] for each in FALSE_CLAIMS]
)
def test_a_false_claim_is_broken(name, old, new, fields):
    assert attacked(case_of(old, new), name, verdict="proved", counterexample=None, **fields)


def test_a_counterexample_that_comes_to_no_bad_end_is_a_break():
    case = case_of(None, expecting("class: low, never_evicted: true"))
    harmless = Counterexample(story=(), workload="name,tenant,class,duration\nalone,a,low,60\n")
    (found,) = attacked(case, "expect:it", counterexample=harmless)
    assert "does not come to a bad end" in found.told


def test_the_commands_of_a_break_show_it(tmp_path):
    name, old, new, fields = FALSE_CLAIMS[1]
    (found,) = attacked(case_of(old, new), name, verdict="proved", counterexample=None, **fields)
    write_break(found, tmp_path)
    answers = []
    for command in (tmp_path / "break.txt").read_text().splitlines()[2:]:
        words = [sys.executable, "-m", "apportion.cli", *command.split()[1:], "--output", "json"]
        answers.append(json.loads(subprocess.run(words, cwd=tmp_path, capture_output=True).stdout))
    verified, simulated = answers
    assert name in {f"{each['property']}:{each['subject']}" for each in verified["results"]}
    own = [job for job in simulated["runs"][0]["jobs"] if job["tenant"] == "a"]
    assert not all(job["attempts"] for job in own)
