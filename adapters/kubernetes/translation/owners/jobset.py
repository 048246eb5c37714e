"""JobSet: one gang, with a role for each replicated job."""

from collections.abc import Iterator

from apportion.adapters.kubernetes.decoding.frameworks import JobSet, ReplicatedJob
from apportion.adapters.kubernetes.decoding.objects import Metadata
from apportion.adapters.kubernetes.translation.owners.batch import (
    INDEX,
    job_labels,
    job_template,
    width,
)
from apportion.adapters.kubernetes.translation.owners.workload import (
    Needs,
    NewPod,
    Owner,
    PodSet,
    Position,
    Workload,
    has_ended,
    number,
    stages,
)

_NAME = "jobset.sigs.k8s.io/jobset-name"
_REPLICATED_JOB = "jobset.sigs.k8s.io/replicatedjob-name"
_JOB_INDEX = "jobset.sigs.k8s.io/job-index"
_FOLLOWERS = "{} followers"


def _describe(body: JobSet) -> Workload:
    jobs = body.spec.replicated_jobs
    done = {each.name: each.succeeded for each in body.status.replicated_jobs_status}
    sets = []
    for job, (stage, joins) in zip(jobs, stages(_needs(body)), strict=True):
        pods = width(job.template.spec)
        first = min(1, pods) if _has_followers(body, job) else pods
        parts = {job.name: (first, stage, joins)}
        if pods > first:
            role = _FOLLOWERS.format(job.name)
            parts[role] = pods - first, role, stage if joins is None else joins
        for role, (each, own_stage, own_joins) in parts.items():
            count, succeeded = job.replicas * each, done.get(job.name, 0) * each
            sets.append(PodSet(role, count, count, count == 1, own_stage, own_joins, succeeded))
    return Workload(tuple(sets), indivisible=True, is_idle=body.spec.suspend or has_ended(body))


def _needs(body: JobSet) -> Iterator[tuple[str, Needs]]:
    in_order, last = body.spec.startup_policy.startup_policy_order == "InOrder", frozenset[str]()
    for job in body.spec.replicated_jobs:
        roles = frozenset(each.name for each in job.depends_on)
        to_end = any(each.status == "Complete" for each in job.depends_on)
        yield job.name, Needs(last if in_order else roles, to_end)
        last = frozenset((job.name,))


def _has_followers(body: JobSet, job: ReplicatedJob) -> bool:
    """Under exclusive placement, a webhook refuses a Job's other pods until its first is bound."""
    return any(
        each.annotations.jobset_exclusive and each.annotations.jobset_by_selector is None
        for each in (body.metadata, job.template.metadata)
    )


def _locate(body: JobSet, pod: Metadata) -> Position:
    name = pod.labels.get(_REPLICATED_JOB, "")
    if not (job := next((each for each in body.spec.replicated_jobs if each.name == name), None)):
        return Position(name)
    index, replica = number(pod.labels.get(INDEX)), number(pod.labels.get(_JOB_INDEX)) or 0
    pods = width(job.template.spec)
    role = _FOLLOWERS.format(name) if index and pods > 1 and _has_followers(body, job) else name
    return Position(role, None if index is None else replica * pods + index, name, pods)


def _make(body: JobSet) -> Iterator[NewPod]:
    for place, job in enumerate(body.spec.replicated_jobs):
        spec, path = job.template.spec, f"spec.replicatedJobs[{place}].template.spec.template"
        template, deadline = job_template(spec), spec.active_deadline_seconds
        for rank in range(job.replicas * width(spec)):
            replica, index = divmod(rank, width(spec))
            name = f"{body.metadata.name}-{job.name}-{replica}"
            labels = job_labels(name) | {_NAME: body.metadata.name, _REPLICATED_JOB: job.name}
            labels |= {_JOB_INDEX: str(replica), INDEX: str(index)}
            yield NewPod(f"{name}-{index}", template, path, labels, deadline=deadline)


JOB_SET = Owner(JobSet, lambda pod: pod.labels.get(_NAME), _describe, _locate, _make)
