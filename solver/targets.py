"""The running tasks that could be victims, and where a task could most cheaply evict."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from apportion.core.accounts import NODE, Account
from apportion.core.claims import claimed
from apportion.core.jobs import Job
from apportion.core.nodes import NOWHERE
from apportion.core.state import Rights
from apportion.core.tenants import Tenant
from apportion.core.work import Work
from apportion.solver.board import Board, Ints, Mask


def possible_holders(job: Job) -> list[Tenant]:
    """Every vertex that might hold a waiting job, the deepest first and the root last."""
    root = job.tenant.path[0].parent or job.tenant
    return [*(vertex for vertex in reversed(job.tenant.path) if vertex.guarantee), root]


class Targets:
    """Evictable tasks, sorted by node. A mask over them says which are in play."""

    def __init__(self, board: Board) -> None:
        state = self._state = board.state
        self._board = board
        evictable = filter(state.is_evictable, state.staying)
        self.works = sorted(evictable, key=lambda work: (work.node, work.name))
        self.index = {work: index for index, work in enumerate(self.works)}
        self.nodes = np.array([work.node for work in self.works], dtype=np.int64)
        self.sizes = board.vectors(self.works)
        self.sizes[self.nodes == NOWHERE] = 0
        self.levels = np.array([work.priority for work in self.works], dtype=np.int64)
        whole = max(1, state.whole_share)
        self.lost = np.array([min(state.lost_work(w) / whole, 1e18) for w in self.works])
        self.toll = np.array([self._toll(work) for work in self.works], dtype=np.int64)
        shares = [state.share(work.request) for work in self.works]
        most = max(shares, default=1) or 1
        self._bulk = np.array([share / most for share in shares])
        self.present = np.ones(len(self.works), dtype=np.bool_)
        kinds = dict.fromkeys(state.exposures.values())
        self._kinds = {exposure: index for index, exposure in enumerate(kinds)}
        self._kind = np.array([self._kinds[state.exposures[w]] for w in self.works], dtype=np.int64)
        self._legal: dict[Rights, Mask] = {}
        self.by_budget: dict[str, list[int]] = defaultdict(list)
        for index, work in enumerate(self.works):
            for budget in work.budgets:
                self.by_budget[budget].append(index)
        self._by_limit: dict[Account, list[int]] | None = None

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
        self, work: Work, among: Mask, allowed: Mask, *, by_work: bool, roomy: bool = False
    ) -> Iterator[int]:
        """The allowed nodes that these victims could clear for the task, the likely best first."""
        request = self._board.vector(work)
        lack = np.where(request > 0, np.maximum(request - self._board.free, 0), 0)
        among = among & (self.nodes != NOWHERE) & allowed[self.nodes]
        free = allowed & ~lack.any(axis=1)
        yield from np.flatnonzero(free).tolist()
        left = allowed & ~free
        ties = 1 - self._bulk if roomy else self.lost / (self.lost + 1e4)
        prices = self.lost * self.toll if by_work else self.toll + ties / 4
        levels = np.unique(self.levels[among])
        for level in levels[-1:] if by_work else levels:
            rows = np.flatnonzero(among & (self.levels <= level))
            nodes = np.flatnonzero(left & (self._by_node(np.add, rows) >= lack).all(axis=1))
            if not len(nodes):
                continue
            left[nodes] = False
            largest = np.maximum(self._by_node(np.maximum, rows)[nodes], 1)
            several = np.maximum((lack[nodes] / largest).max(axis=1), 1.5)
            at, count = self.nodes[rows], len(lack)
            mean = np.bincount(at, self.lost[rows], count) / np.maximum(
                np.bincount(at, None, count), 1
            )
            alone = rows[(self.sizes[rows] >= lack[at]).all(axis=1)]
            single = np.full(count, np.inf)
            np.minimum.at(single, self.nodes[alone], prices[alone])
            guess = np.minimum(single[nodes], several * (mean[nodes] if by_work else 1))
            yield from nodes[np.argsort(guess, kind="stable")].tolist()
