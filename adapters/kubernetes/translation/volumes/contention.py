"""Keeps the pods of one plan from counting on the same free volume.

Claims can all be served if no set of volumes is all that suits more claims than it has volumes.
So each such set is a resource of the nodes, which those claims request. A volume that several
nodes reach is counted on each, so its claims are also dealt into groups that exclude each other.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from apportion.adapters.kubernetes.translation.volumes.exclusion import Exclusion
from apportion.adapters.kubernetes.translation.volumes.reach import Reach, Reaches
from apportion.adapters.kubernetes.translation.volumes.supply import FreeVolume, Offer
from apportion.spec.model.amounts import FREE_VOLUMES
from apportion.spec.model.constraints import NODE_NAME, WHOLE_CLUSTER, ZONE

PLENTY = 100_000  # The count on a node that has no limit.
MOST_COUNTED = 16  # Sets of volumes in one class. Further claims are only dealt into groups.


class Want(NamedTuple):
    """One claim."""

    pod: str
    offer: Offer


class Contention:
    """In one class. On its `provisioning` nodes, a claim that finds no volume gets a new one."""

    def __init__(
        self, class_name: str, wants: Sequence[Want], provisioning: Reach, reaches: Reaches
    ) -> None:
        self.counts: dict[str, dict[str, int]] = {}  # By resource and node.
        self.requests: defaultdict[str, Counter[str]] = defaultdict(Counter)  # By pod.
        self.exclusions: defaultdict[str, set[Exclusion]] = defaultdict(set)  # By pod.
        self._class_name, self._provisioning, self._reaches = class_name, provisioning, reaches
        for number, rivals in enumerate(_rivalries(wants)):
            if len(rivals) > 1:
                self._settle(number, rivals)

    def _settle(self, number: int, rivals: list[Want]) -> None:
        offers = list(dict.fromkeys(want.offer for want in rivals))
        counts = (each for offer in offers for each in offer.counts.items())
        least = min((n for node, n in counts if node not in self._provisioning), default=PLENTY)
        if len(rivals) <= least:
            return
        sets = _unions([offer.volumes for offer in offers], MOST_COUNTED - len(self.counts))
        for volumes in sets:
            self._count(volumes, rivals, {offer for offer in offers if offer.volumes <= volumes})
        key = self._domain({reach for offer in offers for reach in offer.by_reach})
        # Groups would also thin out the nodes where a claim that loses can have a new volume.
        if (key != NODE_NAME or not sets) and not self._provisioning:
            for index, want in enumerate(rivals):
                group = f"{self._class_name} {number} {index % least}"
                self.exclusions[want.pod].add(Exclusion(group, key))

    def _count(self, volumes: frozenset[FreeVolume], rivals: list[Want], held: set[Offer]) -> None:
        suffix = f"#{len(self.counts) + 1}" if self.counts else ""
        resource = f"{FREE_VOLUMES}{self._class_name}{suffix}"
        self.counts[resource] = {**Offer(volumes).counts} | dict.fromkeys(
            self._provisioning, PLENTY
        )
        for want in rivals:
            if want.offer in held:
                self.requests[want.pod][resource] += 1

    def _domain(self, reaches: set[Reach]) -> str:
        """The narrowest topology key whose domains no volume's reach crosses."""
        if all(len(reach) <= 1 for reach in reaches):
            return NODE_NAME
        zones = ({self._reaches.nodes[name].labels.get(ZONE) for name in each} for each in reaches)
        return ZONE if all(len(each) <= 1 and None not in each for each in zones) else WHOLE_CLUSTER


def _rivalries(wants: Sequence[Want]) -> Iterable[list[Want]]:
    """The claims in sets, of which no two share a volume."""
    leader: dict[Offer, Offer] = {want.offer: want.offer for want in wants}

    def root(offer: Offer) -> Offer:
        while leader[offer] is not offer:
            leader[offer] = leader[leader[offer]]
            offer = leader[offer]
        return offer

    first: dict[str, Offer] = {}
    for offer in leader:
        for volume in offer.volumes:
            leader[root(first.setdefault(volume.name, offer))] = root(offer)
    rivals: defaultdict[Offer, list[Want]] = defaultdict(list)
    for want in wants:
        rivals[root(want.offer)].append(want)
    return rivals.values()


def _unions(sets: list[frozenset[FreeVolume]], most: int) -> list[frozenset[FreeVolume]]:
    """With each union of sets that overlap, the largest first. Nothing if they are too many."""
    while len(sets) <= most:
        if not (more := [each for each in dict.fromkeys(_joined(sets)) if each not in sets]):
            return sorted(sets, key=len, reverse=True)
        sets = sets + more
    return []


def _joined(sets: list[frozenset[FreeVolume]]) -> Iterator[frozenset[FreeVolume]]:
    return (one | other for one, other in combinations(sets, 2) if not one.isdisjoint(other))
