"""The running tasks that could be victims, and where a task could most cheaply evict."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

import numpy as np

from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NOWHERE
from apportion.core.state.quorums import essential
from apportion.core.state.quota import accounts
from apportion.core.state.quota.accounts import Account
from apportion.core.state.quota.claims import claimed
from apportion.core.state.rights import Rights
from apportion.core.state.work import Work
from apportion.solver.problem.costs import TIER, Costs, tiers_of
from apportion.solver.problem.node_arrays import NodeArrays, fits
from apportion.solver.problem.node_table import (
    EVICTABLE,
    NODE,
    PRIORITY,
    REQUEST,
    Floats,
    Ints,
    Mask,
)
from apportion.solver.problem.rights import RightsTable, possible_guarantors, rights_table
from apportion.spec.model.tenants import Tenant


class Candidates:
    """Evictable tasks, sorted by node. A mask over them says which are in play.

    Most cycles ask only whether any is within reach, so the other columns wait until needed.
    """

    def __init__(self, arrays: NodeArrays) -> None:
        state = self._state = arrays.state
        self._arrays = arrays
        evictable, staying = arrays.running[:, EVICTABLE] > 0, state.staying
        young = (~evictable).nonzero()[0].tolist()
        evictable[young] = [state.is_evictable(staying[index]) for index in young]
        order = evictable.nonzero()[0]
        self._order = order[arrays.running[order, NODE].argsort(kind="stable")]
        rows = arrays.running.take(self._order, 0)
        self.nodes, self.priorities, self.requests = (
            rows[:, NODE],
            rows[:, PRIORITY],
            rows[:, REQUEST],
        )
        self.sizes: Ints = self.requests * (self.nodes != NOWHERE)[:, None]  # Held on a node.
        self._columns = self.sizes.T.copy()
        self.present = np.ones(len(order), dtype=np.bool_)
        self._reach: dict[Hashable, Mask] = {}
        self._by_limit: dict[Account, list[int]] | None = None

    @cached_property
    def works(self) -> list[Work]:
        return list(map(self._state.staying.__getitem__, self._order.tolist()))

    @cached_property
    def _kinds(self) -> tuple[RightsTable, Ints]:
        """The table of rights, and each task's column in it."""
        exposures = list(map(self._state.evictions.exposures.__getitem__, self.works))
        distinct = dict.fromkeys(exposures)
        table = rights_table(self._state, distinct)
        columns = {kind: table.column(kind) for kind in distinct}
        return table, np.fromiter(map(columns.__getitem__, exposures), np.int64, len(exposures))

    @cached_property
    def index(self) -> dict[Work, int]:
        return dict(zip(self.works, range(len(self.works)), strict=True))

    @cached_property
    def _firsts(self) -> list[int]:
        firsts: list[int] = self.nodes.searchsorted(np.arange(len(self._arrays.free) + 1)).tolist()
        return firsts

    @cached_property
    def tiers(self) -> Ints:
        tiers = np.zeros(len(self.works), dtype=np.int64)
        for work, tier in tiers_of(self._state).items():
            if work in self.index:
                tiers[self.index[work]] = tier
        return tiers

    @cached_property
    def levels(self) -> Ints:
        priorities = np.array([work.priority for work in self.works], dtype=np.int64)
        return priorities + TIER * self.tiers

    @cached_property
    def _distinct_levels(self) -> list[int]:
        return sorted(set(self.levels.tolist()))

    @cached_property
    def lost(self) -> Floats:
        state, whole = self._state, max(1, self._state.whole_share)
        return np.array([min(state.lost_work(work) / whole, 1e18) for work in self.works])

    @cached_property
    def group_sizes(self) -> Ints:
        """How many tasks go if each does."""
        sizes = np.ones(len(self.nodes), dtype=np.int64)
        for gang in self._state.gangs.values():
            essentials = essential(self._state, gang, gang.running) if gang.running else ()
            sizes[[self.index[w] for w in essentials if w in self.index]] = len(gang.running)
        return sizes

    @cached_property
    def by_budget(self) -> dict[str, list[int]]:
        by_budget: dict[str, list[int]] = defaultdict(list)
        for index, work in enumerate(self.works if self._state.budgets else ()):
            for budget in work.budgets:
                by_budget[budget].append(index)
        return by_budget

    @cached_property
    def _bulk(self) -> Floats:
        shares = [work.share for work in self.works]
        most = max(shares, default=1) or 1
        return np.array([share / most for share in shares])

    def ranks(self, costs: Costs) -> Ints:
        return self.tiers if costs.by_work else self.levels

    def weights(self, costs: Costs) -> Ints:
        if costs.strangers_weight == 1:
            return np.ones(len(self.nodes), dtype=np.int64)
        table, columns = self._kinds
        return np.array(list(map(costs.weight, table.kinds)), dtype=np.int64)[columns]

    def legal(self, rights: Rights) -> Mask:
        table, columns = self._kinds
        return table.exposed_to(self._state, rights)[columns]

    def held_under(self, vertex: Tenant) -> Mask:
        """Those that take up some of its guarantee."""
        table, columns = self._kinds
        return np.array([vertex in kind.guarantor.path for kind in table.kinds], np.bool_)[columns]

    def within_reach(self, jobs: Iterable[Job]) -> Mask:
        """Those that some of the jobs could evict, at the best standing that it might have."""
        table, columns = self._kinds
        reach = np.zeros(len(table.kinds), dtype=np.bool_)
        for key, job in {self._state.evictions.kind(job): job for job in jobs}.items():
            if key not in self._reach:
                rights = [
                    self._state.evictions.rights(job, guarantor)
                    for guarantor in possible_guarantors(job)
                ]
                self._reach[key] = np.logical_or.reduce(
                    [table.exposed_to(self._state, r) for r in rights]
                )
            reach |= self._reach[key]
        return reach[columns]

    def could_clear(self, job: Job, node: int) -> bool:
        """Whether the job's first task would fit the node, were all within its reach gone."""
        rows = slice(self._firsts[node], self._firsts[node + 1])
        victims = self.within_reach([job])[rows] & self.present[rows]
        return bool(
            fits(
                self._arrays.vector(job.tasks[0]),
                self._arrays.free[node] + victims @ self.sizes[rows],
            )
        )

    def on(self, node: int) -> range:
        return range(self._firsts[node], self._firsts[node + 1])

    def on_nodes(self, nodes: Mask) -> Mask:
        """Those that run on these nodes, and the rest of their gangs."""
        among: Mask = nodes[self.nodes] & (self.nodes != NOWHERE)
        gangs = {self._state.job_of[self.works[i]].gang for i in np.flatnonzero(among).tolist()}
        among[[self.index[w] for g in gangs if g for w in g.running if w in self.index]] = True
        return among

    def holding(self, account: Account) -> Iterable[int]:
        account = claimed(account)
        if account[0] == accounts.NODE:
            return self.on(self._state.nodes.index[account[1]])
        if self._by_limit is None:
            self._by_limit = defaultdict(list)
            for index, work in enumerate(self.works):
                pools = self._state.nodes.pools(work.node)
                for limit in self._state.accounts.limit_postings(work, pools):
                    self._by_limit[limit].append(index)
        return self._by_limit.get(account, ())

    def freed(self, among: Mask) -> Ints:
        """What each node would gain if these went."""
        rows = among.nonzero()[0]
        return self._arrays.by_node(self.nodes[rows], self._columns.take(rows, 1).T)

    def promising(
        self, work: Work, among: Mask, allowed: Mask, costs: Costs, *, roomy: bool = False
    ) -> Iterator[int]:
        """The allowed nodes that these victims could clear for the task, the likely best first."""
        request = self._arrays.vector(work)
        free = allowed & fits(request, self._arrays.free)
        yield from np.flatnonzero(free).tolist()
        left = np.append(allowed & ~free, False)  # The last is NOWHERE.
        ranks = self.ranks(costs)
        pool = np.flatnonzero(among & left[self.nodes])
        for rank in (-1, 0, 1) if costs.by_work else self._distinct_levels:
            rows = pool[(ranks[pool] <= rank) & left[self.nodes[pool]]]
            if (ranks[rows] == rank).any():
                nodes = self._clearable(request, rows, costs, ranks[rows] == rank, roomy=roomy)
                left[nodes] = False
                yield from nodes.tolist()

    def _clearable(
        self, request: Ints, rows: Ints, costs: Costs, dearest: Mask, *, roomy: bool
    ) -> Ints:
        """The nodes that these victims could clear, by a guess at the price. Resources are rows."""
        nodes, firsts = _runs(self.nodes[rows])
        counts, asked = np.append(firsts[1:], len(rows)) - firsts, request > 0
        sizes = self._columns.take(rows, 1)[asked]
        lack = request[asked, None] - self._arrays.free.take(nodes, 0).T[asked]
        enough = (np.add.reduceat(sizes, firsts, 1) >= lack).all(axis=0)
        if not enough.any():
            return nodes[:0]
        lost, weights = self.lost[rows], self.weights(costs)[rows]
        largest = np.maximum(np.maximum.reduceat(sizes, firsts, 1), 1)
        several = (lack / largest).max(axis=0, initial=1.5)
        if costs.by_work:
            prices = lost * self.group_sizes[rows] * weights
            several *= np.add.reduceat(lost * dearest, firsts) / counts
        else:
            ties = 1 - self._bulk[rows] if roomy else lost / (lost + 1e4)
            prices = self.group_sizes[rows] * weights + ties / 4
        if costs.strangers_weight > 1:
            own = (np.add.reduceat(sizes * (weights == 1), firsts, 1) >= lack).all(axis=0)
            several *= np.where(own, 1, np.add.reduceat(weights, firsts) / counts)
        alone = (sizes >= lack.repeat(counts, axis=1)).all(axis=0)
        single = np.minimum.reduceat(np.where(alone, prices, np.inf), firsts)
        ranked: Ints = nodes[enough][np.argsort(np.minimum(single, several)[enough], kind="stable")]
        return ranked


def _runs(nodes: Ints) -> tuple[Ints, Ints]:
    """Each distinct one of these sorted nodes, and where it first stands."""
    begins = np.ones(len(nodes), dtype=np.bool_)
    np.not_equal(nodes[1:], nodes[:-1], out=begins[1:])
    firsts = begins.nonzero()[0]
    return nodes[firsts], firsts
