"""Volcano's Job. Its controller makes a PodGroup, which says most of what the gang needs."""

from collections.abc import Iterator

from msgspec.structs import replace

from apportion.adapters.kubernetes.decoding.frameworks import VolcanoJob, VolcanoTask
from apportion.adapters.kubernetes.decoding.groups import SubGroupPolicy, VolcanoGroup, VolcanoSpec
from apportion.adapters.kubernetes.decoding.objects import (
    ClaimSource,
    LabelSelector,
    Metadata,
    Object,
    Volume,
)
from apportion.adapters.kubernetes.translation.owners.workload import (
    Needs,
    NewPod,
    Owner,
    PodSet,
    Position,
    Workload,
    by_reference,
    number,
    stages,
    with_annotations,
    with_spec,
)

_TASK, _INDEX, _PARTITION = (
    "volcano.sh/task-spec",
    "volcano.sh/task-index",
    "volcano.sh/partition-id",
)
_LOSING_A_POD = frozenset(("*", "PodEvicted", "PodFailed"))
_ENDING_THE_JOB = ("RestartJob", "AbortJob", "TerminateJob")


def task_of(pod: Metadata) -> str:
    return pod.annotations.volcano_task or pod.labels.get(_TASK, "")


def _tasks(job: VolcanoJob) -> list[VolcanoTask]:
    tasks = enumerate(job.spec.tasks)
    return [replace(task, name=task.name or f"default{place}") for place, task in tasks]


def _least(task: VolcanoTask) -> int:
    if task.min_available is not None:
        return task.min_available
    parts = task.partition_policy
    return (parts.min_partitions * parts.partition_size if parts else 0) or task.replicas


def _describe(job: VolcanoJob) -> Workload:
    tasks = _tasks(job)
    order = stages((task.name, Needs(frozenset(task.depends_on.name))) for task in tasks)
    policies = [*job.spec.policies, *(each for task in tasks for each in task.policies)]
    return Workload(
        tuple(
            PodSet(task.name, task.replicas, _least(task), stage=stage, joins=joins)
            for task, (stage, joins) in zip(tasks, order, strict=True)
        ),
        indivisible=any(
            each.action in _ENDING_THE_JOB and _LOSING_A_POD & {each.event, *each.events}
            for each in policies
        ),
        minimum=job.spec.min_available or None,
        is_idle=job.status.state.phase not in ("", "Pending", "Running", "Restarting"),
    )


def _locate(job: VolcanoJob, pod: Metadata) -> Position:
    return Position(task_of(pod), number(pod.labels.get(_INDEX)), task_of(pod))


def _pod_group(job: VolcanoJob) -> VolcanoGroup:
    tasks, own = _tasks(job), job.metadata
    spec = VolcanoSpec(
        min_member=job.spec.min_available or sum(map(_least, tasks)),
        queue=job.spec.queue,
        priority_class_name=job.spec.priority_class_name,
        min_task_member={task.name: _least(task) for task in tasks},
        sub_group_policy=tuple(
            SubGroupPolicy(
                task.name,
                parts.partition_size,
                parts.min_partitions,
                LabelSelector({_TASK: task.name}),
                (_PARTITION,),
                parts.network_topology,
            )
            for task in tasks
            if (parts := task.partition_policy)
        ),
        network_topology=job.spec.network_topology,
    )
    name = f"{own.name}-{own.uid}" if own.uid else own.name
    return VolcanoGroup(metadata=replace(own, name=name), spec=spec)


def _make(job: VolcanoJob) -> Iterator[NewPod | Object]:
    name, group = job.metadata.name, _pod_group(job)
    yield group
    claims = dict.fromkeys(filter(None, (each.volume_claim_name for each in job.spec.volumes)))
    volumes = tuple(Volume(claim, ClaimSource(claim)) for claim in claims)
    for place, task in enumerate(_tasks(job)):
        own, path = task.template.spec, f"spec.tasks[{place}].template"
        template = with_spec(
            with_annotations(task.template, group=group.metadata.name),
            scheduler_name=own.scheduler_name or job.spec.scheduler_name,
            priority_class_name=own.priority_class_name or job.spec.priority_class_name,
        )
        for index in range(task.replicas):
            labels = {"volcano.sh/job-name": name, _TASK: task.name, _INDEX: str(index)}
            if parts := task.partition_policy:
                labels[_PARTITION] = str(index // max(1, parts.partition_size))
            yield NewPod(f"{name}-{task.name}-{index}", template, path, labels, volumes)


VOLCANO_JOB = Owner(VolcanoJob, by_reference(VolcanoJob), _describe, _locate, _make)
