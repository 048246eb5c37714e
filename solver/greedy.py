"""Adds one job at a time to a draft. It is the solver's hint and its fallback."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from apportion.core.accounts import NODE
from apportion.core.checks import try_start
from apportion.core.claims import claimed, is_claim
from apportion.core.draft import Draft, Start
from apportion.core.holds import Hold, holds_of
from apportion.core.jobs import Job, Work
from apportion.core.nodes import NodeSet, contains
from apportion.core.rooms import Rooms, Search
from apportion.core.standing import Located
from apportion.core.state import Rights, State
from apportion.solver.board import Board, Mask
from apportion.solver.clearing import Clearing, spare
from apportion.solver.costs import Cost, Costs
from apportion.solver.packing import Packer
from apportion.solver.targets import Targets, possible_holders
from apportion.spec import rules
from apportion.spec.amounts import total

_NODES_COMPARED = 4
_DOMAINS_COMPARED = 16


class Greedy:
    """A draft, with a board that is kept in step with it."""

    def __init__(self, state: State) -> None:
        self.state, self.draft, self.board = state, Draft(state), Board(state)
        self.packer, self.costs = Packer(self.board), Costs(state)
        self.arrivals: dict[int, dict[Job, None]] = defaultdict(dict)  # By node.
        self._holds = holds_of(state).guarantees
        promised = {name for promise in state.promises.values() for name in promise.nodes.values()}
        self._promised_nodes = sorted(state.nodes.index[name] for name in promised)
        for start in holds_of(state).nominations:
            self.push(start)
        self.pinned = len(self.draft.entries)

    @cached_property
    def targets(self) -> Targets:
        return Targets(self.board)

    @property
    def holds(self) -> list[Hold]:
        return [hold for hold in self._holds if hold.job not in self.draft.entries]

    def push(self, start: Start) -> None:
        self.draft.push(start)
        self._mirror(start, 1)

    def rewind(self, count: int) -> list[Start]:
        """Take back every start after the first `count`, and return those."""
        undone = []
        while len(self.draft.entries) > count:
            undone.append(self.draft.pop())
            self._mirror(undone[-1], -1)
        return undone[::-1]

    def replace(self, count: int, starts: Iterable[Start]) -> None:
        self.rewind(count)
        for start in starts:
            self.push(start)

    def move(self, job: Job, node: int) -> None:
        """Shift a job of one task, which evicts nothing, within its pools."""
        self._mirror(self.draft.entries[job].start, -1)
        self._mirror(self.draft.move(job, node), 1)

    def _mirror(self, start: Start, times: int) -> None:
        for victim in start.victims:
            self.board.evict(victim, times)
            self.targets.present[self.targets.index[victim]] = times < 0
        for work, node in start.tasks:
            self.board.add(work, node, times)
            if times > 0:
                self.arrivals[node][start.job] = None
            else:
                self.arrivals[node].pop(start.job, None)

    def attempt(self, start: Start) -> bool:
        if not try_start(self.draft, start):
            return False
        self._mirror(start, 1)
        for hold in self.holds:
            left = self._left(hold)
            if any(not rules.may_post(0, hold.spare[a] - left[a], hold.spare[a]) for a in left):
                self.rewind(len(self.draft.entries) - 1)
                return False
        return True

    def _left(self, hold: Hold) -> dict[tuple[str, str, str], int]:
        nodes = {self.state.nodes.index[account[1]] for account in hold.spare}
        return hold.left({job: self.draft.entries[job] for n in nodes for job in self.arrivals[n]})

    def fit(self, job: Job) -> bool:
        """Start the job without victims, if a place can be found."""
        if promise := self.state.promises.get(job):
            promised = tuple(self.state.nodes.index[promise.nodes[work.name]] for work in job.tasks)
            if len(job.tasks) > 1 and self.attempt(Start(job, promised)):
                return True
        for scope in self._scopes(job, within_limits=True):
            spots = (self._spots(job, part) for part in self._parts(job, scope, None))
            nodes = next(filter(None, spots), None) or self._search(job, scope)
            if nodes and self.attempt(Start(job, nodes)):
                return True
        return False

    def evict_for(self, job: Job) -> bool:
        """Start the job with victims, if a way can be found."""
        for holder in possible_holders(job):
            among = self._within_budgets(self.targets.legal(Rights.of(job, holder)))
            for scope in self._scopes(job, within_limits=False) if among.any() else ():
                raids = (self._raid(job, among, part) for part in self._parts(job, scope, among))
                compared = islice(filter(None, raids), _DOMAINS_COMPARED)
                if any(map(self.attempt, sorted(compared, key=lambda s: self.costs.of(s.victims)))):
                    return True
        return False

    def settle_on(self, job: Job, nodes: tuple[int, ...], pool: Mask | None) -> bool:
        """Start the job on these nodes, with victims from the pool where it needs any."""
        if self.attempt(Start(job, nodes)):
            return True
        if pool is None:
            return False
        for holder in possible_holders(job):
            among = self.targets.legal(Rights.of(job, holder)) & pool
            victims = self._victims(job, Start(job, nodes).tasks, among)
            if victims and self.attempt(Start(job, nodes, tuple(victims))):
                return True
        return False

    def _within_budgets(self, among: Mask) -> Mask:
        among = among & self.targets.present
        for budget, covered in self.targets.by_budget.items():
            if self.draft.spent[budget] >= self.state.cluster.budgets[budget]:
                among[covered] = False
        return among

    def _scopes(self, job: Job, *, within_limits: bool) -> Iterator[NodeSet]:
        """Sets of nodes to try: first the pools in which the job is guaranteed, last all."""
        state, guarantees = self.state, self.draft.guarantees
        groups = []
        for pools, nodes in state.nodes.by_pools.items():
            postings = total(state.accounts.limit_postings(work, pools) for work in job.tasks)
            if not within_limits or not any(state.accounts.exceeded(self.draft.used, postings)):
                groups.append(nodes)
        if len(state.nodes.by_pools) == 1:
            yield from groups
            return
        standings: dict[int, NodeSet] = defaultdict(int)
        for nodes in groups:
            tasks = [(work, nodes.bit_length() - 1) for work in job.tasks]
            standings[guarantees.holder(job.tenant, tasks, guarantees.load(tasks)).depth] |= nodes
        best_first = [standings[depth] for depth in sorted(standings, reverse=True)]
        mixed = [state.nodes.everything] if len(job.tasks) > 1 else []
        yield from dict.fromkeys([*best_first, *groups, *mixed])

    def _parts(self, job: Job, scope: NodeSet, among: Mask | None) -> list[NodeSet]:
        """For a gang that must share one domain, those that could hold it; else just the scope.

        Without victims the tightest comes first; with them, the one that is nearest to enough.
        """
        if (enclosures := self.draft.neighbours.enclosures(job.tasks)) is None:
            return [scope]
        board, asked = self.board, self.board.vectors(job.tasks).sum(axis=0)
        free = np.maximum(board.free, 0)
        most = free if among is None else free + self.targets.freed(among)
        parts = [part & scope for part in enclosures]
        parts = [part for part in parts if (most[board.mask(part)].sum(axis=0) >= asked).all()]

        def plenty(part: NodeSet) -> float:
            return float((free[board.mask(part)].sum(axis=0)[asked > 0] / asked[asked > 0]).min())

        return sorted(parts, key=plenty, reverse=among is not None)

    def _unheld(self, job: Job, work: Work) -> NodeSet:
        """Every node but those where the task would take room that is kept from its job."""
        nodes = self.state.nodes.everything
        if holds := self.holds:
            holder = self.draft.guarantees.best_holder(job)[0]
            for hold in holds:
                for (_, name, resource), left in self._left(hold).items():
                    if hold.binds(job.tenant, holder) and work.request.get(resource, 0) > max(
                        left, 0
                    ):
                        nodes &= ~(1 << self.state.nodes.index[name])
        return nodes

    def _unclaimed(self, work: Work) -> NodeSet:
        """Every node but those on which the task would outstay a promise that needs its room."""
        accounts, nodes = self.state.accounts, self.state.nodes.everything
        for node in self._promised_nodes:
            postings = accounts.postings(work, node)
            if any(
                is_claim(a) and claimed(a)[0] == NODE
                for a in accounts.exceeded(self.draft.used, postings)
            ):
                nodes &= ~(1 << node)
        return nodes

    def best_node(self, job: Job, work: Work, scope: NodeSet) -> int | None:
        nodes = self.draft.open_to(work) & scope & self._unheld(job, work) & self._unclaimed(work)
        return self.packer.best(work, self.board.mask(nodes), self.draft.neighbours)

    def _largest_first(self, job: Job) -> Sequence[Work]:
        if len(job.tasks) == 1 or any(
            self.draft.neighbours.ties(w).order_matters for w in job.tasks
        ):
            return job.tasks
        return sorted(job.tasks, key=lambda work: -self.state.share(work.request))

    def _spots(self, job: Job, scope: NodeSet) -> tuple[int, ...] | None:
        if len(job.tasks) == 1:
            node = self.best_node(job, job.tasks[0], scope)
            return None if node is None else (node,)
        chosen: dict[Work, int] = {}
        for work in self._largest_first(job):
            if (node := self.best_node(job, work, scope)) is None:
                break
            chosen[work] = node
            self._pencil(work, node)
        return self._erase(job, chosen)

    def _pencil(self, work: Work, node: int) -> None:
        self.draft.place(work, node)
        self.board.add(work, node)

    def _erase(self, job: Job, chosen: dict[Work, int]) -> tuple[int, ...] | None:
        """Take back the tasks pencilled in. Returns their nodes if they are the whole job."""
        for work, node in chosen.items():
            self.draft.unplace(work)
            self.board.add(work, node, -1)
        return tuple(chosen[work] for work in job.tasks) if len(chosen) == len(job.tasks) else None

    def _search(self, job: Job, scope: NodeSet) -> tuple[int, ...] | None:
        """For a gang, where the best node for one member can strand another."""
        if len(job.tasks) == 1:
            return None
        search = Search(
            Rooms(self.state, self.draft.used),
            lambda w: self.state.eligible(w) & scope & self._unheld(job, w) & self._unclaimed(w),
            neighbours=self.draft.neighbours,
        )
        return search.find(job)

    def _raid(self, job: Job, among: Mask, scope: NodeSet) -> Start | None:
        chosen: dict[Work, int] = {}
        victims: list[Work] = []
        for work in self._largest_first(job):
            if not (found := self._cheapest(job, work, among, scope)):
                break
            chosen[work], evicted = found
            self._pencil(work, chosen[work])
            for victim in evicted:
                self.draft.evict(victim, job)
                self.board.evict(victim)
                among = among & (np.arange(len(among)) != self.targets.index[victim])
            victims += evicted
        for victim in victims:
            self.board.evict(victim, -1)
        if len(chosen) == len(job.tasks) > 1:
            posted = total(self.state.accounts.postings(*task) for task in chosen.items())
            spare(self.draft, victims, posted, chosen, self.costs)
        for victim in victims:
            self.draft.restore(victim)
        nodes = self._erase(job, chosen)
        return Start(job, nodes, tuple(victims)) if nodes else None

    def _cheapest(
        self, job: Job, work: Work, among: Mask, scope: NodeSet
    ) -> tuple[int, list[Work]] | None:
        neighbours = self.draft.neighbours
        nodes = self.state.eligible(work) & scope & self._unheld(job, work)
        if neighbours.ties(work).order_matters:
            nodes &= neighbours.meeting_affinity(work) & neighbours.within_skew(work)
        if (free := self.best_node(job, work, nodes)) is not None:
            # Only a limit can be in the way here, and no other node would get round that.
            victims = self._victims(job, [(work, free)], among)
            return None if victims is None else (free, victims)
        ranked = self.targets.promising(
            work, among, self.board.mask(nodes), by_work=self.costs.by_work
        )
        tried = ((node, self._victims(job, [(work, node)], among)) for node in ranked)
        cleared = ((node, victims) for node, victims in tried if victims is not None)
        return min(islice(cleared, _NODES_COMPARED), key=self._price, default=None)

    def _price(self, option: tuple[int, list[Work]]) -> Cost:
        return self.costs.of(option[1])

    def _victims(self, job: Job, tasks: Located, among: Mask) -> list[Work] | None:
        """Victims that would let the tasks run on these nodes. The draft is left as it was."""
        if not all(contains(self.state.eligible(work), node) for work, node in tasks):
            return None
        posted = total([self.draft.place(work, node) for work, node in tasks])
        clearing = Clearing(self.draft, self.targets, self.costs, job, among)
        victims = list(clearing.victims) if clearing.clear(tasks, posted) else None
        clearing.undo()
        for work, _ in tasks:
            self.draft.unplace(work)
        return victims
