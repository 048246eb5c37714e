"""The running tasks that could be victims, and where a task could most cheaply evict."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from operator import attrgetter

import numpy as np
from msgspec.structs import replace

from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NOWHERE
from apportion.core.state.quota.accounts import NODE, Account
from apportion.core.state.quota.claims import claimed
from apportion.core.state.state import Exposure, Rights
from apportion.core.state.work import Work
from apportion.solver.problem.costs import EXPIRED_DROP, Costs
from apportion.solver.problem.node_arrays import Board, Floats, Ints, Mask, fits
from apportion.spec.model.tenants import Tenant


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
        # These three hold masks over the kinds, which are far fewer than the tasks.
        self._strangers: dict[Hashable, Mask] = {}
        self._legal: dict[Rights, Mask] = {}
        self._reach: dict[Hashable, Mask] = {}
        self._families: dict[Tenant, list[Exposure]] = defaultdict(list)
        for kind in self._kinds:
            self._families[kind.tenant.path[0]].append(kind)
        self._by_limit: dict[Account, list[int]] | None = None

    @cached_property
    def index(self) -> dict[Work, int]:
        return {work: index for index, work in enumerate(self.works)}

    @cached_property
    def nodes(self) -> Ints:
        return np.array([work.node for work in self.works], dtype=np.int64)

    @cached_property
    def _firsts(self) -> list[int]:
        firsts: list[int] = self.nodes.searchsorted(np.arange(len(self._board.free) + 1)).tolist()
        return firsts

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
    def _distinct_levels(self) -> list[int]:
        return sorted(set(self.levels.tolist()))

    @cached_property
    def _columns(self) -> Ints:
        return self.sizes.T.copy()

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
        return self._exposed_to(rights)[self._kind]

    def within_reach(self, jobs: Iterable[Job]) -> Mask:
        """Those that some of the jobs could evict, at the best standing that it might have."""
        reach = np.zeros(len(self._kinds), dtype=np.bool_)
        for job in {(job.tenant, job.priority, job.preempts): job for job in jobs}.values():
            reach |= self._reach_of(job)
        return reach[self._kind]

    def could_clear(self, job: Job, node: int) -> bool:
        """Whether the job's first task would fit the node, were all within its reach gone."""
        here = self.on(node)
        rows = slice(here.start, here.stop)
        prey = self._reach_of(job)[self._kind[rows]] & self.present[rows]
        room = self._board.free[node] + prey @ self.sizes[rows]
        return bool((np.maximum(room, 0) >= self._board.vector(job.tasks[0])).all())

    def _reach_of(self, job: Job) -> Mask:
        if (key := (job.tenant, job.priority, job.preempts)) not in self._reach:
            each = [self._exposed_to(Rights.of(job, holder)) for holder in possible_holders(job)]
            self._reach[key] = np.logical_or.reduce(each)
        return self._reach[key]

    def _exposed_to(self, rights: Rights) -> Mask:
        """Only the tenant's own family is judged afresh: a thousand tenants share the rest."""
        if rights not in self._legal:
            state, holder = self._state, rights.holder
            key = (holder.depth, *holder.guarantee), rights.priority, rights.preempts
            if key not in self._strangers:
                nobody = replace(rights, tenant=state.tenants.root)
                verdicts = [bool(state.right_over(nobody, kind)) for kind in self._kinds]
                self._strangers[key] = np.array(verdicts, dtype=np.bool_)
            legal = self._legal[rights] = self._strangers[key].copy()
            for kind in self._families.get(rights.tenant.path[0], ()):
                legal[self._kinds[kind]] = bool(state.right_over(rights, kind))
        return self._legal[rights]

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
        freed = np.zeros_like(self._board.free)
        rows = np.flatnonzero(among & (self.nodes != NOWHERE))
        nodes, firsts = _runs(self.nodes[rows])
        freed[nodes] = np.add.reduceat(self.sizes.take(rows, 0), firsts)
        return freed

    def promising(
        self, work: Work, among: Mask, allowed: Mask, costs: Costs, *, roomy: bool = False
    ) -> Iterator[int]:
        """The allowed nodes that these victims could clear for the task, the likely best first."""
        request = self._board.vector(work)
        free = allowed & fits(request, self._board.free)
        yield from np.flatnonzero(free).tolist()
        left = np.append(allowed & ~free, False)  # The last is NOWHERE.
        ranks = self.ranks(costs)
        candidates = np.flatnonzero(among & left[self.nodes])
        for rank in (0, 1) if costs.by_work else self._distinct_levels:
            rows = candidates[(ranks[candidates] <= rank) & left[self.nodes[candidates]]]
            if (ranks[rows] == rank).any():
                nodes = self._clearable(request, rows, costs, ranks[rows] == rank, roomy=roomy)
                left[nodes] = False
                yield from nodes.tolist()

    def _clearable(
        self, request: Ints, rows: Ints, costs: Costs, dearest: Mask, *, roomy: bool
    ) -> Ints:
        """The nodes that these victims could clear, by a guess at the price. Resources are rows."""
        nodes, firsts = _runs(self.nodes[rows])
        counts, asked = np.diff(firsts, append=len(rows)), request > 0
        sizes = self._columns.take(rows, 1)[asked]
        lack = request[asked, None] - self._board.free.take(nodes, 0).T[asked]
        enough = (np.add.reduceat(sizes, firsts, 1) >= lack).all(axis=0)
        if not enough.any():
            return nodes[:0]
        lost, weights = self.lost[rows], self.weights(costs)[rows]
        largest = np.maximum(np.maximum.reduceat(sizes, firsts, 1), 1)
        several = (lack / largest).max(axis=0, initial=1.5)
        if costs.by_work:
            prices = lost * self.toll[rows] * weights
            several *= np.add.reduceat(lost * dearest, firsts) / counts
        else:
            ties = 1 - self._bulk[rows] if roomy else lost / (lost + 1e4)
            prices = self.toll[rows] * weights + ties / 4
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
