"""A scenario as a user would hand it over: Kubernetes objects and the text of a policy."""

from datetime import UTC, datetime, timedelta

import yaml
from msgspec.structs import replace

from apportion.api import cluster_from_objects, parse_policy
from apportion.core.commit.holds import holds_of
from apportion.core.state.state import State
from apportion.spec.model.cluster import Past
from support.scenario import CLASSES, CPU, GPU, POOL, WINDOW

NOW = datetime(2026, 1, 1, 12, tzinfo=UTC)
HOSTNAME = "kubernetes.io/hostname"
SHUN_NOISE = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {
                "labelSelector": {"matchLabels": {"noisy": "yes"}},
                "namespaceSelector": {},
                "topologyKey": HOSTNAME,
            }
        ]
    }
}


def kubernetes_objects(scenario):
    gang_tenants = {pod.gang: pod.tenant for pod in scenario.pods if pod.gang}
    return [
        *(_object("v1", "Namespace", {"name": tenant.name}) for tenant in scenario.tenants),
        *(_priority_class(name, each.priority) for name, each in CLASSES.items()),
        *(_node(node) for node in scenario.nodes),
        *(_pod(pod) for pod in scenario.pods),
        *(_group(gang, owner, scenario.min_members[gang]) for gang, owner in gang_tenants.items()),
        *(_budget(f"budget-{index}", budget) for index, budget in enumerate(scenario.budgets)),
    ]


def cluster_of(scenario):
    """The objects, with the past that a ledger would add."""
    now = int(NOW.timestamp())
    history = {
        tenant.name: Past(
            held={GPU: tenant.recent_gpus},
            at=now - (scenario.half_life or 0),
            evicted=tuple(
                sorted(
                    now - ago for each in scenario.family(tenant.name) for ago in each.evicted_ago
                )
            ),
        )
        for tenant in scenario.tenants
    }
    return replace(cluster_from_objects(kubernetes_objects(scenario)), history=history)


def keeps_no_room(scenario):
    """Whether no guaranteed job waits for a disruption budget, which the search does not model."""
    state = State(cluster_of(scenario), parse_policy(policy_text(scenario)), int(NOW.timestamp()))
    return not holds_of(state).guarantees


def policy_text(scenario):
    return yaml.safe_dump(
        {
            "version": 1,
            "priority_scope": scenario.priority_scope,
            "victim_cost": scenario.victim_cost,
            "own_victim_weight": scenario.own_victim_weight,
            **_stated(scenario, "borrow_for", "half_life", "evict_for_share"),
            "pools": {POOL: {"tier": POOL}},
            "classes": {name: _class_entry(each) for name, each in CLASSES.items()},
            "tenants": {tenant.name: _tenant_entry(tenant) for tenant in scenario.tenants},
        }
    )


def _class_entry(rights):
    entry = {"preempts": rights.preempts, "preemptible": rights.preemptible}
    if rights.min_runtime:
        entry["min_runtime"] = f"{rights.min_runtime}s"
    return entry


def _tenant_entry(tenant):
    entry = _stated(tenant, "parent", "weight", "guarantee", "limit", "borrow_for")
    entry |= _stated(tenant, "reclaims", "preempts_own", "max_victim_priority")
    if tenant.preempts_while_borrowing is not None:
        entry["preempts_while_borrowing"] = tenant.preempts_while_borrowing
    if tenant.eviction_budget:
        entry["eviction_budget"] = f"{tenant.eviction_budget}/{WINDOW}s"
    return entry


def _stated(owner, *keys):
    return {key: value for key in keys if (value := getattr(owner, key))}


def _object(api_version, kind, metadata, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def _ago(seconds):
    return (NOW - timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def _amounts(gpus, cpus):
    return {resource: str(amount) for resource, amount in ((GPU, gpus), (CPU, cpus)) if amount}


def _priority_class(name, priority):
    return _object("scheduling.k8s.io/v1", "PriorityClass", {"name": name}, value=priority)


def _node(node):
    metadata = {"name": node.name, "labels": {HOSTNAME: node.name, "tier": node.tier}}
    return _object("v1", "Node", metadata, status={"allocatable": _amounts(node.gpus, node.cpus)})


def _pod(pod):
    labels = {label: "yes" for label in ("noisy", "guarded") if getattr(pod, label)}
    if pod.opts_out:
        labels["preemptible"] = "false"
    if pod.gang:
        labels["scheduling.x-k8s.io/pod-group"] = pod.gang
    metadata = {
        "name": pod.name,
        "namespace": pod.tenant,
        "labels": labels,
        "creationTimestamp": _ago(pod.age),
    }
    if pod.terminating:
        metadata["deletionTimestamp"] = _ago(-30)
    status = {"phase": "Pending"}
    if pod.node:
        ready = {"type": "Ready", "status": "True"}
        status = {"phase": "Running", "startTime": _ago(pod.age), "conditions": [ready]}
    return _object("v1", "Pod", metadata, spec=_pod_spec(pod), status=status)


def _pod_spec(pod):
    amounts = _amounts(pod.gpus, pod.cpus)
    container = {"name": "main", "resources": {"requests": amounts, "limits": amounts}}
    if pod.port:
        container["ports"] = [{"containerPort": 8080, "hostPort": 8080}]
    spec = {"priorityClassName": pod.class_name, "containers": [container]}
    if pod.node:
        spec["nodeName"] = pod.node
    if pod.tier:
        spec["nodeSelector"] = {"tier": pod.tier}
    if pod.shuns_noise:
        spec["affinity"] = SHUN_NOISE
    return spec


def _group(name, namespace, min_member):
    metadata = {"name": name, "namespace": namespace}
    spec = {"minMember": min_member}
    return _object("scheduling.x-k8s.io/v1alpha1", "PodGroup", metadata, spec=spec)


def _budget(name, budget):
    selector = {"matchLabels": {"guarded": "yes"}} if budget.narrow else {}
    return _object(
        "policy/v1",
        "PodDisruptionBudget",
        {"name": name, "namespace": budget.tenant},
        spec={"selector": selector, "maxUnavailable": budget.allowed},
        status={"disruptionsAllowed": budget.allowed},
    )
