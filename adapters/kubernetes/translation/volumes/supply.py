"""The free volumes of one StorageClass, and the claims that they suit."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from apportion.adapters.fields import FieldError
from apportion.adapters.kubernetes.decoding.inventory import Entry
from apportion.adapters.kubernetes.decoding.storage import PersistentVolume, StorageClass
from apportion.adapters.kubernetes.translation.selectors import LabelIndex
from apportion.adapters.kubernetes.translation.volumes.attaching import ZONAL_DRIVERS, driver_of
from apportion.adapters.kubernetes.translation.volumes.claims import OpenClaim
from apportion.adapters.kubernetes.translation.volumes.matching import Traits, traits_of
from apportion.adapters.kubernetes.translation.volumes.reach import (
    Reach,
    Reaches,
    among,
    provisioned_on,
    volume_filters,
)
from apportion.spec.model.constraints import NODE_NAME, ZONE, NodeFilter, Requirement, Selector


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
        topologies: Mapping[str, frozenset[str]],
        warn: Callable[[str], None],
    ) -> None:
        self.provisioned_on = provisioned_on(storage)
        self._reaches, self._driver = reaches, driver_of(storage)
        self._topology = topologies.get(self._driver)
        self._affinity_keys: set[str] = set()  # By which its free volumes name their nodes.
        self._index = LabelIndex(self._readable(volumes, warn))
        self._keys: dict[Offer, tuple[str, ...]] = {}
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

    def shared_within(self, claim: OpenClaim) -> tuple[str, ...]:
        """Nodes that agree in these labels all reach whichever volume one of them gets."""
        if (offer := self.offer(claim)) not in self._keys:
            self._keys[offer] = self._keys_of_free(offer)
        keys = {*self._keys[offer], *(self._keys_of_new(claim) if self.provisioned_on else ())}
        return (NODE_NAME,) if NODE_NAME in keys else tuple(sorted(keys))

    def around(self, node: str, keys: tuple[str, ...]) -> Selector:
        """The nodes that agree with one in these labels."""
        labels = found.labels if (found := self._reaches.nodes.get(node)) else {}
        if not all(key in labels for key in keys):
            return among(frozenset([node]))
        return tuple(Requirement(key, "In", (labels[key],)) for key in keys)

    def _keys_of_free(self, offer: Offer) -> tuple[str, ...]:
        reaches = set(filter(None, offer.by_reach))
        if reaches <= {self._reaches.everything} or (len(reaches) == 1 and not self.provisioned_on):
            return ()
        if max(map(len, reaches)) == 1:
            return (NODE_NAME,)
        widest_first = sorted(self._affinity_keys, key=lambda k: (len(self._reaches.domains(k)), k))
        whole = (k for k in widest_first if all(self._reaches.is_whole(r, k) for r in reaches))
        return (next(whole, NODE_NAME),)

    def _keys_of_new(self, claim: OpenClaim) -> Iterable[str]:
        if self._topology is not None:
            return self._topology
        # No CSINode tells of the driver, so its volumes may be as narrow as the claim allows.
        allowed = {each.key for selector in self.provisioned_on for each in selector}
        if self._driver in ZONAL_DRIVERS and any(self._reaches.domains(ZONE)):
            return {ZONE, *allowed}
        return allowed if claim.traits.is_for_many_nodes else (NODE_NAME,)

    def _shared(self, volumes: frozenset[FreeVolume]) -> Offer:
        if volumes not in self._offers:
            self._offers[volumes] = Offer(volumes)
        return self._offers[volumes]

    def _readable(
        self, volumes: Iterable[Entry[PersistentVolume]], warn: Callable[[str], None]
    ) -> Iterator[tuple[dict[str, str], FreeVolume]]:
        for entry in volumes:
            try:
                traits, filters = traits_of(entry.body), tuple(volume_filters(entry.body))
            except FieldError as error:
                warn(f"{entry.subject} is offered to no claim: {error}")
                continue
            self._affinity_keys.update(r.key for f in filters for term in f.any_of for r in term)
            volume = FreeVolume(traits.size, entry.name, traits, self._reaches.of(*filters))
            yield entry.body.metadata.labels, volume
