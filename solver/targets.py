"""The running tasks that could be victims, and where a task could most cheaply evict."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from operator import attrgetter

import numpy as np

from apportion.core.accounts import NODE, Account
from apportion.core.claims import claimed
from apportion.core.jobs import Job
from apportion.core.nodes import NOWHERE
from apportion.core.state import Rights
from apportion.core.tenants import Tenant
from apportion.core.work import Work
from apportion.solver.board import Board, Floats, Ints, Mask
from apportion.solver.costs import EXPIRED_DROP, Costs


def possible_holders(job: Job) -> list[Tenant]:
    """Every vertex that might hold a waiting job, the deepest first and the root last."""
    root = job.tenant.path[0].parent or job.tenant
    return [*(vertex for vertex in reversed(job.tenant.path) if vertex.guarantee), root]


class Targets:
    """Evictable tasks, sorted by node. A mask over them says which are in play.

    Most cycles ask only whether any is within reach, so the other columns wait until needed.
    """

    def __init__(self, board: Board) -> None:
        state = self._state = board.state
        self._board = board
        self.works = sorted(
            filter(state.is_evictable, state.staying), key=attrgetter("node", "name")
        )
        self.present = np.ones(len(self.works), dtype=np.bool_)
        exposures = state.exposures
        self._kinds = {kind: index for index, kind in enumerate(dict.fromkeys(exposures.values()))}
        self._kind = np.array([self._kinds[exposures[w]] for w in self.works], dtype=np.int64)
        self._legal: dict[Rights, Mask] = {}
        self._by_limit: dict[Account, list[int]] | None = None

    @cached_property
    def index(self) -> dict[Work, int]:
        return {work: index for index, work in enumerate(self.works)}

    @cached_property
    def nodes(self) -> Ints:
        return np.array([work.node for work in self.works], dtype=np.int64)

    @cached_property
    def sizes(self) -> Ints:
        sizes = self._board.vectors(self.works)
        sizes[self.nodes == NOWHERE] = 0
        return sizes

    @cached_property
    def expired(self) -> Mask:
        expired = np.zeros(len(self.works), dtype=np.bool_)
        works = (work for job in self._state.loans.expired for work in job.tasks)
        expired[[self.index[work] for work in works if work in self.index]] = True
        return expired

    @cached_property
    def levels(self) -> Ints:
        priorities = np.array([work.priority for work in self.works], dtype=np.int64)
        return priorities - EXPIRED_DROP * self.expired

    @cached_property
    def lost(self) -> Floats:
        state, whole = self._state, max(1, self._state.whole_share)
        return np.array([min(state.lost_work(work) / whole, 1e18) for work in self.works])

    @cached_property
    def toll(self) -> Ints:
        return np.array([self._toll(work) for work in self.works], dtype=np.int64)

    @cached_property
    def by_budget(self) -> dict[str, list[int]]:
        by_budget: dict[str, list[int]] = defaultdict(list)
        for index, work in enumerate(self.works):
            for budget in work.budgets:
                by_budget[budget].append(index)
        return by_budget

    @cached_property
    def _bulk(self) -> Floats:
        shares = [self._state.share(work.request) for work in self.works]
        most = max(shares, default=1) or 1
        return np.array([share / most for share in shares])

    def ranks(self, costs: Costs) -> Ints:
        return (~self.expired).astype(np.int64) if costs.by_work else self.levels

    def weights(self, costs: Costs) -> Ints:
        if costs.strangers_weight == 1:
            return np.ones(len(self.works), dtype=np.int64)
        return np.array(list(map(costs.weight, self._kinds)), dtype=np.int64)[self._kind]

    def _toll(self, work: Work) -> int:
        """How many tasks go if this one does."""
        gang = self._state.job_of[work].gang
        return len(gang.running) if gang and len(gang.running) <= gang.quorum else 1

    def legal(self, rights: Rights) -> Mask:
        if rights not in self._legal:
            exposed = self._state.exposed_to(rights)
            kinds = [kind in exposed for kind in self._kinds]
            self._legal[rights] = np.array(kinds, dtype=np.bool_)[self._kind]
        return self._legal[rights]

    def within_reach(self, jobs: Iterable[Job]) -> Mask:
        """Those that some of the jobs could evict, at the best standing that it might have."""
        reach = np.zeros(len(self.works), dtype=np.bool_)
        for job in {(job.tenant, job.priority, job.preempts): job for job in jobs}.values():
            for holder in possible_holders(job):
                reach |= self.legal(Rights.of(job, holder))
        return reach

    def on(self, node: int) -> range:
        return range(*np.searchsorted(self.nodes, (node, node + 1)).tolist())

    def on_nodes(self, nodes: Mask) -> Mask:
        """Those that run on these nodes, and the rest of their gangs."""
        among: Mask = nodes[self.nodes] & (self.nodes != NOWHERE)
        gangs = {self._state.job_of[self.works[i]].gang for i in np.flatnonzero(among).tolist()}
        among[[self.index[w] for g in gangs if g for w in g.running if w in self.index]] = True
        return among

    def holding(self, account: Account) -> Iterable[int]:
        account = claimed(account)
        if account[0] == NODE:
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
        return self._by_node(np.add, np.flatnonzero(among & (self.nodes != NOWHERE)))

    def _by_node(self, combine: np.ufunc, rows: Ints) -> Ints:
        result = np.zeros_like(self._board.free)
        if len(rows):
            nodes = self.nodes[rows]
            firsts = np.flatnonzero(np.diff(nodes, prepend=NOWHERE))
            result[nodes[firsts]] = combine.reduceat(self.sizes[rows], firsts)
        return result

    def promising(
        self, work: Work, among: Mask, allowed: Mask, costs: Costs, *, roomy: bool = False
    ) -> Iterator[int]:
        """The allowed nodes that these victims could clear for the task, the likely best first."""
        request = self._board.vector(work)
        lack = np.where(request > 0, np.maximum(request - self._board.free, 0), 0)
        among = among & (self.nodes != NOWHERE) & allowed[self.nodes]
        free = allowed & ~lack.any(axis=1)
        yield from np.flatnonzero(free).tolist()
        left = allowed & ~free
        ranks, weights = self.ranks(costs), self.weights(costs)
        if costs.by_work:
            prices = self.lost * self.toll * weights
        else:
            ties = 1 - self._bulk if roomy else self.lost / (self.lost + 1e4)
            prices = self.toll * weights + ties / 4
        for rank in np.unique(ranks[among]):
            rows = np.flatnonzero(among & (ranks <= rank))
            nodes = np.flatnonzero(left & (self._by_node(np.add, rows) >= lack).all(axis=1))
            if not len(nodes):
                continue
            left[nodes] = False
            largest = np.maximum(self._by_node(np.maximum, rows)[nodes], 1)
            several = np.maximum((lack[nodes] / largest).max(axis=1), 1.5)
            if costs.by_work:
                several *= self._mean(rows, self.lost[rows] * (ranks[rows] == rank))[nodes]
            if costs.strangers_weight > 1:
                own = self._by_node(np.add, rows[weights[rows] == 1])
                weight = np.where((own >= lack).all(axis=1), 1, self._mean(rows, weights[rows]))
                several *= weight[nodes]
            alone = rows[(self.sizes[rows] >= lack[self.nodes[rows]]).all(axis=1)]
            single = np.full(len(lack), np.inf)
            np.minimum.at(single, self.nodes[alone], prices[alone])
            yield from nodes[np.argsort(np.minimum(single[nodes], several), kind="stable")].tolist()

    def _mean(self, rows: Ints, values: Floats | Ints) -> Floats:
        """For each node, the mean of the values of those rows that are on it."""
        at, count = self.nodes[rows], len(self._board.free)
        return np.asarray(
            np.bincount(at, values, count) / np.maximum(np.bincount(at, None, count), 1)
        )
