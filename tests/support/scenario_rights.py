"""Random scenarios with each tenant's rights of eviction, fair shares, and pods that opt out."""

from dataclasses import replace

from hypothesis import strategies as st

from support.scenario import GPU, Node, Pod, Scenario, Tenant
from support.scenario_strategy import TREES, among, one_in, owners


@st.composite
def with_rights(draw, scenarios):
    scenario = draw(scenarios)
    tenants = tuple(
        replace(
            tenant,
            reclaims=draw(among(None, None, None, "lower", "never", "any")),
            preempts_own=draw(among(None, "lower_or_newer", "lower_or_newer", "never", "lower")),
            preempts_while_borrowing=draw(among(None, None, None, False, True)),
            max_victim_priority=draw(among(None, None, 10, 20)),
        )
        for tenant in scenario.tenants
    )
    pods = tuple(replace(pod, opts_out=draw(one_in(4))) for pod in scenario.pods)
    return replace(scenario, tenants=tenants, pods=pods, evict_for_share=draw(among(True, False)))


@st.composite
def rivalries(draw):
    """Unequal nodes, full of near equals, so that shares, ages and CPU often decide."""
    nodes = Node("n0", 4, 8), Node("n1", 4, draw(among(4, 8, 16)))
    tenants = tuple(
        Tenant(name, parent, draw(among(1, 1, 2)), guarantee)
        for name, parent in draw(among(TREES[0], *TREES[2:5])).items()
        for guarantee in [draw(among({}, {GPU: 2}, {GPU: 1}, {GPU: 3})) if name != "org" else {}]
    )
    ages, pods = draw(st.permutations((50, 100, 200, 300, 500, 900))), []
    for node in nodes:
        for gpus, parts in draw(among(*_FILLINGS)):
            owner, rights = draw(owners(tenants)), draw(among("low", "mid", "mid"))
            cpus, age = node.cpus * parts // 4, ages[len(pods)]
            pods.append(Pod(f"r{len(pods)}", owner, rights, gpus, cpus, age, node.name))
    for index in range(draw(among(2, 1, 3))):
        owner, rights = draw(owners(tenants)), draw(among("mid", "mid", "low", "high", "low-fixed"))
        gpus, cpus, age = draw(among(1, 2, 3)), draw(among(1, 2, 4)), draw(among(400, 150, 10))
        pods.append(Pod(f"w{index}", owner, rights, gpus, cpus, age + index))
    return Scenario(nodes, tenants, tuple(pods), victim_cost=draw(among("tasks", "tasks", "work")))


@st.composite
def elastic_rivalries(draw):
    """A gang with a member to spare, running, waiting or both, beside rivals on one node."""
    owner = draw(among("a", "a", "org"))
    guarantees = {name: {GPU: draw(among(1, 2, 3))} for name in "ab"}
    tenants = (
        Tenant("org"),
        Tenant("a", "org", guarantee=guarantees["a"]),
        Tenant("b", draw(among(None, "org")), guarantee=draw(among({}, guarantees["b"]))),
    )
    ages, rights = draw(st.permutations((100, 200, 300, 500, 600))), draw(among("low", "mid"))
    pods = [
        Pod(f"g{index}", owner, rights, draw(among(1, 1, 2)), age=ages[index], gang="g")
        for index in range(3)
    ]
    pods += [
        Pod(f"r{index}", tenant, draw(among("high", "low")), draw(among(1, 2, 3)), age=ages[index])
        for index, tenant in ((3, "b"), (4, draw(owners(tenants))))
    ]
    running = [*range(draw(among(0, 2, 3))), *draw(among((3,), (4,), (3, 4), ()))]
    pods = [replace(pod, node="n0") if at in running else pod for at, pod in enumerate(pods)]
    gpus = max(2, sum(pod.gpus for pod in pods if pod.node) + draw(among(0, 0, 2, 3)))
    return Scenario((Node("n0", gpus, 8 * gpus),), tenants, tuple(pods), {"g": 2})


# Each pod's GPUs, and its quarters of the node's CPU.
_FILLINGS = (
    ((2, 1), (2, 1)),
    ((1, 1), (1, 1), (2, 1)),
    ((1, 2), (1, 2)),
    ((0, 3), (2, 1)),
    ((3, 1), (1, 3)),
)
