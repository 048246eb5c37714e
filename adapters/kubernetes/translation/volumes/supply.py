"""The free volumes of one StorageClass, and the claims that they suit."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from apportion.adapters.fields import FieldError
from apportion.adapters.kubernetes.decoding.inventory import Entry
from apportion.adapters.kubernetes.decoding.storage import PersistentVolume, StorageClass
from apportion.adapters.kubernetes.translation.selectors import LabelIndex
from apportion.adapters.kubernetes.translation.volumes.claims import OpenClaim
from apportion.adapters.kubernetes.translation.volumes.matching import Traits, traits_of
from apportion.adapters.kubernetes.translation.volumes.reach import (
    Reach,
    Reaches,
    among,
    provisioned_on,
    volume_filters,
)
from apportion.spec.model.constraints import NodeFilter, Selector


class FreeVolume(NamedTuple):
    size: int
    name: str
    traits: Traits
    reach: Reach


class Offer:
    """Some free volumes."""

    def __init__(self, volumes: frozenset[FreeVolume]) -> None:
        self.volumes = volumes
        self.by_reach: defaultdict[Reach, list[FreeVolume]] = defaultdict(list)
        for volume in volumes:
            self.by_reach[volume.reach].append(volume)

    @cached_property
    def counts(self) -> Counter[str]:
        """How many each node reaches."""
        counts: Counter[str] = Counter()
        for reach, volumes in self.by_reach.items():
            counts.update(dict.fromkeys(reach, len(volumes)))
        return counts

    @cached_property
    def nodes(self) -> Selector:
        return among(frozenset(self.counts))

    def at(self, node: str) -> list[str]:
        """The smallest first."""
        near = (each for reach, group in self.by_reach.items() if node in reach for each in group)
        return [volume.name for volume in sorted(near)]


class Supply:
    def __init__(
        self,
        storage: StorageClass,
        volumes: Iterable[Entry[PersistentVolume]],
        reaches: Reaches,
        warn: Callable[[str], None],
    ) -> None:
        self.provisioned_on = provisioned_on(storage)
        self._reaches = reaches
        self._index = LabelIndex(_readable(volumes, reaches, warn))
        self._by_wish: dict[tuple[Traits, Selector], Offer] = {}
        self._offers: dict[frozenset[FreeVolume], Offer] = {}

    @cached_property
    def provisioning_nodes(self) -> Reach:
        return self._reaches.of(NodeFilter("volume", self.provisioned_on))

    def offer(self, claim: OpenClaim) -> Offer:
        """Claims that the same volumes suit get the same one."""
        if claim.selected_node:
            return self._shared(frozenset())
        if (wish := (claim.traits, claim.selector)) not in self._by_wish:
            found = (v for v in self._index.select(claim.selector) if v.traits.suit(claim.traits))
            self._by_wish[wish] = self._shared(frozenset(found))
        return self._by_wish[wish]

    def _shared(self, volumes: frozenset[FreeVolume]) -> Offer:
        if volumes not in self._offers:
            self._offers[volumes] = Offer(volumes)
        return self._offers[volumes]


def _readable(
    volumes: Iterable[Entry[PersistentVolume]], reaches: Reaches, warn: Callable[[str], None]
) -> Iterator[tuple[dict[str, str], FreeVolume]]:
    for entry in volumes:
        try:
            traits, reach = traits_of(entry.body), reaches.of(*volume_filters(entry.body))
        except FieldError as error:
            warn(f"{entry.subject} is offered to no claim: {error}")
        else:
            yield entry.body.metadata.labels, FreeVolume(traits.size, entry.name, traits, reach)
