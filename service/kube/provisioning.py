"""Claims that wait for their first consumer: the pod's room is held while its volume is made."""

from collections.abc import Iterator

from apportion.service.kube.view import Selection, View
from apportion.service.kube.writes import Ref

_GIVE_UP_AFTER = 600  # As kube-scheduler does.
_PAUSE = 300
_ASK_AGAIN_AFTER = 10
_MOST_ASKED = 2  # The first request may only have met a newer version of the claim.


def claims_to_tell(view: View, name: str, node: str) -> Iterator[tuple[Ref, str]]:
    """Those, with their versions, that should now be given the pod's node."""
    dealing, now = view.dealing(name), view.now
    if dealing.selection is None or dealing.selection.node != node:
        dealing.selection = Selection(node, now)
    selection = dealing.selection
    if now >= selection.since + _GIVE_UP_AFTER:
        dealing.selection, dealing.left_until = None, now + _PAUSE
        return
    for claim, body in view.mirror.live.unbound_claims(name).items():
        if body.metadata.annotations.selected_node:
            continue
        version, asked = body.metadata.resource_version, selection.asked.setdefault(claim, {})
        if version not in asked and len(asked) >= _MOST_ASKED:
            # A provisioner removes the annotation to say that it cannot serve that node.
            dealing.selection, dealing.shunned = None, (node, now + _PAUSE)
            return
        if now >= asked.get(version, 0) + _ASK_AGAIN_AFTER:
            asked[version] = now
            yield Ref(claim, body.metadata.uid), version
