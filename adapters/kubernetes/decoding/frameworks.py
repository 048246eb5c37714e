"""The kinds of add-ons that make pods: JobSet, Kubeflow, Ray, LeaderWorkerSet and Volcano."""

from msgspec import field

from apportion.adapters.kubernetes.decoding.groups import NetworkTopology
from apportion.adapters.kubernetes.decoding.objects import (
    Affinity,
    Count,
    Key,
    Metadata,
    Named,
    Object,
    Part,
    Resources,
    Seconds,
    Status,
    Toleration,
    Volume,
)
from apportion.adapters.kubernetes.decoding.storage import PersistentVolumeClaim
from apportion.adapters.kubernetes.decoding.workloads import JobSpec, PodOwner, Template

# JobSet


class JobTemplate(Part, frozen=True):
    spec: JobSpec
    metadata: Metadata = Metadata()


class Dependency(Part, frozen=True):
    name: str
    status: str = ""


class ReplicatedJob(Part, frozen=True):
    name: Key
    template: JobTemplate
    replicas: Count = 1
    depends_on: tuple[Dependency, ...] = ()


class StartupPolicy(Part, frozen=True):
    startup_policy_order: str = ""


class JobSetSpec(Part, frozen=True):
    replicated_jobs: tuple[ReplicatedJob, ...] = ()
    startup_policy: StartupPolicy = StartupPolicy()
    suspend: bool = False


class ReplicatedJobStatus(Part, frozen=True):
    name: str = ""
    succeeded: Count = 0


class JobSetStatus(Status, frozen=True):
    replicated_jobs_status: tuple[ReplicatedJobStatus, ...] = ()


class JobSet(PodOwner, frozen=True, kw_only=True):
    spec: JobSetSpec
    status: JobSetStatus = JobSetStatus()


# Kubeflow Trainer, whose TrainJob becomes a JobSet


class MpiPolicy(Part, frozen=True):
    run_launcher_as_node: bool = False


class MlPolicy(Part, frozen=True):
    num_nodes: Count = 1
    mpi: MpiPolicy | None = None


class JobSetTemplate(Part, frozen=True):
    spec: JobSetSpec = JobSetSpec()
    metadata: Metadata = Metadata()


class RuntimeSpec(Part, frozen=True):
    template: JobSetTemplate = JobSetTemplate()
    ml_policy: MlPolicy | None = None


class TrainingRuntime(Object, frozen=True):
    spec: RuntimeSpec = RuntimeSpec()


class ClusterTrainingRuntime(TrainingRuntime, frozen=True):
    pass


class PodSpecPatch(Part, frozen=True):
    node_selector: dict[str, str] = field(default_factory=dict)
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    volumes: tuple[Volume, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()


class PodPatch(Part, frozen=True):
    metadata: Metadata = Metadata()
    spec: PodSpecPatch = PodSpecPatch()


class PodOverride(PodPatch, frozen=True):
    target_jobs: tuple[Named, ...] = ()


class JobSpecPatch(Part, frozen=True):
    template: PodPatch = PodPatch()


class JobPatch(Part, frozen=True):
    spec: JobSpecPatch = JobSpecPatch()


class ReplicatedJobPatch(Part, frozen=True):
    name: str = ""
    template: JobPatch = JobPatch()


class JobSetSpecPatch(Part, frozen=True):
    replicated_jobs: tuple[ReplicatedJobPatch, ...] = ()


class JobSetPatch(Part, frozen=True):
    spec: JobSetSpecPatch = JobSetSpecPatch()


class RuntimeSpecPatch(Part, frozen=True):
    template: JobSetPatch = JobSetPatch()


class RuntimePatch(Part, frozen=True):
    training_runtime_spec: RuntimeSpecPatch = RuntimeSpecPatch()


class RuntimeReference(Part, frozen=True):
    name: Key
    kind: str = "ClusterTrainingRuntime"


class Trainer(Part, frozen=True):
    num_nodes: Count | None = None
    resources_per_node: Resources | None = None


class TrainJobSpec(Part, frozen=True):
    runtime_ref: RuntimeReference
    trainer: Trainer = Trainer()
    runtime_patches: tuple[RuntimePatch, ...] = ()
    pod_template_overrides: tuple[PodOverride, ...] = ()  # What came before runtimePatches.
    suspend: bool = False


class TrainJob(PodOwner, frozen=True, kw_only=True):
    spec: TrainJobSpec


# Kubeflow's training and MPI operators


class ReplicaSpec(Part, frozen=True):
    template: Template
    replicas: Count | None = None
    restart_policy: str = ""


class SchedulingPolicy(Part, frozen=True):
    min_available: Count | None = None
    queue: str = ""
    priority_class: str = ""


class RunPolicy(Part, frozen=True):
    scheduling_policy: SchedulingPolicy = SchedulingPolicy()
    active_deadline_seconds: Seconds | None = None
    suspend: bool = False


class ElasticPolicy(Part, frozen=True):
    min_replicas: Count | None = None


class KubeflowSpec(Part, frozen=True):
    """Each kind has its own name for the same list of replicas."""

    pytorch: dict[str, ReplicaSpec] = field(default={}, name="pytorchReplicaSpecs")
    mpi: dict[str, ReplicaSpec] = field(default={}, name="mpiReplicaSpecs")
    tf: dict[str, ReplicaSpec] = field(default={}, name="tfReplicaSpecs")
    jax: dict[str, ReplicaSpec] = field(default={}, name="jaxReplicaSpecs")
    xgb: dict[str, ReplicaSpec] = field(default={}, name="xgbReplicaSpecs")
    run_policy: RunPolicy = RunPolicy()
    elastic_policy: ElasticPolicy | None = None
    launcher_creation_policy: str = ""
    run_launcher_as_worker: bool = False


class KubeflowStatus(Status, frozen=True):
    """Unlike a plain Status it bears on pods: the deadline counts from its start time."""


class KubeflowJob(PodOwner, frozen=True, kw_only=True):
    spec: KubeflowSpec
    status: KubeflowStatus = KubeflowStatus()


class PyTorchJob(KubeflowJob, frozen=True):
    pass


class MPIJob(KubeflowJob, frozen=True):
    pass


class TFJob(KubeflowJob, frozen=True):
    pass


class JAXJob(KubeflowJob, frozen=True):
    pass


class XGBoostJob(KubeflowJob, frozen=True):
    pass


# Ray


class HeadGroup(Part, frozen=True):
    template: Template


class WorkerGroup(Part, frozen=True):
    group_name: Key
    template: Template
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: Count = 2**31 - 1
    num_of_hosts: Count = 1
    suspend: bool = False


class RayClusterSpec(Part, frozen=True):
    head_group_spec: HeadGroup
    worker_group_specs: tuple[WorkerGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False
    suspend: bool = False


class RayCluster(PodOwner, frozen=True, kw_only=True):
    spec: RayClusterSpec


# LeaderWorkerSet


class LeaderWorkerTemplate(Part, frozen=True):
    worker_template: Template
    leader_template: Template | None = None
    size: Count = 1
    restart_policy: str = "RecreateGroupOnPodRestart"
    volume_claim_templates: tuple[PersistentVolumeClaim, ...] = ()


class LeaderWorkerSetSpec(Part, frozen=True):
    leader_worker_template: LeaderWorkerTemplate
    replicas: Count = 1
    startup_policy: str = ""


class LeaderWorkerSet(PodOwner, frozen=True, kw_only=True):
    spec: LeaderWorkerSetSpec


# Volcano


class LifecyclePolicy(Part, frozen=True):
    action: str = ""
    event: str = ""
    events: tuple[str, ...] = ()


class TaskDependency(Part, frozen=True):
    name: tuple[str, ...] = ()


class PartitionPolicy(Part, frozen=True):
    partition_size: Count = 1
    min_partitions: Count = 0
    network_topology: NetworkTopology | None = None


class VolcanoTask(Part, frozen=True):
    template: Template
    name: str = ""
    replicas: Count = 0
    min_available: Count | None = None
    policies: tuple[LifecyclePolicy, ...] = ()
    depends_on: TaskDependency = TaskDependency()
    partition_policy: PartitionPolicy | None = None


class VolcanoVolume(Part, frozen=True):
    volume_claim_name: str = ""


class VolcanoJobSpec(Part, frozen=True):
    tasks: tuple[VolcanoTask, ...] = ()
    min_available: Count = 0
    scheduler_name: str = ""
    queue: str = "default"
    priority_class_name: str = ""
    policies: tuple[LifecyclePolicy, ...] = ()
    volumes: tuple[VolcanoVolume, ...] = ()
    network_topology: NetworkTopology | None = None


class VolcanoState(Part, frozen=True):
    phase: str = ""


class VolcanoJobStatus(Status, frozen=True):
    state: VolcanoState = VolcanoState()


class VolcanoJob(PodOwner, frozen=True, kw_only=True):
    spec: VolcanoJobSpec
    status: VolcanoJobStatus = VolcanoJobStatus()
