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


def _optional(group: str, versions: str, kind: str, plural: str = "") -> list[Resource]:
    """A row for each version that is read, the most preferred first."""
    plural = plural or f"{kind.lower()}s"
    return [Resource(f"{group}/{each}", kind, plural, optional=True) for each in versions.split()]


NODES = Resource("v1", "Node", "nodes")
PODS = Resource("v1", "Pod", "pods")
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"  # A field selector for pods.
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
    Resource("batch/v1", "Job", "jobs"),
    Resource("apps/v1", "Deployment", "deployments"),
    Resource("apps/v1", "StatefulSet", "statefulsets"),
    *_optional("scheduling.x-k8s.io", "v1alpha1", "PodGroup"),
    *_optional("scheduling.volcano.sh", "v1beta1", "PodGroup"),
    *_optional("scheduling.k8s.io", "v1beta1 v1alpha3 v1alpha2", "PodGroup"),
    *_optional("scheduling.run.ai", "v2alpha2", "PodGroup"),
    *_optional(
        "kueue.x-k8s.io", "v1beta2 v1beta1", "WorkloadPriorityClass", "workloadpriorityclasses"
    ),
    *_optional("kueue.x-k8s.io", "v1beta2 v1beta1 v1alpha1", "Topology", "topologies"),
    *_optional("kai.scheduler", "v1alpha1", "Topology", "topologies"),
    *_optional("topology.volcano.sh", "v1alpha1", "HyperNode"),
    *_optional("batch.volcano.sh", "v1alpha1", "Job"),
    *_optional("jobset.x-k8s.io", "v1alpha2", "JobSet"),
    *_optional("leaderworkerset.x-k8s.io", "v1", "LeaderWorkerSet"),
    *_optional("ray.io", "v1 v1alpha1", "RayCluster"),
    *_optional("trainer.kubeflow.org", "v1alpha1", "TrainJob"),
    *_optional("trainer.kubeflow.org", "v1alpha1", "TrainingRuntime"),
    *_optional("trainer.kubeflow.org", "v1alpha1", "ClusterTrainingRuntime"),
    *_optional("kubeflow.org", "v2beta1 v1", "MPIJob"),
    *_optional("kubeflow.org", "v1", "PyTorchJob"),
    *_optional("kubeflow.org", "v1", "TFJob"),
    *_optional("kubeflow.org", "v1", "JAXJob"),
    *_optional("kubeflow.org", "v1", "XGBoostJob"),
)
