"""What each tenant was due: weighted max-min sharing of demand, as if jobs were a fluid."""

from collections.abc import Mapping, Sequence

import numpy as np

from apportion.sim.metrics.steps import Flags, Floats, Times, ratio, rounded
from apportion.sim.metrics.tree import Branch, reigns
from apportion.sim.metrics.usage import Capacity, Usage
from apportion.sim.record import Record

_MOST_PERIODS = 300
_TOLERANCE = 1e-9


def entitlements(
    record: Record, capacity: Capacity, usage: Mapping[str, Usage], instants: Times
) -> dict[str, float]:
    """Mean dominant shares. Exact for few instants; else demand is averaged over several."""
    stride = -(-len(instants) // _MOST_PERIODS)
    turns = [change.at for change in record.policies if change.at < record.end]
    edges = np.unique(np.concatenate([instants[::stride], capacity.up.times, [0, *turns]]))
    due = dict.fromkeys(usage, 0.0)
    if len(edges) < 2:
        return due
    demand = {
        name: each.held.means(edges) + each.asked.means(edges) for name, each in usage.items()
    }
    for since, until, root in reigns(record, usage):
        within = (since <= edges[:-1]) & (edges[:-1] < until)
        filling = _WaterFilling(
            root,
            {name: amounts[within] for name, amounts in demand.items()},
            capacity.up.at(edges[:-1][within]),
            capacity.resources,
        )
        for name, shares in filling.shares().items():
            due[name] += float((shares * np.diff(edges)[within]).sum()) / record.end
    return {name: rounded(share) for name, share in due.items()}


class _WaterFilling:
    """Progressive filling, of all periods at once. Arrays go by branch, period and resource.

    Amounts are fractions of what is up. A tenant grows in the proportions of its demand.
    """

    def __init__(
        self, root: Branch, demand: Mapping[str, Floats], up: Floats, resources: Sequence[str]
    ) -> None:
        self._branches, self._up, self._resources = list(root.walk()), up, resources
        row = {branch: index for index, branch in enumerate(self._branches)}
        self._families = [
            (row[branch], [row[child] for child in branch.children])
            for branch in self._branches
            if branch.children
        ]
        self._weights = np.array([[float(branch.vertex.weight)] for branch in self._branches])
        asked = np.array(
            [0 * up if each.tenant is None else demand[each.tenant] for each in self._branches]
        )
        fractions = ratio(asked, up)
        self._wanted = fractions.max(axis=2, initial=0)
        self._mix = ratio(fractions, self._wanted[..., None])
        self._given = np.zeros_like(self._wanted)

    def shares(self) -> dict[str, Floats]:
        """Guarantees come first, the deepest before their parents; then what is left."""
        vertices = [branch.vertex for branch in self._branches]
        limits = self._ceilings([vertex.limit for vertex in vertices])
        limits[0] = np.minimum(limits[0], 1)
        for depth in sorted({each.depth for each in vertices if each.guarantee}, reverse=True):
            promised = [
                {key: amount for key in self._resources if (amount := each.promised(key))}
                if each.depth == depth
                else {}
                for each in vertices
            ]
            guarantees = self._ceilings(promised)
            self._fill(np.minimum(limits, guarantees), self._asking(np.isfinite(guarantees)))
        self._fill(limits, self._wanted > 0)
        return {
            branch.tenant: given
            for branch, given in zip(self._branches, self._given, strict=True)
            if branch.tenant is not None
        }

    def _ceilings(self, amounts: Sequence[Mapping[str, int]]) -> Floats:
        rows = [[float(each.get(key, np.inf)) for key in self._resources] for each in amounts]
        return ratio(np.array(rows)[:, None, :], self._up, np.inf)

    def _fill(self, ceilings: Floats, eligible: Flags) -> None:
        """Each round ends when a tenant is served, meets a ceiling or catches up with a sibling."""
        while True:
            room = ceilings - self._summed(self._given[..., None] * self._mix)
            lacking = self._wanted - self._given
            growing = eligible & (lacking > _TOLERANCE) & ~self._asking(room <= _TOLERANCE)
            if not growing.any():
                return
            rates, step = self._rates(growing)
            flow = self._summed(rates[..., None] * self._mix)
            step = np.minimum(step, ratio(room, flow, np.inf).min(axis=(0, 2)))
            step = np.minimum(step, ratio(lacking, rates, np.inf).min(axis=0))
            self._given += rates * np.where(growing.any(axis=0), step, 0)

    def _rates(self, growing: Flags) -> tuple[Floats, Floats]:
        """How the next unit is divided, and for how many units that holds."""
        levels = self._summed(self._given) / self._weights
        levels[self._summed(growing.astype(np.float64)) == 0] = np.inf
        rates, step = np.zeros_like(levels), np.full(levels.shape[1], np.inf)
        rates[0] = 1
        for parent, children in self._families:
            level = levels[children]
            lowest = np.nan_to_num(level.min(axis=0), posinf=0)
            poorest = level <= lowest * (1 + _TOLERANCE)
            weights = self._weights[children] * poorest
            pace = ratio(rates[parent], weights.sum(axis=0))
            rates[children] = weights * pace
            gap = np.where(poorest, np.inf, level).min(axis=0) - lowest
            step = np.minimum(step, ratio(gap, pace, np.inf))
        return rates * growing, step

    def _summed(self, of_leaves: Floats) -> Floats:
        sums = of_leaves.copy()
        for parent, children in reversed(self._families):
            sums[parent] = sums[children].sum(axis=0)
        return sums

    def _asking(self, marked: Flags) -> Flags:
        """The leaves that ask for a resource which is marked on them or above them."""
        marked = marked.copy()
        for parent, children in self._families:
            marked[children] |= marked[parent]
        return np.asarray((marked & (self._mix > 0)).any(axis=2))
