"""Adds one job at a time to a draft, without victims. Every search builds on it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from operator import eq

from apportion.core.commit.checks import try_start
from apportion.core.commit.holds import holds_of
from apportion.core.state.draft import Draft, Start
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NOWHERE, NodeSet
from apportion.core.state.rooms import Rooms, Search
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.solver.placement.domains import Domains
from apportion.solver.placement.packing import Packer
from apportion.solver.placement.scopes import scopes, with_room_for_later, within_limits
from apportion.solver.problem.candidates import Candidates
from apportion.solver.problem.costs import Costs
from apportion.solver.problem.node_arrays import NodeArrays
from apportion.solver.problem.reserved import Reserved


class Greedy:
    """A draft, with node arrays that are kept in step with it."""

    def __init__(self, state: State) -> None:
        self.state, self.draft, self.arrays = state, Draft(state), NodeArrays(state)
        self.arrivals: dict[int, dict[Job, None]] = defaultdict(dict)  # By node.
        self.scarce: tuple[NodeSet, ...] = ()  # Nodes to use last; the innermost, very last.
        self.reserved = Reserved(self.draft, self.arrays, self.arrivals)
        for start in holds_of(state).nominations:
            self.push(start)
        self.pinned = len(self.draft.entries)

    # Many cycles start nothing, and need none of these three.
    @cached_property
    def packer(self) -> Packer:
        return Packer(self.arrays)

    @cached_property
    def costs(self) -> Costs:
        return Costs(self.state)

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates(self.arrays)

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

    def load(self, starts: Sequence[Start]) -> None:
        """Make these the draft's starts."""
        same = sum(takewhile(bool, map(eq, self.draft.starts, starts)))
        self.rewind(same)
        for start in starts[same:]:
            self.push(start)

    def move(self, job: Job, node: int) -> None:
        """Shift a job of one task, which evicts nothing, within its pools."""
        self._mirror(self.draft.entries[job].start, -1)
        self._mirror(self.draft.move(job, node), 1)

    def _mirror(self, start: Start, times: int) -> None:
        for victim in start.victims:
            self.arrays.evict(victim, times)
            self.candidates.present[self.candidates.index[victim]] = times < 0
        for work, node in start.tasks:
            self.arrays.add(work, node, times)
            if times > 0:
                self.arrivals[node][start.job] = None
            else:
                self.arrivals[node].pop(start.job, None)

    def attempt(self, start: Start) -> bool:
        if not try_start(self.draft, start):
            return False
        self._mirror(start, 1)
        if self.reserved.is_broken():
            self.rewind(len(self.draft.entries) - 1)
            return False
        return True

    def fit(self, job: Job) -> bool:
        """Start the job without victims, if a place can be found."""
        if promise := self.state.promises.get(job) or self.state.reservations.get(job):
            promised = self.state.promised_nodes(job, promise)
            if (
                job not in self.state.due
                and len(job.tasks) > 1
                and self.attempt(Start(job, promised))
            ):
                return True
        ample = with_room_for_later(self.draft, job)
        for scope in (whole & part for part in ample for whole in scopes(self.draft, job)):
            nodes = self._place(job, scope)
            if nodes and self.attempt(Start(job, nodes)):
                return True
        return False

    def may_gain(self, job: Job, victims: Sequence[Work]) -> bool:
        """Whether a job that failed could do better now that another has evicted these."""
        state, (work, *mates) = self.state, job.tasks
        if mates or work in state.ties:
            return True
        limits = state.accounts.limit_postings(work, tuple(state.policy.pools)).keys()
        return any(
            (state.guarantees.keys and victim.tenant.path[0] is job.tenant.path[0])
            or (limits and not limits.isdisjoint(state.accounts.postings(victim, victim.node)))
            or (victim.node != NOWHERE and self.candidates.could_clear(job, victim.node))
            for victim in victims
        )

    def best_node(self, job: Job, work: Work, scope: NodeSet) -> int | None:
        nodes = self.draft.open_to(work) & scope & self.reserved.open_to(job, work)
        tiers = self.state.nodes.in_order(job.tenant.pools)
        for part in filter(None, (each & t for each in self.scarce_last(nodes) for t in tiers)):
            node = self.packer.best(work, self.arrays.mask(part), self.draft.neighbours)
            if node is not None:
                return node
        return None

    def scarce_last(self, nodes: NodeSet) -> Iterator[NodeSet]:
        for layer in self.scarce:
            if nodes & ~layer:
                yield nodes & ~layer
            nodes &= layer
        yield nodes

    def largest_first(self, job: Job) -> Sequence[Work]:
        if len(job.tasks) == 1 or any(
            self.draft.neighbours.ties(w).order_matters for w in job.tasks
        ):
            return job.tasks
        return sorted(job.tasks, key=lambda work: -work.share)

    def _place(self, job: Job, scope: NodeSet) -> tuple[int, ...] | None:
        if len(job.tasks) == 1:
            node = self.best_node(job, job.tasks[0], scope)
            return None if node is None else (node,)
        domains, tried = Domains(self.draft, self.arrays, job, scope), False
        for choice in domains.choices():
            domains.begin(choice)
            if nodes := self._spots(job, scope, domains):
                return nodes
            tried = True
        return self._search(job, scope) if tried else None

    def _spots(self, job: Job, scope: NodeSet, domains: Domains) -> tuple[int, ...] | None:
        chosen: dict[Work, int] = {}
        # Across pools, a limit on one of them can have room for only some of the members.
        is_limited = scope & ~sum(within_limits(self.draft, job.tasks))
        for work in domains.in_order(self.largest_first(job)):
            nodes = scope & sum(within_limits(self.draft, [work])) if is_limited else scope
            if (node := self.best_node(job, work, nodes & domains.of(work))) is None:
                break
            chosen[work] = node
            self.place_on_trial(work, node)
            domains.place(work, node)
        domains.end()
        return self.end_trial(job, chosen)

    def place_on_trial(self, work: Work, node: int) -> None:
        self.draft.place(work, node)
        self.arrays.add(work, node)

    def end_trial(self, job: Job, chosen: dict[Work, int]) -> tuple[int, ...] | None:
        """Take back the tasks placed on trial. Returns their nodes if they are the whole job."""
        for work, node in chosen.items():
            self.draft.unplace(work)
            self.arrays.add(work, node, -1)
        return tuple(chosen[work] for work in job.tasks) if len(chosen) == len(job.tasks) else None

    def _search(self, job: Job, scope: NodeSet) -> tuple[int, ...] | None:
        """For a gang, where the best node for one member can strand another."""
        search = Search(
            Rooms(self.state, self.draft.used),
            lambda w: self.state.eligible(w) & scope & self.reserved.open_to(job, w),
            neighbours=self.draft.neighbours,
        )
        return search.find(job)
