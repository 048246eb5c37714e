"""What a test does to a cluster, as its administrator."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from apportion.adapters.kubeapi import ApiError, Client
from support.kube.chart import apply_chart
from support.kube.plane import wait_for

GPU = "nvidia.com/gpu"
NAMESPACE = "apportion-system"
SHADOW_NAMESPACE = "apportion-shadow"

_CORE, _NOW = "/api/v1", {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
_GROUPS = {
    "Deployment": "/apis/apps/v1",
    "ReplicaSet": "/apis/apps/v1",
    "StatefulSet": "/apis/apps/v1",
    "ControllerRevision": "/apis/apps/v1",
    "CSINode": "/apis/storage.k8s.io/v1",
    "Job": "/apis/batch/v1",
    "PodDisruptionBudget": "/apis/policy/v1",
    "Lease": "/apis/coordination.k8s.io/v1",
    "PriorityClass": "/apis/scheduling.k8s.io/v1",
    "StorageClass": "/apis/storage.k8s.io/v1",
    "RuntimeClass": "/apis/node.k8s.io/v1",
    "CustomResourceDefinition": "/apis/apiextensions.k8s.io/v1",
    "PodGroup": "/apis/scheduling.x-k8s.io/v1alpha1",
}
_CLUSTER_SCOPED = (
    *("Node", "CSINode", "PersistentVolume", "PriorityClass", "StorageClass", "RuntimeClass"),
)
_NAMESPACED = (
    *("StatefulSet", "ControllerRevision"),
    *("Deployment", "ReplicaSet", "Job", "PodDisruptionBudget", "ResourceQuota", "LimitRange"),
    *("Pod", "PersistentVolumeClaim", "PodGroup", "Event"),
)


def node(name, *, cpu="64", memory="256Gi", gpus=8, pods=110, labels=None, **spec):
    room = {"cpu": cpu, "memory": memory, "pods": str(pods), GPU: str(gpus)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "spec": spec,
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def pod(name, *, namespace="default", cpu="1", gpus=0, labels=None, annotations=None, **spec):
    """`spec` takes a pod's own fields, such as nodeName and priorityClassName."""
    resources = {"requests": {"cpu": cpu}, "limits": {GPU: str(gpus)} if gpus else {}}
    metadata = {"labels": labels or {}, "annotations": annotations or {}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, **metadata},
        "spec": {
            "schedulerName": "apportion",
            "containers": [{"name": "main", "image": "none", "resources": resources}],
            **spec,
        },
    }


def path_of(kind, name="", namespace="default", group=None):
    """With `namespace=None`, the collection across all namespaces."""
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    is_global = kind in (*_CLUSTER_SCOPED, "Namespace", "CustomResourceDefinition")
    scope = "" if is_global or namespace is None else f"/namespaces/{namespace}"
    return f"{group or _GROUPS.get(kind, _CORE)}{scope}/{plural}/{name}".removesuffix("/")


@contextmanager
def ignoring(*statuses):
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


class Cluster:
    def __init__(self, plane):
        self.plane, self.client = plane, plane.client

    def request(self, method, path, body=None, **options):
        return json.loads(self.client.request(method, path, body, **options))

    def create(self, *objects):
        """Creates them in order, with their namespaces. Returns the last, as stored."""
        for body in objects:
            version = body.get("apiVersion", "v1")
            namespace = body["metadata"].get("namespace", "default")
            group = f"/apis/{version}" if "/" in version else None
            path = path_of(body["kind"], "", namespace, group)
            try:
                stored = self.request("POST", path, body)
            except ApiError as error:
                if error.status != 404:
                    raise
                with ignoring(409):
                    self.request("POST", path_of("Namespace"), {"metadata": {"name": namespace}})
                stored = self.request("POST", path, body)
        return stored

    def create_many(self, objects):
        """Faster, and in no order."""
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self.create, objects))

    def get(self, kind, name, namespace="default"):
        """None if there is none."""
        with ignoring(404):
            return self.request("GET", path_of(kind, name, namespace))

    def list(self, kind, namespace=None):
        items = self.client.list_all(path_of(kind, "", namespace)).items
        return [json.loads(bytes(item)) for item in items]

    def patch(self, kind, name, patch, namespace="default"):
        """A merge patch. `name` may end in /status."""
        return self.request("PATCH", path_of(kind, name, namespace), patch)

    def delete(self, kind, name, namespace="default"):
        """At once, with no grace."""
        with ignoring(404):
            self.client.request("DELETE", path_of(kind, name, namespace), _NOW)

    def node_of(self, name, namespace="default"):
        return (self.get("Pod", name, namespace) or {"spec": {}})["spec"].get("nodeName")

    def wait_until_bound(self, name, namespace="default"):
        return wait_for(lambda: self.node_of(name, namespace), f"{name} to be bound")

    def install_pod_groups(self, group="scheduling.x-k8s.io", version="v1alpha1"):
        """A definition that accepts any fields. `reset` leaves it installed."""
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        served = {"name": version, "served": True, "storage": True}
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [{**served, "schema": {"openAPIV3Schema": schema}}],
        }
        body = {"metadata": {"name": f"podgroups.{group}"}, "spec": spec}
        with ignoring(409):
            self.request("POST", path_of("CustomResourceDefinition"), body)

        def is_served():
            with ignoring(404):
                return self.request("GET", f"/apis/{group}/{version}/podgroups")

        wait_for(is_served, f"podgroups.{group}")

    def deploy(self, overlay, namespace, account):
        """Applies what the chart renders, and returns a kubeconfig of its service account.

        Its Deployment is then removed: the tests run the program themselves.
        """
        apply_chart(self.plane, namespace, shadow=overlay == "shadow")
        self._clear("Deployment")
        kubeconfig = self.plane.kubeconfig_for(namespace, account)

        def may_read():
            with ignoring(401, 403), Client.from_kubeconfig(kubeconfig) as client:
                return client.request("GET", path_of("Node"), query={"limit": 1})

        wait_for(may_read, "the roles to take effect")
        return kubeconfig

    def reset(self):
        """Back to an empty cluster with a free Lease. Namespaces, roles and definitions stay."""
        self.plane.stop("kube-scheduler")
        self.plane.stop("kube-controller-manager")
        self.plane.start_api_server()
        for kind in (*_NAMESPACED, *_CLUSTER_SCOPED):
            self._clear(kind)
        self._clear("PodGroup", "/apis/scheduling.volcano.sh/v1beta1")
        for each in self.list("ConfigMap", NAMESPACE):
            if (name := each["metadata"]["name"]) != "apportion-policy":
                self.delete("ConfigMap", name, NAMESPACE)
        self.free_lease()

    def free_lease(self):
        """Spares the next leader the wait for the Lease of one that was killed."""
        with ignoring(404):
            self.patch("Lease", "apportion", {"spec": {"holderIdentity": None}}, NAMESPACE)

    def _clear(self, kind, group=None):
        def remove(metadata):
            path = path_of(kind, metadata["name"], metadata.get("namespace"), group)
            with ignoring(404):
                if metadata.get("finalizers"):
                    self.client.request("PATCH", path, {"metadata": {"finalizers": None}})
                self.client.request("DELETE", path, _NOW)

        with ignoring(404), ThreadPoolExecutor(8) as pool:
            items = self.client.list_all(path_of(kind, "", None, group)).items
            found = [json.loads(bytes(item))["metadata"] for item in items]
            if kind == "PriorityClass":
                found = [each for each in found if not each["name"].startswith("system-")]
            list(pool.map(remove, found))
