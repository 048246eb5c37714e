"""A pod's topology groups, with what the members that its owner makes later will ask there."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from msgspec.structs import replace

from apportion.adapters.fields import FieldError
from apportion.adapters.kubernetes.decoding.inventory import Inventory
from apportion.adapters.kubernetes.decoding.objects import Metadata, PodStatus
from apportion.adapters.kubernetes.decoding.workloads import PodOwner
from apportion.adapters.kubernetes.translation.gangs.forming import Seat
from apportion.adapters.kubernetes.translation.gangs.lookup import Lookup
from apportion.adapters.kubernetes.translation.gangs.reading import ITSELF, Reading
from apportion.adapters.kubernetes.translation.gangs.topology import by_annotations
from apportion.adapters.kubernetes.translation.owners.workload import NewPod, Owner, Position
from apportion.adapters.kubernetes.translation.pods import LivePod
from apportion.adapters.kubernetes.translation.resources import Demands
from apportion.spec.model.amounts import Amounts, add_to
from apportion.spec.model.constraints import Together

_MOST_COUNTED = 20_000  # Of one owner's pods.
_WHOLE = "*"  # Stands for the name of the job in those of its groups.


@dataclass
class _Part:
    """The pods of one role in one group."""

    request: Amounts
    count: int = 0
    last_rank: int = 0


@dataclass
class _Outline:
    """All that an owner makes, or one copy of it."""

    body: PodOwner
    top: PodOwner
    is_serial: bool = False
    # By role, the first stage of the gang that it ends up in, and the place of its own stage.
    turns: dict[str, tuple[str, int]] = field(default_factory=dict)
    parts: defaultdict[str, dict[str, _Part]] = field(default_factory=lambda: defaultdict(dict))

    def later(self, group: str, position: Position, seat: Seat) -> tuple[tuple[str, int], ...]:
        """Roles that exist already, as part of its own gang, are placed with it."""
        first, turn = self.turns.get(position.role, ("", 0))
        seated, asked = dict(seat.terms.minimums), dict[str, int]()
        for role, part in self.parts.get(group, {}).items():
            its_first, its_turn = self.turns.get(role, ("", 0))
            if self.is_serial:
                add_to(asked, part.request, max(0, part.last_rank - (position.rank or 0)))
            elif its_first == first and its_turn > turn and role not in seated:
                add_to(asked, part.request, part.count)
        return tuple(sorted(each for each in asked.items() if each[1]))


class TopologyGroups:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory, self._demands = inventory, Demands()
        self._outlines: dict[str, _Outline] = {}

    def of(self, pod: LivePod, reading: Reading, seat: Seat) -> tuple[Together, ...]:
        member, lineage = reading.membership, reading.lineage
        own = f"Pod/{pod.name.partition('/')[2]}"
        groups = [replace(each, group=each.group.replace(ITSELF, own)) for each in member.together]
        if pod.spec.node_name or lineage.owner is None or lineage.body is None:
            return tuple(groups)
        body, top = lineage.owner.as_of(lineage.body, pod.metadata), lineage.bodies[0]
        outline = self._outlines.get(lineage.group)
        if outline is None or outline.body is not body or outline.top is not top:
            outline = self._outlines[lineage.group] = self._outline(lineage.owner, body, top)
        if not outline.parts:
            return tuple(groups)
        job, position = member.group.partition("/")[2], lineage.owner.locate(body, pod.metadata)
        return tuple(
            replace(each, later=outline.later(each.group.replace(job, _WHOLE, 1), position, seat))
            for each in groups
        )

    def _outline(self, owner: Owner[Any], body: PodOwner, top: PodOwner) -> _Outline:
        workload = owner.describe(body)
        outline = _Outline(body, top, workload.is_serial)
        places: dict[str, int] = {}
        for each in workload.sets:
            if each.joins is None:
                outline.turns[each.role] = each.stage, 0
            else:
                outline.turns[each.role] = (
                    each.joins,
                    places.setdefault(each.stage, len(places) + 1),
                )
        if places or workload.is_serial:
            size = min(_MOST_COUNTED, sum(each.count for each in workload.sets))
            self._count(outline, owner, islice(_new_pods(owner, body), size))
        return outline

    def _count(self, outline: _Outline, owner: Owner[Any], pods: Iterator[NewPod]) -> None:
        lookup = Lookup(self._inventory)
        for new in pods:
            own = new.template.metadata
            metadata = Metadata(labels={**new.labels, **own.labels}, annotations=own.annotations)
            position = owner.locate(outline.body, metadata)
            with suppress(FieldError):  # Such a pod will never run, and will say why itself.
                request = self._demands.of(new.template.spec, PodStatus()).request
                groups = by_annotations(_WHOLE, metadata, outline.top.metadata, position, lookup)
                for group in {_WHOLE, *(each.group for each in groups)}:
                    part = outline.parts[group].setdefault(position.role, _Part(request))
                    part.count += 1
                    part.last_rank = position.rank or 0


def _new_pods(owner: Owner[Any], body: PodOwner) -> Iterator[NewPod]:
    return (each for each in owner.make(body) if isinstance(each, NewPod))
