"""Amounts beyond 64 bits give the answers that the same amounts in a smaller unit give."""

import json

import pytest

from apportion import api
from apportion.adapters.kubernetes import cluster_from_objects
from apportion.adapters.workloads import parse_workload
from support.service.server import Puppet, Server, submission

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SMALL = 2**24
UNITS = [2**40, 2**61, 2**64, 10**60]  # In the last three, two tasks' sum would wrap.
START = "2026-03-02T12:00:00Z"


def node(name, memory):
    return {
        "kind": "Node",
        "metadata": {"name": name},
        "status": {"allocatable": {"memory": memory}},
    }


def pod(name, memory, at=START, **spec):
    containers = [{"resources": {"requests": {"memory": str(memory)}}}]
    metadata = {"name": name, "namespace": "lab", "creationTimestamp": at}
    return {"kind": "Pod", "metadata": metadata, "spec": {"containers": containers, **spec}}


def planned(unit, nodes):
    """Odd remainders leave no common divisor to scale by. Each node needs one victim, of 3."""
    objects = []
    for n in range(nodes):
        objects += [
            node(f"n{n}", str(8 * unit + 99)),
            pod(f"large-{n}", 3 * unit + 1, nodeName=f"n{n}"),
            pod(f"small-{n}", unit + 2, nodeName=f"n{n}"),
            pod(f"urgent-{n}", 6 * unit + 3, priority=5),
        ]
    plan = api.plan(cluster_from_objects([*objects, pod("giant", 2**64 * unit + 1, priority=9)]))
    started, waiting = ({each.task for each in part} for part in (plan.placements, plan.pending))
    return [started, {each.victim for each in plan.preemptions}, waiting]


@pytest.mark.parametrize(("unit", "nodes"), [*((unit, 2) for unit in UNITS), (2**64, 60)])
def test_plan(unit, nodes):
    urgent, large = ({f"lab/{kind}-{n}" for n in range(nodes)} for kind in ("urgent", "large"))
    assert planned(unit, nodes) == [urgent, large, {"lab/giant"}]


def simulated(unit, weights=(1, 1)):
    rows = "".join(f"j{n},{'ab'[n % 2]},{n},100,{(n % 3 + 2) * unit + n}\n" for n in range(8))
    scenario = api.Scenario(
        workload=parse_workload(f"name,tenant,submit,duration,memory\n{rows}"),
        cluster=cluster_from_objects([node("n", str(17 * unit // 2))]),
    )
    tenants = {name: {"weight": weight} for name, weight in zip("ab", weights, strict=True)}
    policy = api.parse_policy(json.dumps({"version": 1, "tenants": tenants}))
    result = api.simulate(scenario, [("policy", policy)])
    assert "nan" not in api.render_html(result).lower().replace("tenant", "").replace(
        "dominant", ""
    )
    [run] = result.runs
    return [job.attempts[0].start for job in run.jobs], pytest.approx(run.utilisation, abs=1e-4)


@pytest.mark.parametrize("unit", UNITS)
def test_simulate(unit):
    (starts, use), (usual_starts, usual_use) = simulated(unit), simulated(SMALL)
    assert (starts, use.expected) == (usual_starts, usual_use)


def test_simulate_with_weights_far_apart():
    assert len(simulated(10**90, weights=("1e-99", "1e99"))[0]) == 8


@pytest.mark.parametrize("unit", UNITS)
def test_verify_tells_a_byte_too_many(unit):
    def refuted(excess):
        tenants = {"a": 5 * unit, "b": 3 * unit + excess}
        terms = {name: {"guarantee": {"memory": str(amount)}} for name, amount in tenants.items()}
        policy = api.parse_policy(json.dumps({"version": 1, "tenants": terms}))
        results = api.verify(cluster_from_objects([node("n", str(8 * unit))]), policy).results
        return {each.property for each in results if each.verdict == "refuted"}

    assert refuted(1) > refuted(0)


def test_serve(tmp_path):
    with Server(tmp_path) as server:
        agent = Puppet(server, resources={"memory": 2**63 - 1})
        agent.sync()
        for name in "ab":
            server.submit(name, resources={"memory": str(2**62 + 1)})
        assert agent.take("lab/a")["request"]["memory"] == 2**62 + 1
        assert server.job_when("b", observed_generation=1)["state"] == "pending"
        too_much = submission("c", resources={"memory": str(2**64 + 1)})
        assert server.request("POST", "/v1/jobs", too_much).status == 400


@pytest.mark.parametrize(
    ("at", "shown"),
    [
        ("9999-12-31T23:59:59-23:00", "9999-12-31T23:59:59Z"),
        ("2026-03-02T12:00:00Z", "2026-03-02T12:00:00Z"),
    ],
)
def test_times_past_the_calendar(at, shown):
    endless = dict.fromkeys(("terminationGracePeriodSeconds", "activeDeadlineSeconds"), 2**63 - 1)
    objects = [node("n", "1"), pod("a", 1, nodeName="n", **endless), pod("b", 1, at, **endless)]
    plan = api.plan(cluster_from_objects(objects), api.parse_policy("version: 1\naging: 1s"))
    assert (plan.summary.now, [each.task for each in plan.pending]) == (shown, ["lab/b"])
