"""Which kinds of node suit each waiting task, and how many of each to have at hand."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from apportion.core.state.nodes import members
from apportion.core.state.rooms import Rooms
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.solver.autoscale.node_kinds import NodeKind, grown
from apportion.spec.model.amounts import is_device
from apportion.spec.model.cluster import Cluster

_MOST_IN_STOCK = 3000


def is_tied(state: State, work: Work) -> bool:
    """Whether other tasks can close a node to it."""
    ties = state.neighbours.ties(work)
    return bool(ties.avoids) or ties.order_matters


class Stock:
    def __init__(
        self, state: State, kinds: Sequence[NodeKind], works: Sequence[Work], most: int
    ) -> None:
        self._state = state
        self._samples = {kind.new_name(0): kind for kind in kinds}
        self._sample_state = State(
            grown(Cluster(classes=state.cluster.classes), self._samples), state.policy, state.now
        )
        self._rooms = Rooms(self._sample_state, self._sample_state.used)
        self._sizes = {kind: state.share(kind.example.allocatable) for kind in kinds}
        alike: dict[Hashable, list[Work]] = defaultdict(list)
        for work in works:
            alike[frozenset(work.request.items()), work.constraints].append(work)

        self.choices: dict[str, list[NodeKind]] = {}  # By task, the best first.
        wanted: Counter[NodeKind] = Counter()
        for group in alike.values():
            ranked = self._ranked(group[0], len(group))
            for work in group:
                # Only a pool or a neighbour can turn a task away from its first choice.
                choosy = state.policy.pools or work.task.gang or is_tied(state, work)
                self.choices[work.name] = ranked if choosy else ranked[:1]
                wanted.update(self.choices[work.name])
        each = min(most, max(1, _MOST_IN_STOCK // max(1, len(wanted))))
        self.names = {
            kind: [kind.new_name(number) for number in range(min(count, each))]
            for kind, count in wanted.items()
        }
        self.short = {kind for kind, count in wanted.items() if count > each}

    def _ranked(self, work: Work, count: int) -> list[NodeKind]:
        """Without devices that would idle; then the least hardware for `count` such tasks."""
        nodes, costs = self._sample_state.nodes, {}
        fitting = nodes.eligible(work.constraints) & self._rooms.fitting(work.request)
        for index in members(fitting):
            node = nodes.all[index]
            kind = self._samples[node.name]
            holds = (self._rooms.free(index, r) // n for r, n in work.request.items())
            needed = -(-count // min(holds, default=count))
            idle = any(is_device(r) and r not in work.request for r in node.allocatable)
            costs[kind] = idle, needed * self._sizes[kind], needed
        return sorted(costs, key=costs.__getitem__)
