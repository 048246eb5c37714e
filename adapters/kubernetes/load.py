"""From files, stdin or parsed objects to a Cluster."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing

from apportion.adapters.kubernetes.decoding.inventory import Inventory
from apportion.adapters.kubernetes.decoding.reader import Reader
from apportion.adapters.kubernetes.translation.cluster import build_cluster
from apportion.adapters.source import read_chunks, source_name
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import Cluster

MOST_BYTES = 16 * 2**30


def load_cluster(sources: Sequence[str | os.PathLike[str]]) -> Cluster:
    """Reads Kubernetes objects in JSON or YAML from files; `-` is stdin. Raises InputError."""
    # A lone string is a sequence too, but its letters are not what the caller meant.
    unique = [sources] if isinstance(sources, str) else list(dict.fromkeys(sources))
    inventory = Inventory()
    read_files(inventory, unique)
    return _cluster(inventory, ", ".join(map(source_name, unique)) or "<no file>")


def read_files(inventory: Inventory, sources: Iterable[str | os.PathLike[str]]) -> None:
    for source in sources:
        with closing(read_chunks(source, MOST_BYTES)) as chunks:
            Reader(inventory, source_name(source)).read_text(chunks)


def cluster_from_objects(
    objects: Iterable[Mapping[str, object]], source: str = "<objects>"
) -> Cluster:
    """Reads parsed Kubernetes objects; `source` names them in errors. Raises InputError."""
    inventory = Inventory()
    Reader(inventory, source).read_trees([objects] if isinstance(objects, Mapping) else objects)
    return _cluster(inventory, source)


def cluster_from_text(text: str, source: str) -> Cluster:
    """Reads what a file would hold. Raises InputError."""
    inventory = Inventory()
    Reader(inventory, source).read_text(iter([text.encode()]))
    return _cluster(inventory, source)


def _cluster(inventory: Inventory, source: str) -> Cluster:
    if inventory.is_empty:
        fix = "check that the command that wrote it succeeded"
        raise InputError(source, "holds no Kubernetes object", fix=fix)
    return build_cluster(inventory)
