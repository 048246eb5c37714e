"""Kubeflow Trainer's TrainJob. It makes a JobSet from its runtime, and that decides the rest."""

from collections.abc import Iterator

from msgspec.structs import replace

from apportion.adapters.kubernetes.decoding.annotations import KEY_OF
from apportion.adapters.kubernetes.decoding.frameworks import (
    ClusterTrainingRuntime,
    JobSet,
    MlPolicy,
    PodPatch,
    ReplicatedJob,
    TrainingRuntime,
    TrainJob,
)
from apportion.adapters.kubernetes.decoding.inventory import Inventory
from apportion.adapters.kubernetes.decoding.objects import Metadata, OwnerReference, Resources
from apportion.adapters.kubernetes.decoding.workloads import Template
from apportion.adapters.kubernetes.translation.owners.workload import has_ended, with_spec

_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"  # The name of the replicated job that trains, and of its container.


def job_set_of(body: TrainJob, inventory: Inventory) -> JobSet | None:
    """None if it is not to run, or its runtime is missing."""
    if body.spec.suspend or has_ended(body) or body.metadata.deletion_timestamp:
        return None
    wanted = body.spec.runtime_ref
    runtime = (
        inventory.of(TrainingRuntime).get(f"{body.namespace}/{wanted.name}")
        if wanted.kind == "TrainingRuntime"
        else inventory.of(ClusterTrainingRuntime).get(wanted.name)
    )
    if runtime is None:
        lack = inventory.missing(f"lacks {wanted.kind} {wanted.name}", f"{wanted.kind.lower()}s")
        inventory.warn(f"TrainJob {body.namespace}/{body.metadata.name} stands for no pods: {lack}")
        return None
    template, policy = runtime.body.spec.template, runtime.body.spec.ml_policy
    jobs = tuple(_job(body, job, policy) for job in template.spec.replicated_jobs)
    metadata = replace(
        body.metadata,
        labels=template.metadata.labels,
        annotations=template.metadata.annotations,
        owner_references=(OwnerReference("TrainJob", body.metadata.name, controller=True),),
    )
    return JobSet(metadata=metadata, spec=replace(template.spec, replicated_jobs=jobs))


def _job(body: TrainJob, job: ReplicatedJob, policy: MlPolicy | None) -> ReplicatedJob:
    trainer, spec = body.spec.trainer, job.template.spec
    step, mpi = job.template.metadata.labels.get(_STEP), policy.mpi if policy else None
    launcher_trains = bool(mpi and mpi.run_launcher_as_node)
    count, pods = None, spec.template
    if step == "trainer":
        count = policy.num_nodes if policy else None
        count = count if mpi or trainer.num_nodes is None else trainer.num_nodes
    if mpi and job.name == _NODE and trainer.num_nodes is not None:
        count = max(1, trainer.num_nodes - launcher_trains)
    for patch in _patches(body, job.name):
        pods = _patched(pods, patch)
    if trainer.resources_per_node and (
        step == "trainer" or (launcher_trains and job.name == _NODE)
    ):
        pods = _with_resources(pods, trainer.resources_per_node)
    spec = replace(spec, template=pods)
    if count is not None:
        spec = replace(spec, parallelism=count, completions=count)
    return replace(
        job, template=replace(job.template, spec=spec), replicas=1 if step else job.replicas
    )


def _patches(body: TrainJob, name: str) -> Iterator[PodPatch]:
    for override in body.spec.pod_template_overrides:
        if any(target.name == name for target in override.target_jobs):
            yield override
    for patch in body.spec.runtime_patches:
        jobs = patch.training_runtime_spec.template.spec.replicated_jobs
        yield from (job.template.spec.template for job in jobs if job.name == name)


def _patched(pods: Template, patch: PodPatch) -> Template:
    own, given = pods.spec, patch.spec
    pods = with_spec(
        pods,
        node_selector=(own.node_selector or {}) | given.node_selector,
        affinity=given.affinity or own.affinity,
        tolerations=given.tolerations or own.tolerations,
        volumes=tuple({each.name: each for each in own.volumes + given.volumes}.values()),
        scheduling_gates=tuple(dict.fromkeys(own.scheduling_gates + given.scheduling_gates)),
    )
    marks = {key: mark for key in KEY_OF if (mark := getattr(patch.metadata.annotations, key))}
    metadata = Metadata(
        labels=pods.metadata.labels | patch.metadata.labels,
        annotations=replace(pods.metadata.annotations, **marks),
    )
    return replace(pods, metadata=metadata)


def _with_resources(pods: Template, given: Resources) -> Template:
    def merged(own: Resources) -> Resources:
        return Resources(own.requests | given.requests, own.limits | given.limits)

    containers = tuple(
        replace(each, resources=merged(each.resources)) if each.name == _NODE else each
        for each in pods.spec.containers
    )
    return with_spec(pods, containers=containers)
