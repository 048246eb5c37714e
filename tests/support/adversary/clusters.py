"""Random small clusters, as the Kubernetes objects of a dump."""

from support.build import GPU, HOST

TEAMS = ("a", "b", "c", "d")
RESERVED = "example.com/reserved"
MANY_SLOTS = 110


def draw_nodes(dice):
    """The first is in the pool `fast` and takes work. Either pool may have unequal nodes."""
    sizes = dice.pick((4,), (8,), (2,), (4, 8), (2, 4), (2, 4, 8))
    cpus_each, is_even = dice.pick(4, 8), dice.chance(0.8)
    taints = [{"key": GPU, "value": "present", "effect": "NoSchedule"}] * dice.chance(0.15)
    nodes = []
    for number in range(dice.pick(1, 2, 2, 2, 3, 3, 4)):
        gpus = dice.choice(sizes)
        cpus = gpus * (cpus_each if is_even else dice.pick(2, 4, 12))
        tier = "fast" if not number or (number > 1 and dice.chance(0.5)) else "slow"
        node = _node(f"n{number}", gpus, cpus, tier, dice.pick("z1", "z2"))
        node["spec"]["taints"] += taints
        if dice.chance(0.07):
            effect = dice.pick("NoSchedule", "NoSchedule", "NoExecute", "PreferNoSchedule")
            node["spec"]["taints"].append({"key": RESERVED, "value": "a", "effect": effect})
        if number and dice.chance(0.06):
            node["spec"]["unschedulable"] = True
        if dice.chance(0.04):
            node["status"]["allocatable"]["pods"] = dice.pick(3, 6, 12)
        nodes.append(node)
    if dice.chance(0.25):
        nodes.append(_node("cpu0", 0, 16, dice.pick("plain", "plain", "fast"), "z1"))
        if dice.chance(0.3):
            taint = {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}
            nodes[-1]["spec"]["taints"].append(taint)
    return nodes


def draw_others(dice, nodes, classes):
    """PriorityClasses, ResourceQuotas and running pods. `classes` are the policy's."""
    objects = []
    if dice.chance(0.2):
        name, value = dice.pick("extra", *classes), dice.pick(0, 50, 5000)
        objects.append(_object("PriorityClass", name, value=value, globalDefault=dice.chance(0.5)))
    for team in TEAMS if dice.chance(0.15) else ():
        if dice.chance(0.5):
            hard = dice.pick(
                {f"requests.{GPU}": dice.pick(1, 2, 4, 8, 32)},
                {f"requests.{GPU}": dice.pick(2, 8), "requests.cpu": dice.pick(4, 64)},
                {"requests.memory": dice.pick("8Gi", "1Ti")},
                {"pods": dice.pick(1, 2, 50)},
            )
            objects.append(_object("ResourceQuota", "quota", team, spec={"hard": hard}))
    for node in nodes if dice.chance(0.25) else ():
        name = node["metadata"]["name"]
        objects.append(_pod(f"agent-{name}", "kube-system", name, {"cpu": "250m", "memory": "1Gi"}))
        owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "controller": True}
        objects[-1]["metadata"]["ownerReferences"] = [owner]
    for node in nodes if dice.chance(0.3) else ():
        name, gpus = node["metadata"]["name"], node["status"]["allocatable"].get(GPU)
        if gpus and dice.chance(0.6):
            request = {"cpu": 1, GPU: dice.randint(1, gpus)}
            objects.append(_pod(f"work-{name}", dice.choice(TEAMS), name, request))
            objects[-1]["spec"] |= {"priorityClassName": dice.choice(classes), "priority": 0}
    return objects


def _node(name, gpus, cpus, tier, zone):
    room = {"cpu": cpus, "memory": f"{cpus * 8}Gi", "pods": MANY_SLOTS}
    room |= {GPU: gpus} if gpus else {}
    node = _object("Node", name, spec={"taints": []}, status={"allocatable": room})
    node["metadata"]["labels"] = {HOST: name, "tier": tier, "zone": zone}
    return node


def _pod(name, namespace, node, request):
    containers = [{"name": "main", "resources": {"limits": request}}]
    return _object(
        "Pod",
        name,
        namespace,
        spec={"nodeName": node, "containers": containers},
        status={"phase": "Running", "startTime": "2026-03-02T11:00:00Z"},
    )


def _object(kind, name, namespace=None, **body):
    version = "scheduling.k8s.io/v1" if kind == "PriorityClass" else "v1"
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **body}
