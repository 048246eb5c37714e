"""JobSet: one gang, with a role for each replicated job."""

from collections.abc import Iterator

from msgspec.structs import replace

from apportion.adapters.kubernetes.decoding.frameworks import JobSet, ReplicatedJob
from apportion.adapters.kubernetes.decoding.objects import LabelSelector, Metadata, Toleration
from apportion.adapters.kubernetes.decoding.workloads import Template
from apportion.adapters.kubernetes.translation.owners.batch import (
    INDEX,
    job_labels,
    job_template,
    width,
)
from apportion.adapters.kubernetes.translation.owners.exclusive import (
    group_key,
    other_groups,
    shunning,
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
    with_annotations,
    with_spec,
)

_NAME = "jobset.sigs.k8s.io/jobset-name"
_REPLICATED_JOB = "jobset.sigs.k8s.io/replicatedjob-name"
_JOB_INDEX = "jobset.sigs.k8s.io/job-index"
_JOB_KEY = "jobset.sigs.k8s.io/job-key"
_PRIORITY = "jobset.sigs.k8s.io/priority"
_OWN_NODES = "alpha.jobset.sigs.k8s.io/namespaced-job"
_OWN_TAINT = Toleration("alpha.jobset.sigs.k8s.io/no-schedule", "Exists", effect="NoSchedule")
_FOLLOWERS = "{} followers"


def job_in_set(pod: Metadata) -> str:
    return f"{pod.labels.get(_REPLICATED_JOB, '')}/job {pod.labels.get(_JOB_INDEX, '')}"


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


def _exclusive(body: JobSet, job: ReplicatedJob) -> tuple[str, bool]:
    """The level of which each Job gets a domain, and whether nodes are labelled for it instead."""
    marks = body.metadata.annotations, job.template.metadata.annotations
    asking = [each for each in marks if each.jobset_exclusive]
    by_selector = any(each.jobset_by_selector is not None for each in asking)
    return asking[-1].jobset_exclusive if asking else "", by_selector


def _has_followers(body: JobSet, job: ReplicatedJob) -> bool:
    """Under exclusive placement, a webhook refuses a Job's other pods until its first is bound."""
    level, by_selector = _exclusive(body, job)
    return bool(level) and not by_selector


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
        first = rest = template = job_template(spec)
        level, by_selector = _exclusive(body, job)
        if _has_followers(body, job):
            rest = with_annotations(template, jobset_exclusive=level)
            first = _leading(rest, level)
        for replica in range(job.replicas if width(spec) else 0):
            name = f"{body.metadata.name}-{job.name}-{replica}"
            labels = job_labels(name) | {_NAME: body.metadata.name, _REPLICATED_JOB: job.name}
            labels |= {_JOB_INDEX: str(replica), _JOB_KEY: group_key(body.namespace, name)}
            if by_selector:
                first = rest = _on_own_nodes(template, f"{body.namespace}_{name}")
            for index in range(width(spec)):
                yield NewPod(
                    f"{name}-{index}",
                    rest if index else first,
                    path,
                    labels | {INDEX: str(index)},
                    deadline=spec.active_deadline_seconds,
                    priority_label=_PRIORITY,
                )


def _leading(template: Template, level: str) -> Template:
    """A Job's first pod keeps away from other Jobs of its priority, in every namespace."""
    term = other_groups(_JOB_KEY, level)
    term = replace(term, namespace_selector=LabelSelector(), match_label_keys=(_PRIORITY,))
    return shunning(template, term)


def _on_own_nodes(template: Template, job: str) -> Template:
    selector = {**(template.spec.node_selector or {}), _OWN_NODES: job}
    tolerations = (*template.spec.tolerations, _OWN_TAINT)
    return with_spec(template, node_selector=selector, tolerations=tolerations)


JOB_SET = Owner(JobSet, lambda pod: pod.labels.get(_NAME), _describe, _locate, _make)
