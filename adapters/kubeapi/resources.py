"""Where the API server keeps each kind that a plan depends on."""

from typing import NamedTuple


class Resource(NamedTuple):
    api_version: str
    kind: str
    plural: str
    optional: bool = False  # An add-on or an alpha API, which most clusters do not serve.

    @property
    def path(self) -> str:
        return f"/{'apis' if '/' in self.api_version else 'api'}/{self.api_version}/{self.plural}"

    @property
    def name(self) -> str:
        """As kubectl and RBAC errors spell it."""
        return f"{self.plural}.{self.api_version.rpartition('/')[0]}".removesuffix(".")


NODES = Resource("v1", "Node", "nodes")
PODS = Resource("v1", "Pod", "pods")
RESOURCES = (
    NODES,
    PODS,
    Resource("v1", "Namespace", "namespaces"),
    Resource("v1", "ResourceQuota", "resourcequotas"),
    Resource("v1", "PersistentVolume", "persistentvolumes"),
    Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
    Resource("storage.k8s.io/v1", "StorageClass", "storageclasses"),
    Resource("storage.k8s.io/v1", "CSINode", "csinodes"),
    Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"),
    Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses"),
    Resource("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups", optional=True),
    Resource("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups", optional=True),
    Resource("scheduling.k8s.io/v1alpha2", "PodGroup", "podgroups", optional=True),
    Resource(
        "kueue.x-k8s.io/v1beta2", "WorkloadPriorityClass", "workloadpriorityclasses", optional=True
    ),
)
