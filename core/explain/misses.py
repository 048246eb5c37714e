"""Why a task fits no node: the nodes counted by cause, and the nearest miss."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from apportion.core.state.nodes import NodeSet, members
from apportion.core.state.rooms import Rooms, Search
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.spec.model.amounts import SLOTS, Amounts, is_device
from apportion.spec.output.phrases import Phrase, Say


@dataclass(frozen=True, slots=True)
class Misses:
    nodes: int
    fitting: int
    causes: list[tuple[Phrase, int]]  # Each node is counted once, under its first cause.
    nearest: str | None
    shortfall: Amounts
    wanted: int = 1  # Of a gang: how many tasks are like this one,
    places: int = 0  # and for how many of them there is room.
    nominee: str | None = None  # A task for which the nearest node is held.

    def phrase(self) -> Phrase:
        said = Say.FITTING(fitting=self.fitting, nodes=self.nodes)
        if causes := tuple(Say.SO_MANY(count=count, cause=cause) for cause, count in self.causes):
            said = Say.TALLY(fitting=said, causes=causes)
        if self.nearest:
            said = Say.NEAREST(tally=said, node=self.nearest, lack=tuple(self.shortfall.items()))
        return Say.NOMINATED(nearest=said, task=self.nominee) if self.nominee else said


def scarcest_first(request: Amounts) -> list[str]:
    return sorted(request, key=lambda r: (not is_device(r), r == SLOTS, r))


def count_misses(
    state: State,
    alike: Sequence[Work],
    rooms: Rooms,
    objections: Iterable[tuple[Phrase, NodeSet]],
    empty: Rooms,
) -> Misses:
    work = alike[0]
    causes: Counter[Phrase] = Counter()
    left = state.nodes.everything
    for cause, nodes in objections:
        causes[cause] += (left & nodes).bit_count()
        left &= ~nodes
    usable = left
    for resource in scarcest_first(work.request):
        enough = rooms.having(resource, work.request[resource])
        causes[Say.SHORT_OF(resource=resource)] += (left & ~enough).bit_count()
        left &= enough
    counted = [(cause, count) for cause, count in causes.most_common() if count]
    if left or not usable:
        places = Search(rooms, lambda _: left).places(work) if alike[1:] else left.bit_count()
        return Misses(len(state.nodes.all), left.bit_count(), counted, None, {}, len(alike), places)
    node = _nearest(work, rooms, usable & empty.fitting(work.request) or usable)
    gaps = {r: work.request[r] - rooms.free(node, r) for r in scarcest_first(work.request)}
    shortfall = {resource: gap for resource, gap in gaps.items() if gap > 0}
    return Misses(
        len(state.nodes.all), 0, counted, state.nodes.all[node].name, shortfall, len(alike)
    )


def _nearest(work: Work, rooms: Rooms, nodes: NodeSet) -> int:
    """Narrow the nodes down resource by resource: to those with enough, or else with most."""
    for resource in scarcest_first(work.request):
        enough = nodes & rooms.having(resource, work.request[resource])
        nodes = enough or rooms.roomiest(resource, nodes)
    return next(members(nodes))
