"""The pattern problem: give each node one opening and one bundle, so that every task has a place.

It relaxes the real problem, since it ignores limits, ties between tasks and who may evict whom.
Any prices for the tasks therefore give a true floor on the cost, and that is computed in integers.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet
from apportion.core.state.work import Work
from apportion.solver.lp.bundles import Pricer, enumerate_bundles
from apportion.solver.lp.openings import Openings
from apportion.solver.placement.greedy import Greedy
from apportion.solver.preemption.layout import Layout
from apportion.solver.problem.effort import Effort
from apportion.solver.problem.node_table import Ints, Mask
from apportion.solver.problem.shapes import equal_tasks

Column = tuple[int, int]
"""An opening and the bundle put in it."""

_MOST_SHAPES = 64


class Patterns:
    def __init__(
        self,
        greedy: Greedy,
        jobs: Sequence[Job],
        among: Mask,
        confined: Mapping[Work, NodeSet],
        effort: Effort,
    ) -> None:
        """Tasks in `confined` may use only those nodes. A floor then speaks of such plans."""
        state, arrays = greedy.state, greedy.arrays
        self.greedy = greedy
        groups = [
            [work for work in group if confined.get(work) == nodes]
            for group in equal_tasks(state, jobs, by_limits=False)
            for nodes in dict.fromkeys(map(confined.get, group))
        ]
        groups.sort(
            key=lambda g: (-arrays.vector(g[0])[arrays.devices].sum(), -state.share(g[0].request))
        )
        del groups[_MOST_SHAPES:]  # Leaving tasks out only relaxes the problem.
        requests = arrays.vectors(group[0] for group in groups)
        fit = np.array([arrays.mask(state.eligible(g[0]) & confined.get(g[0], -1)) for g in groups])
        largest = np.maximum(arrays.free + greedy.candidates.freed(among), 0)[fit.any(axis=0)].max(
            axis=0
        )
        most = np.array([1 if self._shuns_itself(g[0]) else len(g) for g in groups], dtype=np.int64)
        counts, included = enumerate_bundles(requests, most, largest)
        self.groups = [group for group, kept in zip(groups, included, strict=True) if kept]
        self.counts = counts[:, included]
        self.demand = np.array([len(group) for group in self.groups], dtype=np.int64)
        self.openings = Openings(
            greedy.candidates, arrays.free, among, requests[included], fit[included]
        )
        self.pricer = Pricer(self.counts @ requests[included], self.openings.rooms)
        kinds, kind_of = np.unique(fit[included].T, axis=0, return_inverse=True)
        # Nodes are of one kind if the same shapes are eligible on them.
        self.allowed: list[Mask] = [self.counts @ ~kind == 0 for kind in kinds]
        self.kinds: Ints = kind_of.ravel()[self.openings.nodes]
        effort.spend(len(self.openings.nodes) * 5e-7 + len(counts) * 1e-6)

    def _shuns_itself(self, work: Work) -> bool:
        state = self.greedy.state
        ties = state.neighbours.ties(work)
        own = (mark for mark in ties.avoids if mark in ties.leaves)
        return any(not state.eligible(work) & ~mark.topology.covered for mark in own)

    def layout(self, columns: Sequence[Column]) -> Layout:
        slots: list[list[int]] = [[] for _ in self.groups]
        victims = []
        for opening, bundle in columns:
            for shape, count in enumerate(self.counts[bundle].tolist()):
                slots[shape] += [int(self.openings.nodes[opening])] * count
            victims += [self.greedy.candidates.works[v] for v in self.openings.victims(opening)]
        return Layout(list(zip(self.groups, slots, strict=True)), victims)


class Offers:
    """Each opening's best bundle at given prices, where that is worth more than the opening costs.

    Until a row is `sure`, its bundle may not fit, and its gain is only an upper bound.
    """

    def __init__(
        self,
        patterns: Patterns,
        values: Ints,
        demand: Ints,
        costs: Ints,
        among: Mask,
        effort: Effort,
    ) -> None:
        self._pricer, self._effort, counts = patterns.pricer, effort, patterns.counts
        useful = np.flatnonzero((counts <= np.where(values > 0, demand, 0)).all(axis=1))
        self._worth = np.zeros(len(counts), dtype=np.int64)
        self._worth[useful] = counts[useful] @ values
        ranking = useful[np.argsort(self._worth[useful], kind="stable")]
        self._rankings = [ranking[allowed[ranking]] for allowed in patterns.allowed]
        openings = np.flatnonzero(among & (costs < self._worth.max()))
        bundles, kinds = np.zeros_like(openings), patterns.kinds[openings]
        for kind in np.flatnonzero(np.bincount(kinds)).tolist():
            alike = kinds == kind if len(self._rankings) > 1 else slice(None)
            bundles[alike] = self._pricer.guess(self._rankings[kind], openings[alike])
            effort.spend(1.5e-3)
        effort.spend(len(costs) * 2e-9 + len(openings) * 4e-8 + len(counts) * 1e-7)
        paying = np.flatnonzero(self._worth[bundles] > costs[openings])
        self.openings, self.bundles, self._kinds = openings[paying], bundles[paying], kinds[paying]
        self.nodes, self._costs = patterns.openings.nodes[self.openings], costs[self.openings]
        self.gains = self._worth[self.bundles] - self._costs
        self.sure = self._pricer.fit(self.bundles, self.openings)

    def refine(self, rows: Ints) -> None:
        rows = rows[~self.sure[rows]]
        for kind in np.unique(self._kinds[rows]).tolist():
            part, ranking = rows[self._kinds[rows] == kind], self._rankings[kind]
            self.bundles[part] = self._pricer.best(ranking, self.openings[part])
            self._effort.spend(len(part) * len(ranking) * 6e-10 + 2e-4)
        self.gains[rows] = self._worth[self.bundles[rows]] - self._costs[rows]
        self.sure[rows] = True

    def leaders(self, floors: Ints) -> Ints:
        """Each node's best row, if its gain is above the node's floor; the best first."""
        excess = self.gains - floors[self.nodes]
        best = np.zeros(len(floors), dtype=np.int64)
        np.maximum.at(best, self.nodes, excess)
        rows = np.flatnonzero((excess > 0) & (excess == best[self.nodes]))
        rows = rows[np.lexsort((~self.sure[rows], self.nodes[rows]))]
        rows = rows[np.diff(self.nodes[rows], prepend=-1) > 0]
        self._effort.spend(len(excess) * 2e-8 + 1e-4)
        leaders: Ints = rows[np.argsort(-excess[rows], kind="stable")]
        return leaders
