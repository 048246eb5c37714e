"""Deployments and StatefulSets, which are gangs only where an annotation says so."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from apportion.adapters.kubernetes.decoding.objects import ClaimSource, Metadata, Object, Volume
from apportion.adapters.kubernetes.decoding.storage import PersistentVolumeClaim
from apportion.adapters.kubernetes.decoding.workloads import Deployment, StatefulSet
from apportion.adapters.kubernetes.translation.owners.workload import (
    NewPod,
    Owner,
    PodSet,
    Position,
    Workload,
    by_reference,
    number,
)

_INDEX = "apps.kubernetes.io/pod-index"


def with_claims(
    pod: NewPod, namespace: str, templates: Iterable[PersistentVolumeClaim]
) -> Iterator[NewPod | Object]:
    """A StatefulSet's pod, and the claim that each of the templates gives it."""
    volumes = []
    for each in templates:
        name = f"{each.metadata.name}-{pod.name}"
        volumes.append(Volume(each.metadata.name, ClaimSource(name)))
        yield replace(each, metadata=replace(each.metadata, name=name, namespace=namespace))
    yield pod._replace(volumes=tuple(volumes))


def _deployment_of(pod: Metadata) -> str | None:
    for each in pod.owner_references:
        if each.kind == "ReplicaSet":  # Named after its Deployment, plus a hash.
            return each.name.rpartition("-")[0]
        if each.kind == "Deployment":
            return each.name
    return None


def _describe_deployment(body: Deployment) -> Workload:
    return Workload((PodSet("", body.spec.replicas, body.spec.replicas),), is_gang=False)


def _make_deployment(body: Deployment) -> Iterator[NewPod]:
    for index in range(body.spec.replicas):
        yield NewPod(f"{body.metadata.name}-{index}", body.spec.template, "spec.template")


def _describe_set(body: StatefulSet) -> Workload:
    pods = PodSet("", body.spec.replicas, body.spec.replicas)
    return Workload((pods,), is_gang=False, is_serial=body.spec.pod_management_policy != "Parallel")


def _locate_in_set(body: StatefulSet, pod: Metadata) -> Position:
    index = number(pod.labels.get(_INDEX))
    return Position(rank=None if index is None else index - body.spec.ordinals.start)


def _make_set(body: StatefulSet) -> Iterator[NewPod | Object]:
    spec = body.spec
    for index in range(spec.ordinals.start, spec.ordinals.start + spec.replicas):
        name = f"{body.metadata.name}-{index}"
        labels = {"statefulset.kubernetes.io/pod-name": name, _INDEX: str(index)}
        pod = NewPod(name, spec.template, "spec.template", labels)
        yield from with_claims(pod, body.namespace, spec.volume_claim_templates)


DEPLOYMENT = Owner(
    Deployment, _deployment_of, _describe_deployment, lambda *_: Position(), _make_deployment
)
STATEFUL_SET = Owner(
    StatefulSet, by_reference(StatefulSet), _describe_set, _locate_in_set, _make_set
)
