"""The kinds of Kubernetes itself that make pods."""

from apportion.adapters.kubernetes.decoding.groups import NativeSpec
from apportion.adapters.kubernetes.decoding.objects import (
    Count,
    LabelSelector,
    Metadata,
    Object,
    Part,
    PodSpec,
    Seconds,
    Status,
)
from apportion.adapters.kubernetes.decoding.storage import PersistentVolumeClaim


class PodOwner(Object, frozen=True):
    """A kind whose controller makes pods."""

    @property
    def selector(self) -> LabelSelector | None:
        """By which it adopts pods that have no owner."""
        return None


class Template(Part, frozen=True):
    spec: PodSpec
    metadata: Metadata = Metadata()


class DeploymentSpec(Part, frozen=True):
    template: Template
    selector: LabelSelector | None = None
    replicas: Count = 1


class Deployment(PodOwner, frozen=True, kw_only=True):
    spec: DeploymentSpec

    @property
    def selector(self) -> LabelSelector | None:
        return self.spec.selector


class Ordinals(Part, frozen=True):
    start: Count = 0


class StatefulSetSpec(DeploymentSpec, frozen=True):
    pod_management_policy: str = "OrderedReady"
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[PersistentVolumeClaim, ...] = ()


class StatefulSet(PodOwner, frozen=True, kw_only=True):
    spec: StatefulSetSpec

    @property
    def selector(self) -> LabelSelector | None:
        return self.spec.selector


class JobSpec(Part, frozen=True):
    template: Template
    selector: LabelSelector | None = None
    parallelism: Count = 1
    completions: Count | None = None
    completion_mode: str = ""
    suspend: bool = False
    active_deadline_seconds: Seconds | None = None
    backoff_limit_per_index: Count | None = None
    managed_by: str = ""
    scheduling: NativeSpec | None = None


class JobStatus(Status, frozen=True):
    succeeded: Count = 0
    failed_indexes: str = ""  # Such as 1,3-5. These are never tried again.


class BatchJob(PodOwner, frozen=True, kw_only=True):
    spec: JobSpec
    status: JobStatus = JobStatus()

    @property
    def selector(self) -> LabelSelector | None:
        return self.spec.selector
