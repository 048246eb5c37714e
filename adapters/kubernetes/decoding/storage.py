"""The parts of volumes, claims and their classes that bear on scheduling."""

from typing import Literal

from apportion.adapters.kubernetes.decoding.objects import (
    ClosedPart,
    Key,
    NodeSelector,
    Object,
    Part,
    Status,
)


class VolumeStatus(Status, frozen=True):
    phase: str = ""


class TopologyExpression(Part, frozen=True):
    key: Key
    values: tuple[str, ...] = ()


class TopologyTerm(Part, frozen=True):
    match_label_expressions: tuple[TopologyExpression, ...] = ()


class StorageClass(Object, frozen=True):
    provisioner: str = ""
    volume_binding_mode: Literal["Immediate", "WaitForFirstConsumer"] = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()


class ClaimSpec(Part, frozen=True):
    volume_name: str = ""
    storage_class_name: str = ""
    access_modes: tuple[str, ...] = ()


class PersistentVolumeClaim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: VolumeStatus = VolumeStatus()


class ClaimReference(Part, frozen=True):
    name: str = ""
    namespace: str = ""


class VolumeAffinity(ClosedPart, frozen=True):
    required: NodeSelector | None = None


class VolumeSpec(Part, frozen=True):
    claim_ref: ClaimReference | None = None
    node_affinity: VolumeAffinity = VolumeAffinity()
    access_modes: tuple[str, ...] = ()


class PersistentVolume(Object, frozen=True):
    spec: VolumeSpec = VolumeSpec()
    status: VolumeStatus = VolumeStatus()


class CSINode(Object, frozen=True):
    pass
