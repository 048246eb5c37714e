"""A tenant's `tolerations`, which its pods get without writing them."""

import pytest

from apportion.core.commit.kernel import Committed, commit
from apportion.core.state.state import State
from apportion.spec.errors import InputError
from apportion.spec.model.constraints import CORDON, Taint, Toleration
from apportion.spec.model.policy import Policy, TenantPolicy
from support.build import NOW, cluster, node, placed, plan, pod, policy, proposal, start, state

TERMS = """
tenants:
  org: {tolerations: [kept=lab]}
  lab: {parent: org}
  own: {parent: org, tolerations: []}
"""


@pytest.mark.parametrize(
    ("tenant", "taint", "starts"),
    [
        ("lab", Taint("kept", "lab"), True),
        ("lab", Taint("kept", "other"), False),
        ("lab", Taint("kept", "lab", "NoExecute"), False),
        ("own", Taint("kept", "lab"), False),
        ("stranger", Taint("kept", "lab"), False),
    ],
)
def test_the_solver_and_the_kernel_agree_on_who_is_let_in(tenant, taint, starts):
    facts = cluster(node("n", 8, taints=[taint]), pod(f"{tenant}/p", 1))
    assert bool(placed(plan(facts, TERMS))) == starts
    verdict = commit(state(facts, TERMS), proposal(start({f"{tenant}/p": "n"})))
    assert isinstance(verdict, Committed) == starts


def test_a_pod_keeps_its_own_and_its_message_names_only_the_taint_in_its_way():
    tainted = node("n", 8, taints=[Taint("kept", "lab"), Taint("spot")])
    own = pod("lab/own", 1, rules={"tolerations": (Toleration("spot"),)})
    result = plan(cluster(tainted, own, pod("lab/bare", 1)), TERMS)
    assert placed(result) == {"lab/own": "n"}
    assert "tainted spot" in result.pending[0].message
    assert "kept" not in result.pending[0].message


def test_assume_tolerated_grants_nothing():
    facts = cluster(node("n", 8, taints=[Taint("kept")]), pod("lab/p", 1))
    assert not placed(plan(facts, "assume_tolerated: [kept]"))


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("'*'", "every taint"),
        (CORDON.key, "takes no work"),
        ("node-role.kubernetes.io/control-plane", "takes no work"),
        ("'kept:NoExecute'", "Kubernetes itself"),
        ("'kept:Never'", "not the effect"),
        ("{key: kept}", "write key, key=value"),
    ],
)
def test_what_a_policy_cannot_grant_is_refused(written, cause):
    with pytest.raises(InputError, match=cause):
        policy(f"tenants: {{lab: {{tolerations: [{written}]}}}}")


@pytest.mark.parametrize("toleration", [Toleration(), Toleration(CORDON.key)])
def test_nor_does_a_policy_that_was_built_in_code_open_a_cordon(toleration):
    built = Policy(tenants={"lab": TenantPolicy(tolerations=(toleration,))})
    known = State(cluster(node("n", 8, taints=[CORDON]), pod("lab/p", 1)), built, NOW)
    assert not known.eligible(known.works["lab/p"])
