"""Random scenarios under the rules of docs/over-time.md."""

from dataclasses import replace

from hypothesis import strategies as st

from support.scenario import GPU, WINDOW, Node, Pod, Scenario, Tenant
from support.scenario_strategy import TREES, among, owners, scenarios


@st.composite
def scenarios_over_time(draw):
    """With the keys of docs/over-time.md that bear on one plan, and a past for them to read."""
    scenario = draw(scenarios())
    tenants = tuple(
        replace(
            tenant,
            borrow_for=draw(among(None, None, None, 100, 600, 5000)),
            eviction_budget=draw(among(None, None, None, None, 1, 2, 3)),
            evicted_ago=draw(among((), (), (10,), (WINDOW,), (WINDOW - 1, 2 * WINDOW))),
            recent_gpus=draw(among(0, 0, 1, 3, 8)),
        )
        for tenant in scenario.tenants
    )
    return replace(
        scenario,
        tenants=tenants,
        victim_cost=draw(among("tasks", "tasks", "work")),
        own_victim_weight=draw(among(1, 2, 3, 3, 1000)),
        borrow_for=draw(among(None, 200, 300, 500)),
        half_life=draw(among(None, 600)),
    )


@st.composite
def contests(draw):
    """Full nodes and many legal victims, so that the preferences of rule 6 often decide."""
    nodes = tuple(Node(f"n{index}", 4) for index in range(draw(among(2, 2, 3))))
    ages = draw(st.permutations((100, 200, 300, 500, 600, 900, 1800)))
    pods = []
    for node in nodes:
        for gpus in draw(among((4,), (2, 2), (1, 3), *[(1, 1, 2)] * (len(nodes) < 3))):
            owner, rights = draw(among("a", "b", "c")), draw(among("low", "low", "mid"))
            pods.append(Pod(f"r{len(pods)}", owner, rights, gpus, 1, ages[len(pods)], node.name))
    for index in range(draw(among(2, 1, 2, 3))):
        owner, rights = draw(among("a", "b")), draw(among("high", "high", "high", "mid", "low"))
        pods.append(Pod(f"w{index}", owner, rights, draw(among(4, 1, 2, 2, 3)), age=10 + index))
    return Scenario(
        nodes,
        # Where anybody has a guarantee, all that the others run is a loan.
        (*map(Tenant, "abc"), Tenant("idle", guarantee={GPU: 1})),
        tuple(pods),
        victim_cost=draw(among("tasks", "tasks", "work")),
        own_victim_weight=draw(among(1, 2, 3, 1000)),
        borrow_for=draw(among(None, 300, 600, 1800)),
    )


@st.composite
def queues(draw):
    """Equals who wait for too little room, so that past use and expired loans often decide."""
    tenants = tuple(
        Tenant(name, parent, guarantee=guarantee, recent_gpus=draw(among(0, 3, 8, 1)))
        for name, parent in draw(among(*TREES[2:])).items()
        for guarantee in [draw(among({}, {GPU: 1}, {GPU: 2})) if name in ("a", "b", "c") else {}]
    )
    running = [
        Pod(f"r{index}", draw(owners(tenants)), "low", draw(among(2, 1)), age=age, node="n0")
        for index, age in enumerate((900, 300))
    ]
    waiting = [
        Pod(f"w{index}", tenant.name, "low", draw(among(3, 2, 1)), age=10 + index)
        for index, tenant in enumerate(draw(st.permutations(tenants))[:3])
    ]
    return Scenario(
        (Node("n0", 7),),
        tenants,
        (*running, *waiting),
        borrow_for=draw(among(600, None, 300)),
        half_life=draw(among(600, 600, None)),
    )
