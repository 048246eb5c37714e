"""Ways in which borrowers could keep a tenant from its guarantee for ever."""

import pytest

from apportion.sim.engine import run
from apportion.sim.scenarios.scenario import Scenario
from apportion.spec.model.constraints import CORDON, Taint
from apportion.spec.model.workload import Submission, Workload
from support.build import GPU, cluster, node, placed, plan, pod, policy, reasons

CLASSES = """classes:
  fixed: {priority: 0, preemptible: false}
  fixed-high: {priority: 9, preemptible: false}
  firm: {priority: 5, preemptible: false, max_runtime: 100s}
"""


def job(name, gpus, submit, class_name="", duration=None):
    return Submission(
        name=name,
        tenant=name[0],
        class_name=class_name,
        submit=submit,
        duration=duration,
        request={GPU: gpus},
    )


def first_start_of_b(jobs, tenants, gpus, time_limit):
    scenario = Scenario(
        workload=Workload(jobs=tuple(jobs)),
        cluster=cluster(node("n1", gpus)),
        policy=policy(f"{CLASSES}tenants: {tenants}"),
        until=2000,
    )
    record = run(scenario, time_limit=time_limit)
    assert record.refused_proposals == 0
    (owed,) = (each for each in record.jobs if each.tenant == "b")
    return owed.attempts[0].start if owed.attempts else None


TWO = "{a: {guarantee: {GPU: 4}}, b: {guarantee: {GPU: 4}}}"
routes = pytest.mark.parametrize("time_limit", [None, 1.0], ids=["quick", "thorough"])


@routes
@pytest.mark.parametrize(
    ("pusher", "filler", "gpus"), [("fixed-high", "", 9), ("firm", "fixed", 8)]
)
def test_permanent_work_is_not_pushed_into_another_guarantee(pusher, filler, gpus, time_limit):
    jobs = [job("a1", 4, 0, "fixed"), job("a2", 1, 10, pusher), job("a3", 3, 20, filler)]
    assert first_start_of_b([*jobs, job("b1", 4, 200)], TWO, gpus, time_limit) <= 240


@routes
@pytest.mark.parametrize(
    ("tenants", "gpus"),
    [
        ("{b: {guarantee: {GPU: 4}}}", 8),
        ("{p: {limit: {GPU: 8}}, a: {parent: p}, b: {parent: p, guarantee: {GPU: 4}}}", 64),
    ],
    ids=["on a node", "under a limit"],
)
def test_borrowers_cannot_relieve_each_other_for_ever(tenants, gpus, time_limit):
    stream = [job(f"a{n}", 2, min(n, 3) * 20, "firm", duration=80) for n in range(100)]
    assert first_start_of_b([*stream, job("b1", 4, 65)], tenants, gpus, time_limit) <= 200


@pytest.mark.parametrize(
    ("others", "starts"),
    [
        ([node("n2", 4)], True),
        ([node("n2", 4, taints=[Taint("dedicated")])], True),
        ([node("n2", 4, taints=[CORDON])], False),
        ([node("n2", 4, taints=[Taint("node.kubernetes.io/not-ready", "", "NoExecute")])], False),
        ([node("n2", 4), pod("kube-system/agent", 1, on="n2", immovable=True)], False),
    ],
)
def test_room_that_tenants_cannot_have_is_not_borrowed_for_good(others, starts):
    facts = cluster(node("n1", 4), *others, pod("a/service", 4, class_name="c"))
    result = plan(facts, "classes: {c: {preemptible: false}}\ntenants: {b: {guarantee: {GPU: 4}}}")
    assert bool(placed(result)) == starts
    assert reasons(result) == ({} if starts else {"a/service": "quota"})
