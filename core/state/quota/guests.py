"""Guests: DaemonSets and pods of a system class, in a namespace that no tenant owns.

They are the system's own only while, together, they strand no guaranteed device of their node.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from apportion.core.state.nodes import PARTS, Nodes
from apportion.core.state.work import Work
from apportion.spec.model.amounts import SLOTS


def _precedence(work: Work) -> tuple[bool, int, int, str]:
    return not work.task.immovable, -work.priority, work.created, work.name


def stranding(guests: Iterable[Work], nodes: Nodes) -> Iterator[tuple[Work, bool]]:
    """Each with whether it would strand one."""
    taken, seated = Counter[tuple[int, str, str]](), Counter[int]()
    for work in sorted(guests, key=_precedence):
        node, room = work.node, nodes.all[work.node].allocatable
        asks = {(node, d, r): n for d, r, n in nodes.worth(work.request, node) if r != SLOTS}
        # Nodes run many small daemons, and a device needs only one pod slot.
        devices = sum(room.get(device, 0) for device in nodes.devices)
        is_full = bool(devices) and SLOTS in room and seated[node] + devices >= room[SLOTS]
        strands = is_full or any(taken[key] + parts >= PARTS for key, parts in asks.items())
        if not strands and not work.task.terminating:
            taken.update(asks)
            seated[node] += 1
        yield work, strands
