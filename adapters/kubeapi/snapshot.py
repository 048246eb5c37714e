"""A live cluster, read once and never written to."""

from collections.abc import Iterator, Sequence

import msgspec

from apportion.adapters.kubeapi.client import PAGE_SIZE, Client
from apportion.adapters.kubeapi.discovery import Discovery, UnreadableVersionError, by_kind
from apportion.adapters.kubeapi.errors import ApiError, KubeError
from apportion.adapters.kubeapi.resources import RESOURCES, Resource
from apportion.adapters.kubernetes.decoding.inventory import Inventory
from apportion.adapters.kubernetes.decoding.reader import Reader
from apportion.adapters.kubernetes.load import read_files
from apportion.adapters.kubernetes.translation.cluster import build_cluster
from apportion.adapters.source import Source, source_name
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import Cluster

# Stored pods have had these defaults applied. Only pods that are yet to be made need them.
_FOR_MANIFESTS = (
    Resource("v1", "LimitRange", "limitranges"),
    Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses"),
)


def read_live_cluster(kubeconfig: Source, context: str | None, files: Sequence[Source]) -> Cluster:
    """With the objects of `files` added. Raises InputError."""
    name, inventory = source_name(kubeconfig), Inventory()
    with Client.from_kubeconfig(kubeconfig, context, read_only=True) as client:
        read_files(inventory, dict.fromkeys(files))
        try:
            forbidden = _read(client, inventory, RESOURCES + (_FOR_MANIFESTS if files else ()))
        except ApiError as error:
            fix = "log in again, or renew the credentials" if error.status == 401 else ""
            raise InputError(name, f"{client.address} answered {error}", fix=fix) from None
        except KubeError as error:
            fix = "check that `kubectl get nodes` works with this kubeconfig and context"
            raise InputError(name, str(error), fix=fix) from None
    if forbidden:
        # A plan made without, say, the budgets would look right and be wrong.
        cause = f"its user may not list {', '.join(forbidden)} across the cluster"
        fix = "grant `list` on them, or pipe in what `kubectl get -A -o json` may read"
        raise InputError(name, cause, fix=fix)
    return build_cluster(inventory)


def _read(client: Client, inventory: Inventory, resources: Sequence[Resource]) -> list[str]:
    """Returns the kinds that are forbidden."""
    forbidden, discovery = [], Discovery(client)
    for name, versions in by_kind(resources).items():
        try:
            if not (served := discovery.readable(versions)):
                continue
            resource, items = _list(client, served)
        except UnreadableVersionError as error:
            inventory.warn(str(error))
        except ApiError as error:
            if error.status != 403:
                raise
            forbidden.append(name)
        else:
            if items:
                Reader(inventory, client.address).read_text(_as_list(resource, items))
    return forbidden


def _list(client: Client, versions: list[Resource]) -> tuple[Resource, list[msgspec.Raw]]:
    """In the first version that answers."""
    for each in versions[:-1]:
        try:
            return each, client.list_all(each.path).items
        except ApiError as error:
            if not error.is_unavailable:
                raise
    return versions[-1], client.list_all(versions[-1].path).items


def _as_list(resource: Resource, items: list[msgspec.Raw]) -> Iterator[bytes]:
    yield f'{{"apiVersion":"{resource.api_version}","kind":"{resource.kind}List","items":['.encode()
    for start in range(0, len(items), PAGE_SIZE):
        yield (b"," if start else b"") + b",".join(items[start : start + PAGE_SIZE])
    yield b"]}"
