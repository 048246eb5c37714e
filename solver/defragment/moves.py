"""A search for the fewest running tasks to move so that one job fits.

Each task without a node takes one, and turns out a least set of the tasks there, which then need
nodes too. Every solution holds one that is found this way, chains and swaps included, as long as
only room, ports and anti-affinity stand in the way. Whatever else does is noted as a `doubt`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from apportion.core.state.draft import Draft
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.solver.defragment.movable import Movable
from apportion.solver.problem.node_arrays import NodeArrays, fits

MOST_MOVES = 16
MOST_PODS = 200  # In one job.
_STEPS = 20_000  # For a first answer, and as many again for a better one.
_STEPS_TO_SCAN = 5  # Looking over all nodes, against trying one set of tasks.

Places = Mapping[Work, int]


@dataclass(frozen=True, slots=True)
class Moves:
    places: Places  # The job's tasks, then those that move.
    fewest: bool


class MoveSearch:
    """In `state` the movable tasks wait, so that their own constraints are known."""

    def __init__(
        self, state: State, homes: Places, movable: Movable, accepts: Callable[[Places], bool]
    ) -> None:
        self._state, self._movable, self._accepts = state, movable, accepts
        self._draft, self._arrays = Draft(state), NodeArrays(state)
        for work, node in homes.items():
            self._put(work, node)
        self._homes = {work: node for work, node in homes.items() if movable.allows([work])}
        self._steps, self._doubt = 0, False
        self._offer(list(self._homes))

    def find(self, tasks: Sequence[Work]) -> Moves | None:
        if len(tasks) > MOST_PODS:
            return None
        # First only with tasks that have somewhere to go as things stand, which is quick.
        self._offer(self._with_a_way_out())
        self._steps = _STEPS
        best = self._descend(tasks, {}, (), MOST_MOVES, chains=0)
        self._offer(list(self._homes))
        self._steps = _STEPS
        # Booked tasks count here as if they started now, so promises blur what fits.
        self._doubt = self._state.has_claims or not self._arrays.exact
        most = len(best) - len(tasks) if best else min(MOST_MOVES, len(self._homes)) + 1
        for size in range(most):
            proved = size <= 1 or not self._doubt
            if found := self._descend(tasks, {}, (), size, chains=size):
                return Moves(found, proved and not (size and self._state.has_claims))
            if self._steps <= 0:
                return Moves(best, fewest=False) if best else None
        proved = not most or not self._doubt or (most == 1 and not self._state.has_claims)
        return Moves(best, proved) if best else None

    def keep(self, places: Places) -> None:
        """Carry out an answer. No task moves twice."""
        moved = [work for work in places if work in self._homes]
        self._movable.spend(moved)
        for work in moved:
            self._lift(work)
            del self._homes[work]
        for work, node in places.items():
            self._put(work, node)

    def _offer(self, works: Sequence[Work]) -> None:
        """Let the search turn out these tasks and no others."""
        self._offered: dict[int, list[Work]] = defaultdict(list)
        for work in sorted(works, key=self._state.lost_work):
            self._offered[self._homes[work]].append(work)
        nodes = np.array([self._homes[work] for work in works], dtype=np.int64)
        vectors = self._arrays.vectors(works)
        self._largest, self._total = (np.zeros_like(self._arrays.free) for _ in range(2))
        np.maximum.at(self._largest, nodes, vectors)
        np.add.at(self._total, nodes, vectors)

    def _with_a_way_out(self) -> list[Work]:
        arrays, state = self._arrays, self._state
        shapes = {work: state.shape(work) for work in self._homes}
        rooms = {
            shape: np.flatnonzero(
                arrays.mask(state.eligible(work)) & fits(arrays.vector(work), arrays.free)
            )[:2].tolist()
            for shape, work in {shape: work for work, shape in shapes.items()}.items()
        }
        return [w for w, home in self._homes.items() if any(n != home for n in rooms[shapes[w]])]

    def _descend(
        self,
        homeless: Sequence[Work],
        places: dict[Work, int],
        moved: tuple[Work, ...],
        most: int,
        *,
        chains: int,
    ) -> Places | None:
        """Leaves the draft as it was. A moved task may itself turn out up to `chains` others."""
        if not homeless:
            if self._accepts(places):
                return places
            self._steps -= 20 + len(self._state.works) // 2
            self._doubt = True
            return None
        work, spare = homeless[0], most - len(moved)
        for node, out in self._options(work, min(spare, chains) if work in moved else spare):
            if out and not self._movable.allows(moved + out):
                continue
            for other in out:
                self._lift(other)
            found = None
            if self._may_take(work, node):
                self._put(work, node)
                rest = (*homeless[1:], *out)
                found = self._descend(rest, places | {work: node}, moved + out, most, chains=chains)
                self._lift(work)
            for other in out:
                self._put(other, self._homes[other])
            if found:
                return found
        return None

    def _options(self, work: Work, most: int) -> Iterator[tuple[int, tuple[Work, ...]]]:
        """Nodes, each with a least set of tasks to turn out; the smallest sets first."""
        arrays, request = self._arrays, self._arrays.vector(work)
        allowed = arrays.mask(self._state.eligible(work))
        for count in range(most + 1):
            self._steps -= _STEPS_TO_SCAN
            if self._steps <= 0:
                return
            hope = arrays.free + np.minimum(self._total, count * self._largest)
            for node in np.flatnonzero(allowed & fits(request, hope)).tolist():
                if node != self._homes.get(work):
                    yield from ((node, out) for out in self._least_sets(work, node, count))
                if self._steps <= 0:
                    return

    def _least_sets(self, work: Work, node: int, count: int) -> Iterator[tuple[Work, ...]]:
        arrays, request = self._arrays, self._arrays.vector(work)
        self._steps -= 1
        rivals = tuple(self._draft.neighbours.clashes(work, node))
        if len(rivals) > count or not all(map(self._is_at_home, rivals)):
            return
        here = [other for other in self._offered[node] if self._is_at_home(other)]
        room = arrays.free[node] + arrays.vectors(w for w in rivals if w in here).sum(axis=0)
        for chosen in combinations([w for w in here if w not in rivals], count - len(rivals)):
            self._steps -= 1
            if self._steps <= 0:
                return
            freed = arrays.vectors(chosen)
            after = room + freed.sum(axis=0)
            if fits(request, after) and not fits(request, after - freed).any():
                yield rivals + chosen

    def _is_at_home(self, work: Work) -> bool:
        return work in self._homes and self._draft.placed.get(work) == self._homes[work]

    def _may_take(self, work: Work, node: int) -> bool:
        accounts, draft = self._state.accounts, self._draft
        over = any(accounts.exceeded(draft.used, accounts.postings(work, node)))
        if over or not draft.open_to(work) >> node & 1:
            self._doubt = True  # Some further move might have lifted the objection.
            return False
        return True

    def _put(self, work: Work, node: int) -> None:
        self._draft.place(work, node)
        self._arrays.add(work, node)

    def _lift(self, work: Work) -> None:
        self._arrays.add(work, self._draft.placed[work], -1)
        self._draft.unplace(work)
