"""Random scenarios, biased towards full clusters in which the waiting outrank the running."""

from dataclasses import replace

from hypothesis import strategies as st

from support.scenario import CPU, GPU, POOL, POOL_GPU, Budget, Node, Pod, Scenario, Tenant

# Each maps a tenant to its parent.
TREES = (
    {"a": None, "b": None},
    {"a": None},
    {"a": None, "b": None, "c": None},
    {"org": None, "a": "org", "b": "org"},
    {"org": None, "a": "org", "b": "org", "c": None},
    {"org": None, "a": "org", "b": "org", "lab": None, "c": "lab"},
)
RUNNING_CLASSES = ("low",) * 6 + ("mid",) * 3 + ("high", "mid-polite", "low-fixed")
WAITING_CLASSES = ("high",) * 4 + ("mid",) * 3 + ("low", "mid-polite", "high-polite", "high-fixed")
TIERS = ("slow", POOL)


def one_in(count):
    """True that often, and False once shrunk."""
    return st.sampled_from((False,) * (count - 1) + (True,))


def among(*values):
    return st.sampled_from(values)


@st.composite
def scenarios(draw):
    nodes = tuple(
        Node(f"n{index}", draw(among(4, 2, 3, 4, 6)), draw(among(8, 4, 6)), draw(among(*TIERS)))
        for index in range(draw(among(1, 2, 2, 2, 3, 3)))
    )
    tenants = draw(tenant_trees(sum(node.gpus for node in nodes)))
    pods = draw(bound_pods(nodes, tenants)) + draw(waiting_pods(tenants))
    min_members = {}
    for gang in ("g", "h"):
        if len(pods) > 1 and draw(st.booleans()):
            pods = draw(with_gang(pods, gang))
            if size := sum(pod.gang == gang for pod in pods):
                min_members[gang] = max(1, size + draw(among(0, 0, 0, -1, -1, -1, -2, 1)))
    if draw(one_in(4)):
        pods = draw(with_clashes(pods))
    budgets = tuple(
        Budget(draw(st.sampled_from(pods)).tenant, draw(among(1, 0, 1, 2)), draw(one_in(3)))
        for _ in range(draw(among(0, 0, 0, 1, 1, 2)))
    )
    if any(budget.narrow for budget in budgets):
        pods = [replace(pod, guarded=draw(st.booleans())) for pod in pods]
    return Scenario(
        nodes,
        tenants,
        tuple(pods),
        min_members,
        budgets,
        priority_scope="tenant" if draw(one_in(7)) else "global",
        victim_cost="work" if draw(one_in(5)) else "tasks",
    )


@st.composite
def tenant_trees(draw, gpus):
    parents = draw(st.sampled_from(TREES))
    resources = (GPU, GPU, POOL_GPU) if draw(one_in(5)) else (GPU,) * 5 + (CPU,)
    guarantees = {name: {} for name in parents}
    if not draw(one_in(3)):
        for name in parents:
            if name not in parents.values() and not draw(one_in(4)):
                guarantees[name] = {draw(among(*resources)): draw(st.integers(1, gpus // 2 + 1))}
    tenants = []
    for name, parent in parents.items():
        below = [guarantees[child] for child in parents if parents[child] == name]
        listed = sorted({resource for each in (guarantees[name], *below) for resource in each})
        floor = {
            resource: sum(each.get(resource, 0) for each in (guarantees[name], *below))
            for resource in listed
        }
        if POOL_GPU in floor and GPU in floor:
            floor[GPU] += floor[POOL_GPU]
        if below and draw(one_in(3)):
            floor = {resource: amount + draw(among(1, 2)) for resource, amount in floor.items()}
            guarantees[name] = floor
        limit = {}
        if draw(one_in(4)):
            # Pods are bound without regard to limits, so some tenants begin over theirs.
            resource = draw(among(*resources))
            least = max(floor.get(resource, 0), floor.get(POOL_GPU, 0), 1)
            limit = {resource: least + draw(st.integers(0, 3))}
        tenants.append(Tenant(name, parent, draw(among(1, 1, 2, 3)), guarantees[name], limit))
    return tuple(tenants)


def owners(tenants):
    """Mostly leaves, though a parent may have pods of its own."""
    parents = {tenant.parent for tenant in tenants}
    leaves = [tenant.name for tenant in tenants if tenant.name not in parents]
    return st.sampled_from(leaves * 3 + [tenant.name for tenant in tenants])


@st.composite
def bound_pods(draw, nodes, tenants):
    # Beside a guarantee, `min_runtime` would have room kept, which the search does not model.
    sheltered = () if any(tenant.guarantee for tenant in tenants) else ("low-sheltered",) * 2
    # No rule says which of two running jobs of one age comes first, so the ages differ.
    ages = draw(st.permutations((100, 200, 300, 500, 600, 900, 1800)))
    pods = []
    for node in nodes:
        gpus, cpus = node.gpus, node.cpus
        for _ in range(draw(st.sampled_from(range(5 // len(nodes) + 1, -1, -1)[:3]))):
            if not cpus or (not gpus and not draw(one_in(3))):
                break
            pod = Pod(
                f"r{len(pods)}",
                draw(owners(tenants)),
                draw(among(*RUNNING_CLASSES, *sheltered)),
                gpus=min(gpus, draw(among(1, 2, 1, 2, 3, 4, 0))),
                cpus=min(cpus, draw(among(1, 1, 2, 3))),
                age=ages[len(pods)],
                node=node.name,
                terminating=draw(one_in(9)),
            )
            pods.append(pod)
            gpus, cpus = gpus - pod.gpus, cpus - pod.cpus
    return pods


@st.composite
def waiting_pods(draw, tenants):
    return [
        Pod(
            f"w{index}",
            draw(owners(tenants)),
            draw(among(*WAITING_CLASSES)),
            gpus=draw(among(1, 2, 1, 2, 1, 2, 3, 4, 0)),
            cpus=draw(among(1, 1, 1, 2, 3)),
            age=draw(among(10, 20, 30, 40, 250)),
            tier=draw(among(*TIERS)) if draw(one_in(6)) else None,
        )
        for index in range(draw(among(1, 2, 3, 3, 4, 4, 5)))
    ]


@st.composite
def with_gang(draw, pods, gang):
    """Join a few pods, running or waiting or both, in the tenant and class of the first."""
    loose = [pod for pod in pods if not pod.gang]
    bound, unbound = [pod for pod in loose if pod.node], [pod for pod in loose if not pod.node]
    eligible = draw(among(bound, unbound, loose))
    members = draw(st.permutations(eligible))[: draw(among(2, 2, 3, 3, 4))]
    return [
        replace(pod, gang=gang, tenant=members[0].tenant, class_name=members[0].class_name)
        if pod in members
        else pod
        for pod in pods
    ]


@st.composite
def with_clashes(draw, pods):
    """Hand out host ports or anti-affinities, even to pods that already share a node."""
    traits = draw(among(("port",), ("noisy", "shuns_noise")))
    return [replace(pod, **{trait: draw(st.booleans()) for trait in traits}) for pod in pods]
