"""Objects as an API server serves them. One that cannot be read must not stop the scheduler."""

from typing import Any

import msgspec

from apportion.adapters.fields import FieldError
from apportion.adapters.kubernetes.decoding.conform import conform
from apportion.adapters.kubernetes.decoding.inventory import Entry
from apportion.adapters.kubernetes.decoding.kinds import CLUSTER_SCOPED, KIND_OF
from apportion.adapters.kubernetes.decoding.objects import Object, Pod
from apportion.adapters.kubernetes.decoding.reader import decoder_of, rest_of_pod
from apportion.adapters.kubernetes.translation.faults import fault_in


class Served(msgspec.Struct, frozen=True, gc=False):
    name: str  # With its namespace, if it has one.
    body: Object | None  # None if it is gone, or unreadable.
    fault: str = ""  # What could not be read. Of a pod, the body then holds the rest.


class _Name(msgspec.Struct):
    name: str = ""
    namespace: str = ""


class _Named(msgspec.Struct):
    metadata: _Name


_names = msgspec.json.Decoder(_Named)


def name_in(raw: msgspec.Raw) -> str:
    metadata = _names.decode(raw).metadata
    return f"{metadata.namespace}/{metadata.name}" if metadata.namespace else metadata.name


def read_served(kind: type[Object], raw: msgspec.Raw) -> Served:
    try:
        body: Object = decoder_of(kind).decode(raw)
    except msgspec.ValidationError:
        tree = msgspec.json.Decoder(float_hook=str).decode(raw)
        try:
            body = conform(tree, kind, lambda _: None)  # The server may be newer than this program.
        except FieldError as error:
            return Served(name_in(raw), rest_of_pod(tree) if kind is Pod else None, str(error))
    name = body.metadata.name
    name = name if kind in CLUSTER_SCOPED else f"{body.namespace}/{name}"
    fault = fault_in(entry_of(name, body))
    return Served(name, None if fault else body, fault)


def entry_of(name: str, body: Object, unread: str = "") -> Entry[Any]:
    return Entry(body, KIND_OF[type(body)], name, "", None, unread)
