"""Keeps the pods of one plan from counting on the same free volume.

Claims can all be served if no set of volumes is all that suits more claims than it has volumes.
So each such set is a resource of the nodes, which those claims request. A volume that several
nodes reach is counted on each, so its claims are also dealt into groups that exclude each other.

A claim that pods share takes one volume, whichever of them start. No one sum says that, so a set
is counted several times over, each time with another of those pods paying for the claim.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, product
from math import prod
from typing import NamedTuple

from apportion.adapters.kubernetes.translation.volumes.exclusion import Exclusion
from apportion.adapters.kubernetes.translation.volumes.reach import Reach, Reaches
from apportion.adapters.kubernetes.translation.volumes.supply import FreeVolume, Offer
from apportion.spec.model.amounts import FREE_VOLUMES
from apportion.spec.model.constraints import NODE_NAME, WHOLE_CLUSTER, ZONE

PLENTY = 100_000  # The count on a node that has no limit.
MOST_COUNTED = 16  # Sets of volumes in one class. Further claims are only dealt into groups.
MOST_PAYERS = 32  # Times that one set is counted.


class Want(NamedTuple):
    """One claim."""

    pods: tuple[str, ...]  # Those that wait for it.
    claim: str
    offer: Offer


_Payers = list[tuple[str, Want]]  # Who pays for each claim in one count.


class Contention:
    """In one class. On its `provisioning` nodes, a claim that finds no volume gets a new one."""

    def __init__(
        self, class_name: str, wants: Sequence[Want], provisioning: Reach, reaches: Reaches
    ) -> None:
        self.counts: dict[str, dict[str, int]] = {}  # By resource and node.
        self.requests: defaultdict[str, Counter[str]] = defaultdict(Counter)  # By pod.
        self.exclusions: defaultdict[str, set[Exclusion]] = defaultdict(set)  # By pod.
        self._class_name, self._provisioning, self._reaches = class_name, provisioning, reaches
        self._sets_left = MOST_COUNTED
        for number, rivals in enumerate(_rivalries(wants)):
            if len(rivals) > 1:
                self._settle(number, rivals)

    def _settle(self, number: int, rivals: list[Want]) -> None:
        offers = list(dict.fromkeys(want.offer for want in rivals))
        counts = (each for offer in offers for each in offer.counts.items())
        least = min((n for node, n in counts if node not in self._provisioning), default=PLENTY)
        if len(rivals) <= least:
            return
        sets = _unions([offer.volumes for offer in offers], self._sets_left)
        self._sets_left -= len(sets)
        name = f"{self._class_name} {number}"
        choices = self._payers(name, rivals) if sets else []
        for volumes in sets:
            self._count(volumes, choices, {offer for offer in offers if offer.volumes <= volumes})
        key = self._domain({reach for offer in offers for reach in offer.by_reach})
        # Groups would also thin out the nodes where a claim that loses can have a new volume.
        if (key != NODE_NAME or not sets) and not self._provisioning:
            self._deal(name, rivals, least, key)

    def _payers(self, name: str, rivals: list[Want]) -> list[_Payers]:
        """Whichever pods start on a node, in one of these they pay for all of their claims."""
        own = [(want.pods[0], want) for want in rivals if len(want.pods) == 1]
        shared: defaultdict[tuple[str, ...], list[Want]] = defaultdict(list)
        for want in rivals:
            if len(want.pods) > 1:
                shared[want.pods].append(want)
        if len(shared) <= MOST_PAYERS and prod(map(len, shared)) <= MOST_PAYERS:
            chosen = (zip(pods, shared.values(), strict=True) for pods in product(*shared))
            return [own + [(pod, w) for pod, wants in each for w in wants] for each in chosen]
        # Too many to combine, so a node takes only pods that share the very same claims.
        parties: defaultdict[tuple[int, ...], list[str]] = defaultdict(list)
        numbered = list(shared.values())
        by_pod: defaultdict[str, list[int]] = defaultdict(list)
        for index, pods in enumerate(shared):
            for pod in pods:
                by_pod[pod].append(index)
        for pod, indexes in by_pod.items():
            parties[tuple(indexes)].append(pod)
        choices = [list(own) for _ in range(min(MOST_PAYERS, max(map(len, parties.values()))))]
        for party, (held, members) in enumerate(parties.items()):
            for index, pod in enumerate(members):
                choices[index % len(choices)] += ((pod, w) for n in held for w in numbered[n])
                self.exclusions[pod].add(Exclusion(f"{name} shared", NODE_NAME, party))
        return choices

    def _count(
        self, volumes: frozenset[FreeVolume], choices: list[_Payers], held: set[Offer]
    ) -> None:
        counts = {**Offer(volumes).counts} | dict.fromkeys(self._provisioning, PLENTY)
        bills = (tuple(pod for pod, want in each if want.offer in held) for each in choices)
        for pods in dict.fromkeys(bills):
            suffix = f"#{len(self.counts) + 1}" if self.counts else ""
            resource = f"{FREE_VOLUMES}{self._class_name}{suffix}"
            self.counts[resource] = counts
            for pod in pods:
                self.requests[pod][resource] += 1

    def _deal(self, name: str, rivals: list[Want], groups: int, key: str) -> None:
        """In a domain each group serves one claim, and each claim of a pod needs a group."""
        by_pod: defaultdict[str, list[int]] = defaultdict(list)
        for index, want in enumerate(rivals):
            for pod in want.pods:
                by_pod[pod].append(index)
        parties: dict[tuple[int, ...], int] = {}
        for pod, indexes in by_pod.items():
            for group, served in _seats(indexes, groups).items():
                is_shared = all(len(rivals[index].pods) > 1 for index in served)
                party = parties.setdefault(served, len(parties)) if is_shared else None
                self.exclusions[pod].add(Exclusion(f"{name} {group}", key, party))

    def _domain(self, reaches: set[Reach]) -> str:
        """The narrowest topology key whose domains no volume's reach crosses."""
        if all(len(reach) <= 1 for reach in reaches):
            return NODE_NAME
        zones = ({self._reaches.nodes[name].labels.get(ZONE) for name in each} for each in reaches)
        return ZONE if all(len(each) <= 1 and None not in each for each in zones) else WHOLE_CLUSTER


def _seats(claims: list[int], groups: int) -> dict[int, tuple[int, ...]]:
    """The claims of one pod that each group serves. With too many, it takes all groups for all."""
    if len(claims) > groups:
        return dict.fromkeys(range(groups), tuple(claims))
    first = {claim % groups: claim for claim in reversed(claims)}
    spare = (group for group in range(groups) if group not in first)
    return {(c % groups if first[c % groups] == c else next(spare)): (c,) for c in claims}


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
