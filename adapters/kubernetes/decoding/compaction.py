"""Shrinks pods as they are read, since all are kept until the last object has arrived."""

from typing import Any, TypeVar, cast

import msgspec
from msgspec.structs import replace

from apportion.adapters.kubernetes.decoding.annotations import NO_ANNOTATIONS, Annotations
from apportion.adapters.kubernetes.decoding.objects import Condition, ContainerStatus, Pod, Volume

_Value = TypeVar("_Value")

_CONDITIONS_USED = ("Ready", "PodResizePending")

_encode = msgspec.json.Encoder().encode


class Compactor:
    def __init__(self) -> None:
        self._shared: dict[tuple[str, bytes], Any] = {}

    def compact(self, pod: Pod) -> Pod:
        """Drops the times that serve only to date the dump, and shares what replicas repeat."""
        metadata, spec, status = pod.metadata, pod.spec, pod.status
        metadata = replace(
            metadata,
            managed_fields=(),
            labels=self._share("labels", metadata.labels),
            annotations=self._share_annotations(metadata.annotations),
            owner_references=self._share("owners", metadata.owner_references),
        )
        common = self._share("spec", replace(spec, node_name="", volumes=()))
        # Most pods mount only tokens and the like, of which nothing but the name is decoded.
        has_storage = any(volume != Volume(volume.name) for volume in spec.volumes)
        spec = replace(
            common, node_name=spec.node_name, volumes=spec.volumes if has_storage else ()
        )
        if status.conditions or status.container_statuses or status.init_container_statuses:
            conditions = tuple(
                Condition(each.type, each.status, each.reason)
                for each in status.conditions
                if each.type in _CONDITIONS_USED
            )
            status = replace(
                status,
                conditions=self._share("conditions", conditions),
                container_statuses=self._stateless(status.container_statuses),
                init_container_statuses=self._stateless(status.init_container_statuses),
            )
        return replace(pod, metadata=metadata, spec=spec, status=status)

    def _share_annotations(self, annotations: Annotations) -> Annotations:
        if annotations == NO_ANNOTATIONS:
            return NO_ANNOTATIONS
        return self._share("annotations", annotations)

    def _stateless(self, statuses: tuple[ContainerStatus, ...]) -> tuple[ContainerStatus, ...]:
        if not statuses:
            return statuses
        kept = [ContainerStatus(s.name, s.resources, s.allocated_resources) for s in statuses]
        return self._share("statuses", tuple(kept))

    def _share(self, role: str, value: _Value) -> _Value:
        if not value:
            return value
        return cast(_Value, self._shared.setdefault((role, _encode(value)), value))
