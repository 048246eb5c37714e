"""The sizes of guarantees for the exhaustive search, with the CPU that their GPUs bring."""

from collections import Counter

from support.scenario import CPU, GPU, POOL, POOL_GPU

# That CPU is counted in thousandths of the GPU that would bring it.
BROUGHT = {GPU: "cpu of a GPU", POOL_GPU: "cpu of a GPU of the pool"}
PARTS = 1000


def guarantee(scenario, tenant):
    if stated := scenario.tenant(tenant).guarantee:
        return Counter(stated)
    children = [guarantee(scenario, child) for child in scenario.children(tenant)]
    summed = sum(children, Counter())
    if GPU in summed:
        summed[GPU] = sum(max(child[GPU], child[POOL_GPU]) for child in children)
    return summed


def with_pool(scenario, tenant):
    """A tenant's guarantee, in which GPUs of the pool also count among GPUs at large."""
    listed = guarantee(scenario, tenant)
    below = sum((with_pool(scenario, child) for child in scenario.children(tenant)), Counter())
    return listed | below | Counter({GPU: listed[POOL_GPU]})


def listed_anywhere(scenario):
    return {resource for tenant in scenario.tenants for resource in tenant.guarantee}


def brought(gpus):
    return Counter({BROUGHT[key]: (gpus[key] + 1) * PARTS - 1 for key in BROUGHT if key in gpus})


def sizes(scenario, tenant):
    listed = guarantee(scenario, tenant)
    return listed if CPU in listed else listed + brought(listed)


def load(scenario, pods):
    """What the pods take of all that some guarantee lists or brings."""
    listed, used = listed_anywhere(scenario), scenario.use(pods)
    taken = Counter({resource: used[resource] for resource in listed})
    for pod in pods:
        node = scenario.node(pod.node) if pod.node else None
        for key in listed & BROUGHT.keys() if node else ():
            if key == GPU or node.tier == POOL:
                parts = pod.cpus * PARTS * node.gpus // node.cpus
                taken[BROUGHT[key]] += max(parts, pod.gpus * PARTS) if parts else 0
    return +taken
