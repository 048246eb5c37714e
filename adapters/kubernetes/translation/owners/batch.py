"""The Job of Kubernetes. An Indexed one that runs all its indexes at once is a gang."""

from collections.abc import Iterator

from apportion.adapters.kubernetes.decoding.groups import DisruptionMode, NativeSpec
from apportion.adapters.kubernetes.decoding.objects import Metadata
from apportion.adapters.kubernetes.decoding.workloads import BatchJob, JobSpec, Template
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

INDEX = "batch.kubernetes.io/job-completion-index"


def width(spec: JobSpec) -> int:
    """The pods that it runs at once."""
    return spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)


def settled(job: BatchJob) -> int:
    """The completions for which no pod will be made again."""
    count = job.status.succeeded
    for interval in filter(None, job.status.failed_indexes.split(",")):
        first, _, last = interval.partition("-")
        count += max(0, (number(last or first) or 0) - (number(first) or 0)) + 1
    return count


def goes_as_one(spec: NativeSpec) -> bool:
    mode = spec.disruption_mode
    return mode.all is not None if isinstance(mode, DisruptionMode) else mode in ("All", "PodGroup")


def job_template(spec: JobSpec) -> Template:
    """Kubernetes admits no Job whose pods restart always, so the default cannot be meant."""
    return with_spec(spec.template, restart_policy=spec.template.spec.restart_policy or "Never")


def job_labels(name: str) -> dict[str, str]:
    """The API server adds these, and a Job's affinity often selects by them."""
    return {"job-name": name, "batch.kubernetes.io/job-name": name}


def _describe(job: BatchJob) -> Workload:
    spec, stated = job.spec, job.spec.scheduling or NativeSpec()
    gang, basic = stated.scheduling_policy.gang, stated.scheduling_policy.basic
    is_ranked = spec.completion_mode == "Indexed" and spec.parallelism == spec.completions
    # Retries by index say that each can fail alone, unless a subdomain lets them find each other.
    is_independent = spec.backoff_limit_per_index is not None and not spec.template.spec.subdomain
    return Workload(
        (PodSet("", width(spec), width(spec)),),
        is_gang=gang is not None or (is_ranked and basic is None and not is_independent),
        is_presumed=gang is None and not spec.template.spec.subdomain,
        indivisible=goes_as_one(stated),
        minimum=gang.min_count if gang else None,
        is_idle=spec.suspend or has_ended(job),
        topology_keys=tuple(each.key for each in stated.scheduling_constraints.topology),
    )


def _locate(job: BatchJob, pod: Metadata) -> Position:
    return Position(rank=number(pod.labels.get(INDEX)))


def _make(job: BatchJob) -> Iterator[NewPod]:
    name, spec, count = job.metadata.name, job.spec, width(job.spec)
    template, labels = job_template(spec), job_labels(name)
    if spec.completions is not None:
        count = min(count, spec.completions - settled(job))
    for index in range(count):
        own = labels | {INDEX: str(index)} if spec.completion_mode == "Indexed" else labels
        yield NewPod(f"{name}-{index}", template, "spec.template", own)


JOB = Owner(BatchJob, by_reference(BatchJob), _describe, _locate, _make)
