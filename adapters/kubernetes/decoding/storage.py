"""The parts of volumes, claims and their classes that bear on scheduling."""

from typing import Literal

from msgspec import field

from apportion.adapters.kubernetes.decoding.annotations import Annotations
from apportion.adapters.kubernetes.decoding.objects import (
    ClaimSpec,
    ClosedPart,
    Count,
    Key,
    Metadata,
    NodeSelector,
    Object,
    Part,
    Quantities,
    Status,
    VolumeMode,
)


class StorageAnnotations(Annotations, frozen=True):
    bind_completed: str | None = field(default=None, name="pv.kubernetes.io/bind-completed")
    # Older than storageClassName, which it still outranks.
    storage_class: str | None = field(default=None, name="volume.beta.kubernetes.io/storage-class")
    is_default: str = field(default="", name="storageclass.kubernetes.io/is-default-class")


class StorageMetadata(Metadata, frozen=True):
    annotations: StorageAnnotations = StorageAnnotations()


class VolumeStatus(Status, frozen=True):
    phase: str = ""


class TopologyExpression(Part, frozen=True):
    key: Key
    values: tuple[str, ...] = ()


class TopologyTerm(Part, frozen=True):
    match_label_expressions: tuple[TopologyExpression, ...] = ()


class StorageClass(Object, frozen=True):
    metadata: StorageMetadata = StorageMetadata()
    provisioner: str = ""
    volume_binding_mode: Literal["Immediate", "WaitForFirstConsumer"] = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()


class PersistentVolumeClaim(Object, frozen=True):
    metadata: StorageMetadata = StorageMetadata()
    spec: ClaimSpec = ClaimSpec()
    status: VolumeStatus = VolumeStatus()


class ClaimReference(Part, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""


class VolumeAffinity(ClosedPart, frozen=True):
    required: NodeSelector | None = None


class CsiSource(Part, frozen=True):
    driver: str = ""
    volume_handle: str = ""


class VolumeSpec(Part, frozen=True):
    storage_class_name: str = ""
    volume_attributes_class_name: str = ""
    volume_mode: VolumeMode = "Filesystem"
    capacity: Quantities = field(default_factory=dict)
    claim_ref: ClaimReference | None = None
    node_affinity: VolumeAffinity = VolumeAffinity()
    access_modes: tuple[str, ...] = ()
    csi: CsiSource | None = None
    aws_elastic_block_store: Part | None = None
    azure_disk: Part | None = None
    cinder: Part | None = None
    gce_persistent_disk: Part | None = None
    portworx_volume: Part | None = None


class PersistentVolume(Object, frozen=True):
    metadata: StorageMetadata = StorageMetadata()
    spec: VolumeSpec = VolumeSpec()
    status: VolumeStatus = VolumeStatus()


class DriverLimit(Part, frozen=True):
    count: Count | None = None


class NodeDriver(Part, frozen=True):
    name: Key
    allocatable: DriverLimit = DriverLimit()
    topology_keys: tuple[str, ...] | None = None


class CSINodeSpec(Part, frozen=True):
    drivers: tuple[NodeDriver, ...] | None = None


class CSINode(Object, frozen=True):
    spec: CSINodeSpec = CSINodeSpec()
