"""The jobs of Kubeflow's training and MPI operators: a role for each type of replica."""

from collections.abc import Iterator

from apportion.adapters.kubernetes.decoding import frameworks
from apportion.adapters.kubernetes.decoding.frameworks import KubeflowJob, MPIJob, ReplicaSpec
from apportion.adapters.kubernetes.decoding.objects import Metadata
from apportion.adapters.kubernetes.translation.owners.workload import (
    NewPod,
    Owner,
    PodSet,
    Position,
    Workload,
    by_reference,
    has_ended,
    number,
    with_spec,
)

JOB_NAME = "training.kubeflow.org/job-name"
_TYPE = "training.kubeflow.org/replica-type"
_ROLE = "training.kubeflow.org/job-role"  # Older MPI operators write only this.
_INDEX = "training.kubeflow.org/replica-index"
_OPERATOR = "training.kubeflow.org/operator-name"
_HEADS = ("master", "chief", "launcher")


def _replicas(job: KubeflowJob) -> Iterator[tuple[str, int, ReplicaSpec, str]]:
    """Each with its role, its number of pods and the path of its template."""
    for prefix in ("pytorch", "mpi", "tf", "jax", "xgb"):
        for name, spec in sorted(getattr(job.spec, prefix).items()):
            default = 0 if (prefix, name) == ("mpi", "Worker") else 1
            count = default if spec.replicas is None else spec.replicas
            yield name.lower(), count, spec, f"spec.{prefix}ReplicaSpecs.{name}.template"


def _describe(job: KubeflowJob) -> Workload:
    run, elastic = job.spec.run_policy, job.spec.elastic_policy
    late = "launcher" if job.spec.launcher_creation_policy == "WaitForWorkersReady" else None
    minimum = run.scheduling_policy.min_available or (elastic.min_replicas if elastic else None)
    return Workload(
        tuple(
            PodSet(role, count, count, role in _HEADS, stage=role, joins="")
            if role == late
            else PodSet(role, count, count, role in _HEADS)
            for role, count, _, _ in _replicas(job)
        ),
        indivisible=not minimum,
        minimum=minimum or None,
        is_idle=run.suspend or has_ended(job),
        class_name=run.scheduling_policy.priority_class,
        queue=run.scheduling_policy.queue,
    )


def _first_index(job: KubeflowJob, role: str) -> int:
    return int(role == "worker" and job.spec.run_launcher_as_worker)


def _locate(job: KubeflowJob, pod: Metadata) -> Position:
    role = (pod.labels.get(_TYPE) or pod.labels.get(_ROLE, "")).lower()
    index = number(pod.labels.get(_INDEX))
    return Position(role, None if index is None else index - _first_index(job, role), role)


def _make(job: KubeflowJob) -> Iterator[NewPod]:
    name = job.metadata.name
    for role, count, spec, path in _replicas(job):
        restart = spec.restart_policy if spec.restart_policy in ("Always", "OnFailure") else "Never"
        template = with_spec(spec.template, restart_policy=restart)
        for index in range(count):
            labels = {JOB_NAME: name, _TYPE: role, _INDEX: str(index + _first_index(job, role))}
            yield NewPod(f"{name}-{role}-{index}", template, path, labels)


def _mpi_job_of(pod: Metadata) -> str | None:
    """A Job stands between an MPIJob and its launcher."""
    is_labelled = pod.labels.get(_OPERATOR) == "mpi-operator"
    return pod.labels.get(JOB_NAME) if is_labelled else by_reference(MPIJob)(pod)


_DIRECT = frameworks.PyTorchJob, frameworks.TFJob, frameworks.JAXJob, frameworks.XGBoostJob
KUBEFLOW_JOBS = (
    Owner[KubeflowJob](MPIJob, _mpi_job_of, _describe, _locate, _make),
    *(Owner[KubeflowJob](kind, by_reference(kind), _describe, _locate, _make) for kind in _DIRECT),
)
