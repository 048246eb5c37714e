"""What a service says of a policy that it has verified."""

from apportion.adapters.policy.load import parse_policy
from apportion.service.verifier import findings
from apportion.spec.model.cluster import Cluster, Node

CLUSTER = Cluster(nodes={"n": Node(name="n", allocatable={"nvidia.com/gpu": 8})})


def _policy(guaranteed, accept=""):
    tenants = ", ".join(
        f"{name}: {{guarantee: {{nvidia.com/gpu: 2}}}}" if name in guaranteed else f"{name}: {{}}"
        for name in "abcdefgh"
    )
    return parse_policy(f"version: 1\ntenants: {{{tenants}}}\n{accept}", "policy.yaml")


def test_results_that_say_the_same_share_a_line():
    (line,) = findings(CLUSTER, _policy(""), _policy("a")).refuted
    assert line.startswith("no-new-victims:")
    assert " more (it can now be evicted" in line
    assert "Fix: " in line


def test_the_accept_line_works_though_the_old_policy_has_spent_the_like():
    old = _policy("")
    for guaranteed in ("a", "ab"):
        found = findings(CLUSTER, old, _policy(guaranteed))
        assert found.refuted
        new = _policy(guaranteed, found.accept)
        assert not findings(CLUSTER, old, new).refuted
        old = new
