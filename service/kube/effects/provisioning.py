"""Claims that wait for their first consumer: the pod's room is held while its volume is made."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from apportion.adapters.kubernetes.decoding.objects import SELECTED_NODE
from apportion.core.cycle import Outcome
from apportion.core.ledger.delays import AWAITS_VOLUME
from apportion.service.kube.feed import Feed
from apportion.service.kube.writes import Ref
from apportion.spec.model.observations import VolumeFailed

_GIVE_UP_AFTER = 600  # As kube-scheduler does.
_PAUSE = 300
_ASK_AGAIN_AFTER = 10
_MOST_ASKED = 2  # The first request may only have met a newer version of the claim.


@dataclass(slots=True)
class _Selection:
    """The node for which a pod's volumes are being made."""

    node: str
    since: int
    asked: dict[str, dict[str, int]] = field(default_factory=dict)  # When, by claim and version.


class Provisioning:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._selections: dict[Ref, _Selection] = {}
        self.failures: dict[Ref, VolumeFailed] = {}  # For the leader's next look.

    def patches(self, outcome: Outcome) -> Iterator[tuple[str, dict[str, object]]]:
        """Paths, with the merge patches that should now be sent to them."""
        for claim, version, node in self.claims_to_tell(outcome):
            metadata = {"resourceVersion": version, "annotations": {SELECTED_NODE: node}}
            yield claim.path("persistentvolumeclaims"), {"metadata": metadata}

    def claims_to_tell(self, outcome: Outcome) -> Iterator[tuple[Ref, str, str]]:
        """Those, with their versions, that should now be given a node."""
        feed = self._feed
        self._selections = {
            pod: selection
            for pod, selection in self._selections.items()
            if (found := feed.current(pod)) and not found.bound
        }
        for event in outcome.placed.values():
            if event.after == (AWAITS_VOLUME,):
                yield from self._claims_of(feed.ref(event.task), event.node, event.at)

    def _claims_of(self, pod: Ref, node: str, now: int) -> Iterator[tuple[Ref, str, str]]:
        if not (selection := self._selections.get(pod)) or selection.node != node:
            selection = self._selections[pod] = _Selection(node, now)
        if now >= selection.since + _GIVE_UP_AFTER:
            self._give_up(pod, None, now)
            return
        for claim, body in self._feed.informer.live.unbound_claims(pod.name).items():
            if body.metadata.annotations.selected_node:
                continue
            version, asked = body.metadata.resource_version, selection.asked.setdefault(claim, {})
            if version not in asked and len(asked) >= _MOST_ASKED:
                # A provisioner removes the annotation to say that it cannot serve that node.
                self._give_up(pod, node, now)
                return
            if now >= asked.get(version, 0) + _ASK_AGAIN_AFTER:
                asked[version] = now
                yield Ref(claim, body.metadata.uid), version, node

    def _give_up(self, pod: Ref, node: str | None, now: int) -> None:
        del self._selections[pod]
        self.failures[pod] = VolumeFailed(at=now, task=pod.name, node=node, until=now + _PAUSE)
