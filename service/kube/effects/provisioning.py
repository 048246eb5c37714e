"""Claims that wait for their first consumer: the pod's room is held until each has a volume."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from apportion.adapters.kubernetes.decoding.objects import SELECTED_NODE
from apportion.adapters.kubernetes.translation.volumes import Choice
from apportion.adapters.kubernetes.translation.volumes.matching import assign
from apportion.core.cycle import Outcome
from apportion.core.ledger.delays import AWAITS_VOLUME
from apportion.core.state.backlog import unit_of
from apportion.service.kube.feed import Feed
from apportion.service.kube.writes import Ref
from apportion.spec.model.observations import VolumeFailed

_GIVE_UP_AFTER = 600  # As kube-scheduler does.
_PAUSE = 300
_ASK_AGAIN_AFTER = 10
_FORGET_AFTER = 60  # Longer than a write is tried for.
_MOST_ASKED = 2  # The first request may only have met a newer version of the claim.

Patch = tuple[str, dict[str, object]]  # A path, and a merge patch for one version of its object.


@dataclass(slots=True)
class _Selection:
    """The node for which a pod's volumes are being found or made."""

    node: str
    since: int
    asked: dict[str, dict[str, int]] = field(default_factory=dict)  # When, by claim and version.


class _Given(NamedTuple):
    """A volume that a claim was given, until the watch shows a later version of it."""

    volume: str
    version: str
    asked: int


class _Need(NamedTuple):
    pod: Ref
    claim: Ref
    choice: Choice


class Provisioning:
    """Nothing is stored: each write stands alone, and a new leader reads what became of it."""

    def __init__(self, feed: Feed) -> None:
        self._feed, self._volumes = feed, feed.informer.live.volumes
        self._selections: dict[Ref, _Selection] = {}
        self._given: dict[Ref, _Given] = {}  # By claim.
        self.failures: dict[Ref, VolumeFailed] = {}  # For the leader's next look.

    def patches(self, outcome: Outcome) -> Iterator[Patch]:
        now = outcome.before.now
        self._forget(now)
        units = self._needs(outcome)
        found = self._match([need for needs in units for need in needs])
        for needs in units:
            # A volume is never given back, so a gang takes none unless it can have all.
            if all(
                each.claim in self._given or each.claim.name in found or each.choice.can_provision
                for each in needs
            ):
                for need in needs:
                    yield from self._ask(need, found.get(need.claim.name), now)

    def _forget(self, now: int) -> None:
        self._selections = {
            pod: selection
            for pod, selection in self._selections.items()
            if (found := self._feed.current(pod)) and not found.bound
        }
        self._given = {
            claim: given
            for claim, given in self._given.items()
            if self._volumes.version_of(given.volume) == given.version
            and now < given.asked + _FORGET_AFTER
        }

    def _needs(self, outcome: Outcome) -> list[list[_Need]]:
        """Of each job whose room is held. A claim that pods share goes with the first."""
        units: defaultdict[str, list[_Need]] = defaultdict(list)
        seen: set[Ref] = set()
        for work, event in outcome.placed.items():
            if event.after != (AWAITS_VOLUME,):
                continue
            pod = self._feed.ref(event.task)
            if not (selection := self._selections.get(pod)) or selection.node != event.node:
                selection = self._selections[pod] = _Selection(event.node, event.at)
            if event.at >= selection.since + _GIVE_UP_AFTER:
                self._give_up(pod, None, event.at)
                continue
            for choice in self._volumes.choices(pod.name, event.node):
                if (claim := Ref(choice.claim.name, choice.claim.body.metadata.uid)) not in seen:
                    seen.add(claim)
                    units[unit_of(work.task)].append(_Need(pod, claim, choice))
        return list(units.values())

    def _match(self, needs: list[_Need]) -> dict[str, str]:
        """Claims that can have no new volume choose first, and then the smallest."""
        taken = {given.volume for given in self._given.values()}
        choices = {
            claim.name: [volume for volume in choice.volumes if volume not in taken]
            for pod, claim, choice in sorted(
                needs, key=lambda need: (need.choice.can_provision, need.choice.size, need.claim)
            )
            if claim not in self._given
            and _version(choice) not in self._selections[pod].asked.get(claim.name, ())
        }
        return assign(choices)

    def _ask(self, need: _Need, volume: str | None, now: int) -> Iterator[Patch]:
        if given := self._given.get(need.claim):
            is_due = now >= given.asked + _ASK_AGAIN_AFTER
            volume = given.volume if is_due and given.volume in need.choice.volumes else None
        if volume:
            version = self._volumes.version_of(volume) or ""
            self._given[need.claim] = _Given(volume, version, now)
            yield _claim_ref(volume, version, need.claim)
        elif not given and need.pod in self._selections:
            yield from self._select_node(need, now)

    def _select_node(self, need: _Need, now: int) -> Iterator[Patch]:
        selection, version = self._selections[need.pod], _version(need.choice)
        asked = selection.asked.setdefault(need.claim.name, {})
        if version not in asked and len(asked) >= _MOST_ASKED:
            # A provisioner removes the annotation to say that it cannot serve that node.
            self._give_up(need.pod, selection.node, now)
        elif now >= asked.get(version, 0) + _ASK_AGAIN_AFTER:
            asked[version] = now
            metadata = {"resourceVersion": version, "annotations": {SELECTED_NODE: selection.node}}
            yield need.claim.path("persistentvolumeclaims"), {"metadata": metadata}

    def _give_up(self, pod: Ref, node: str | None, now: int) -> None:
        del self._selections[pod]
        self.failures[pod] = VolumeFailed(at=now, task=pod.name, node=node, until=now + _PAUSE)


def _version(choice: Choice) -> str:
    return choice.claim.body.metadata.resource_version


def _claim_ref(volume: str, version: str, claim: Ref) -> Patch:
    """The annotation lets Kubernetes' controller undo it, should the claim be bound elsewhere."""
    namespace, _, name = claim.name.partition("/")
    to = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": name}
    annotations = {"pv.kubernetes.io/bound-by-controller": "yes"}
    return f"/api/v1/persistentvolumes/{volume}", {
        "metadata": {"resourceVersion": version, "annotations": annotations},
        "spec": {"claimRef": to | {"uid": claim.uid}},
    }
