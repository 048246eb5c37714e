"""A key that has no effect gets a warning, wherever the policy is read."""

import pytest

from apportion import api
from apportion.adapters.policy.keys import CLASS_KEYS, POLICY_KEYS, TENANT_KEYS
from apportion.core.explain.idle_keys import ONLY_FOR_SUBMISSIONS, ONLY_ON_KUBERNETES
from apportion.service.verifier import findings
from apportion.spec.output.vocabulary import KUBE, SERVE
from support.build import cluster, node, plan, policy
from support.paths import ROOT

CLUSTER = cluster(node("n1", 8, rack="a"))
MIXED = """
refuse_unfit: true
classes: {c: {priority: 1, retries: 0}}
tenants: {t: {max_pending: 5, queues: [q]}}
"""


def test_each_listed_key_exists_and_is_documented():
    section = (ROOT / "docs" / "policy.md").read_text().partition("## Keys with no effect")[2]
    for key in (*ONLY_FOR_SUBMISSIONS, *ONLY_ON_KUBERNETES):
        assert key in {**POLICY_KEYS, **CLASS_KEYS, **TENANT_KEYS}
        assert f"`{key}`" in section.partition("## ")[0]


def test_each_side_is_told_of_the_keys_of_the_other():
    (on_kube,) = findings(CLUSTER, None, policy(MIXED), KUBE).warnings
    (on_serve,) = findings(CLUSTER, None, policy(MIXED), SERVE).warnings
    assert on_kube.startswith("max_pending, refuse_unfit, retries: no effect under `kube`")
    assert on_serve.startswith("queues: no effect under `serve`")
    assert plan(CLUSTER, MIXED).warnings == (on_kube.removesuffix("."),)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("classes: {c: {priority: 1, required_topology: rak}}", "label rak. Did you mean rack?"),
        ("maintenance: [{start: 2030-01-01 00:00Z, duration: 1h, nodes: [n1, n2]}]", "named n2"),
        ("maintenance: [{start: 2030-01-01 00:00Z, duration: 1h, labels: {rack: z}}]", "rack=z"),
        ("maintenance: [{start: 1970-01-01 00:00Z, duration: 1h, nodes: [n2]}]", None),
        ("refuse_unfit: false\nclasses: {c: {priority: 1, preferred_topology: rack}}", None),
    ],
)
def test_plan_and_verify_say_what_no_node_matches(text, words):
    for warnings in (plan(CLUSTER, text).warnings, api.verify(CLUSTER, policy(text)).warnings):
        assert [words in each for each in warnings] == [True] * bool(words)
