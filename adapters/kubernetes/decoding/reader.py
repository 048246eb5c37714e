"""Decodes the objects of one source as their types, and files them in the inventory."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec

from apportion.adapters.fields import FieldError
from apportion.adapters.kubernetes.decoding.conform import conform
from apportion.adapters.kubernetes.decoding.documents import (
    MOST_LIST_DEPTH,
    Documents,
    Type,
    headers,
    metadata_text,
    refuse,
    subject_of,
    trees,
    type_of_items,
)
from apportion.adapters.kubernetes.decoding.inventory import Inventory
from apportion.adapters.kubernetes.decoding.kinds import CLUSTER_SCOPED, type_of
from apportion.adapters.kubernetes.decoding.objects import Metadata, Object, Other, Pod

_ENOUGH_TO_COUNT = (
    *("containers", "initContainers", "resources", "overhead", "hostNetwork"),
    *("nodeName", "schedulerName", "priority", "priorityClassName", "restartPolicy"),
)

_pods = msgspec.json.Decoder(list[Pod], float_hook=str)


@cache
def decoder_of(wanted: type[Object]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(wanted, float_hook=str)


class Reader(Documents):
    def __init__(self, inventory: Inventory, file: str) -> None:
        super().__init__(file)
        self._inventory = inventory

    def _add_run(self, array: bytearray) -> bool:
        try:
            pods = _pods.decode(array)
        except msgspec.DecodeError:
            return False
        if not pods or not all(map(_says_it_is_a_pod, pods)):
            return False
        self._found_any = True
        for pod in pods:
            try:
                self._inventory.add("Pod", pod, self._file, None)
            except FieldError as error:
                subject = subject_of("Pod", pod.metadata.namespace, pod.metadata.name)
                raise error.in_file(self._file, subject) from None
        return True

    def _add_well_formed(self, raw: msgspec.Raw, implied: Type, depth: int) -> bool:
        self._found_any = True
        try:
            pod = decoder_of(Pod).decode(raw)  # Most objects are pods, and the guess saves a pass.
        except msgspec.ValidationError:
            pass
        else:
            if _says_it_is_a_pod(pod):
                self._add_decoded("Pod", pod, raw)
                return True
        header = headers.decode(raw)
        kind = header.kind or implied.kind
        if kind.endswith("List") and header.items is not None and depth < MOST_LIST_DEPTH:
            item_type = type_of_items(header)
            for item in header.items:
                self._add_json(item, item_type, depth + 1)
            return True
        if not kind or kind.endswith("List") or kind == "Status":
            return False
        if (wanted := type_of(header.api_version or implied.api_version, kind)) is None:
            self._inventory.skip(kind, decoder_of(Other).decode(raw))
        else:
            self._add_decoded(kind, decoder_of(wanted).decode(raw), raw)
        return True

    def _add_decoded(self, kind: str, body: Object, raw: msgspec.Raw) -> None:
        """The fast decoder skips misspelt keys, so what may be written by hand is read again."""
        if self._is_short and not body.metadata.uid:
            conform(trees.decode(raw), type(body), refuse)
        self._inventory.add(kind, body, self._file, None)

    def _add_object(self, tree: Mapping[str, object], of: Type, line: int | None) -> None:
        if (wanted := type_of(of.api_version, of.kind)) is None:
            self._inventory.skip(of.kind, _whatever_is_readable(tree))
            return
        try:
            body, unread = self._typed(tree, wanted, of.kind), ""
        except FieldError as error:
            # What a tenant has stored in the cluster is no reason to refuse everybody's plan.
            if wanted in CLUSTER_SCOPED or not metadata_text(tree, "uid"):
                raise
            if wanted is not Pod or (rest := rest_of_pod(tree)) is None:
                names = metadata_text(tree, "namespace"), metadata_text(tree, "name")
                self._inventory.warn(f"{subject_of(of.kind, *names)} is left out: {error}")
                self._inventory.skip(of.kind, _whatever_is_readable(tree))
                return
            body, unread = rest, str(error)
        self._inventory.add(of.kind, body, self._file, line, unread)

    def _typed(self, tree: Mapping[str, object], wanted: type[Object], kind: str) -> Object:
        def warn(error: FieldError) -> None:
            self._inventory.warn(f"{kind} objects have an {error.cause}, which is ignored")

        # What an API server stored has no slips, but may have fields newer than this program.
        return conform(tree, wanted, warn if metadata_text(tree, "uid") else refuse)


def rest_of_pod(tree: Mapping[str, object]) -> Pod | None:
    """Of a pod that cannot be decoded, enough to count the room that it takes."""
    spec, status = tree.get("spec"), tree.get("status")
    if isinstance(spec, Mapping):
        rest = {
            "spec": {key: spec.get(key) for key in _ENOUGH_TO_COUNT},
            "status": {"phase": status.get("phase")} if isinstance(status, Mapping) else None,
        }
        with suppress(FieldError):
            return conform({**tree, **rest}, Pod, lambda _: None)
    return None


def _says_it_is_a_pod(pod: Pod) -> bool:
    return pod.kind == "Pod" and pod.api_version == "v1"


def _whatever_is_readable(tree: Mapping[str, object]) -> Object:
    """A kind that plays no part may have any shape, and is never a reason to refuse."""
    for part in (tree, {"metadata": tree.get("metadata")}):
        with suppress(FieldError):
            return conform(part, Other, lambda _: None)
    name, namespace = metadata_text(tree, "name"), metadata_text(tree, "namespace")
    return Object(metadata=Metadata(name=name, namespace=namespace))
