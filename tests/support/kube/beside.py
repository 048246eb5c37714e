"""What the tests of running beside other schedulers and controllers share."""

from apportion.adapters.kubeapi import ApiError
from apportion.spec.model.schedulers import HOLD_TAINT
from support.kube.cluster import NAMESPACE, ignoring, path_of, pod
from support.kube.plane import wait_for

DRY_RUN = {"dryRun": "All"}


def other(name, **options):
    """A pod of kube-scheduler's."""
    return pod(name, schedulerName="default-scheduler", **options)


def taints(cluster):
    """The effect of apportion's taint, by node."""
    return {
        each["metadata"]["name"]: taint["effect"]
        for each in cluster.list("Node")
        for taint in each["spec"].get("taints", ())
        if taint["key"] == HOLD_TAINT
    }


def refusal(client, method, path, body):
    """The status and message with which a dry run fails, or None."""
    try:
        client.request(method, path, body, query=DRY_RUN)
    except ApiError as error:
        return f"{error.status} {error.message}"
    return None


def is_closed(cluster, node, namespace="default"):
    """Whether admission refuses another scheduler's bind."""
    binding = {"metadata": {"name": "any"}, "target": {"name": node}}
    path = path_of("Pod", "any/binding", namespace)
    return "apportion holds" in refusal(cluster.client, "POST", path, binding)


def listed(cluster):
    found = cluster.get("LimitRange", "apportion-held", NAMESPACE)
    return found["metadata"]["annotations"]["apportion/held-nodes"] if found else ""


def define(cluster, group, version, kind):
    """A definition that accepts any fields, and has no subresources."""
    plural, schema = f"{kind.lower()}s", {"x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{**served, "schema": {"openAPIV3Schema": {"type": "object", **schema}}}],
    }
    body = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
    with ignoring(409):
        cluster.request("POST", path_of("CustomResourceDefinition"), body)

    def is_served():
        with ignoring(404):
            return cluster.request("GET", f"/apis/{group}/{version}/{plural}")

    wait_for(is_served, f"{plural}.{group}")
