"""Which kinds are read, and as what."""

from functools import lru_cache

from apportion.adapters.fields import FieldError, show
from apportion.adapters.kubernetes.decoding import (
    frameworks,
    groups,
    limits,
    objects,
    storage,
    workloads,
)

_READ_AS: dict[str, dict[str, type[objects.Object]]] = {
    "Node": {"": objects.Node},
    "Pod": {"": objects.Pod},
    "Namespace": {"": objects.Namespace},
    "ResourceQuota": {"": limits.ResourceQuota},
    "LimitRange": {"": limits.LimitRange},
    "PersistentVolume": {"": storage.PersistentVolume},
    "PersistentVolumeClaim": {"": storage.PersistentVolumeClaim},
    "StorageClass": {"storage.k8s.io": storage.StorageClass},
    "CSINode": {"storage.k8s.io": storage.CSINode},
    "Deployment": {"apps": workloads.Deployment, "extensions": workloads.Deployment},
    "StatefulSet": {"apps": workloads.StatefulSet},
    "Job": {"batch": workloads.BatchJob, "batch.volcano.sh": frameworks.VolcanoJob},
    "JobSet": {"jobset.x-k8s.io": frameworks.JobSet},
    "TrainJob": {"trainer.kubeflow.org": frameworks.TrainJob},
    "TrainingRuntime": {"trainer.kubeflow.org": frameworks.TrainingRuntime},
    "ClusterTrainingRuntime": {"trainer.kubeflow.org": frameworks.ClusterTrainingRuntime},
    "PyTorchJob": {"kubeflow.org": frameworks.PyTorchJob},
    "MPIJob": {"kubeflow.org": frameworks.MPIJob},
    "TFJob": {"kubeflow.org": frameworks.TFJob},
    "JAXJob": {"kubeflow.org": frameworks.JAXJob},
    "XGBoostJob": {"kubeflow.org": frameworks.XGBoostJob},
    "RayCluster": {"ray.io": frameworks.RayCluster},
    "LeaderWorkerSet": {"leaderworkerset.x-k8s.io": frameworks.LeaderWorkerSet},
    "PriorityClass": {"scheduling.k8s.io": objects.PriorityClass},
    "WorkloadPriorityClass": {"kueue.x-k8s.io": objects.WorkloadPriorityClass},
    "PodDisruptionBudget": {"policy": limits.PodDisruptionBudget},
    "RuntimeClass": {"node.k8s.io": objects.RuntimeClass},
    "DeviceClass": {"resource.k8s.io": objects.DeviceClass},
    "PodGroup": {
        "scheduling.x-k8s.io": groups.CoschedulingGroup,
        "scheduling.volcano.sh": groups.VolcanoGroup,
        "scheduling.k8s.io": groups.NativeGroup,
        "scheduling.run.ai": groups.KaiGroup,
    },
    "Topology": {"kueue.x-k8s.io": groups.KueueTopology, "kai.scheduler": groups.KaiTopology},
    "HyperNode": {"topology.volcano.sh": groups.HyperNode},
}

KIND_OF = {each: kind for kind, by_group in _READ_AS.items() for each in by_group.values()}

CLUSTER_SCOPED = frozenset(
    (
        objects.Node,
        objects.Namespace,
        storage.PersistentVolume,
        storage.StorageClass,
        storage.CSINode,
        objects.PriorityClass,
        objects.WorkloadPriorityClass,
        objects.RuntimeClass,
        objects.DeviceClass,
        groups.KueueTopology,
        groups.KaiTopology,
        groups.HyperNode,
        frameworks.ClusterTrainingRuntime,
    )
)


def type_of(api_version: str, kind: str) -> type[objects.Object] | None:
    """None for a kind that plays no part, such as another project's `Node` or `Job`."""
    group = api_version.rpartition("/")[0]
    if kind not in _READ_AS:
        if not (kind.isascii() and kind.replace("-", "").isalnum()):
            raise FieldError("kind", f"{show(kind)} is not a kind", "use only letters and digits")
        if kind.lower() == "list":
            raise FieldError("kind", f"{show(kind)} is not a kind", "write List")
        for meant in _one_slip_from(kind.lower()):
            if not api_version or group in _READ_AS[meant]:
                raise FieldError("kind", f"{show(kind)} is not a kind", f"write {meant}")
        return None
    by_group = _READ_AS[kind]
    if group in by_group:
        return by_group[group]
    if "." in group:
        return None
    built_in = {each for group, each in by_group.items() if "." not in group}
    if not api_version and len(types := built_in or set(by_group.values())) == 1:
        return types.pop()
    # Every add-on's group has a dot, so this can only be a slip.
    choices = " or ".join(f"{each}/VERSION" if each else "v1" for each in by_group)
    raise FieldError("apiVersion", f"{show(api_version)} has no {kind}", f"write {choices}")


def owner_type(owner: objects.OwnerReference) -> type[objects.Object] | None:
    """As `type_of`, for a reference that a tenant wrote and nothing has checked."""
    by_group = _READ_AS.get(owner.kind, {})
    if not owner.api_version:
        return next(iter(by_group.values()), None)
    return by_group.get(owner.api_version.rpartition("/")[0])


@lru_cache(maxsize=256)
def _one_slip_from(word: str) -> list[str]:
    """The kinds that it is but for a plural, or one letter added, lost, changed or swapped."""
    near = []
    for kind in _READ_AS:
        typed, meant = word, kind.lower()
        while meant and typed[:1] == meant[0]:
            typed, meant = typed[1:], meant[1:]
        mended = (typed[1:], meant[:1] + typed, meant[:1] + typed[1:], typed[1::-1] + typed[2:])
        if meant in mended or (typed, meant) == ("es", ""):
            near.append(kind)
    return near
