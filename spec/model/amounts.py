"""Amounts: exact integers of a resource's smallest unit (millicores for cpu, else whole units)."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from msgspec import Struct

Amounts = Mapping[str, int]

CPU = "cpu"
SLOTS = "pods"
ATTACHABLE, FREE_VOLUMES = "attachable-volumes-", "free-volumes-"  # Prefixes.

NODE, TENANT, QUOTA = "node", "tenant", "ResourceQuota"

_Key = TypeVar("_Key")


class AccountKey(Struct, frozen=True, gc=False):
    """One resource of a node, a tenant or a quota. A tenant's may be for one pool or class."""

    kind: str
    owner: str
    resource: str
    pool: str | None = None
    class_name: str | None = None


def total(amounts: Iterable[Mapping[_Key, int]]) -> dict[_Key, int]:
    result: dict[_Key, int] = {}
    so_far = result.get
    for amount in amounts:
        for key, value in amount.items():
            result[key] = so_far(key, 0) + value
    return result


def add_to(sums: dict[_Key, int], amount: Mapping[_Key, int], times: int = 1) -> None:
    for key, value in amount.items():
        sums[key] = sums.get(key, 0) + value * times


def split_pool(key: str) -> tuple[str, str | None]:
    """`nvidia.com/gpu@a100` names the resource `nvidia.com/gpu` in the pool `a100`."""
    resource, _, pool = key.partition("@")
    return resource, pool or None


def is_bytes(resource: str) -> bool:
    return resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")


def is_volume_count(resource: str) -> bool:
    """It limits what fits on a node, and is no part of any tenant's share or guarantee."""
    return resource.startswith((ATTACHABLE, FREE_VOLUMES)) and "/" not in resource


def is_device(resource: str) -> bool:
    return resource not in (CPU, SLOTS) and not is_bytes(resource) and not is_volume_count(resource)


def is_gpu(resource: str) -> bool:
    return resource.endswith("/gpu") or resource in ("gpu.intel.com/i915", "gpu.intel.com/xe")


def count_gpus(amounts: Amounts) -> int:
    return sum(amount for resource, amount in amounts.items() if is_gpu(resource))
