"""Adds one job at a time to a draft, with victims."""

from bisect import insort
from collections import deque
from collections.abc import Sequence
from itertools import chain, islice
from math import inf
from operator import itemgetter

from apportion.core.state.affinity.groups import Group
from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet, contains
from apportion.core.state.quota.standing import Located
from apportion.core.state.work import Work
from apportion.solver.placement.domains import Domains, Floor
from apportion.solver.placement.greedy import Greedy
from apportion.solver.placement.scopes import scopes, with_room_for_later
from apportion.solver.preemption.floors import Floors
from apportion.solver.preemption.victim_sets import VictimSelection, spare
from apportion.solver.problem.costs import Cost
from apportion.solver.problem.node_table import Mask
from apportion.solver.problem.rights import possible_guarantors
from apportion.spec.model.amounts import total
from apportion.spec.model.tenants import Tenant

_NODES_COMPARED = 4
_DOMAINS_COMPARED = 16  # Or more of a small gang's, while their floors leave hope.
_TASKS_COMPARED = 512
_EQUALS_COMPARED = 4  # Of domains that can at best tie, but for the work lost.
_ORDERS_TRIED = 4


class Preemptor:
    def __init__(self, greedy: Greedy, *, roomy: bool = False) -> None:
        """With `roomy`, of equally many victims the largest go: what they leave saves others."""
        self._roomy = roomy and not greedy.costs.by_work
        self._greedy, self.state, self.draft = greedy, greedy.state, greedy.draft
        self.arrays, self.candidates, self.costs = greedy.arrays, greedy.candidates, greedy.costs

    def evict_for(self, job: Job, guarantors: Sequence[Tenant] | None = None) -> bool:
        """Start the job with victims, with the rights of one of these guarantors, or of any."""
        self._price_for(job)
        ample = with_room_for_later(self.draft, job)
        for guarantor in guarantors or possible_guarantors(job):
            among = self._within_budgets(
                self.candidates.legal(self.state.evictions.rights(job, guarantor))
            )
            held = self._where_held(job, guarantor, among) if among.any() else 0
            for scope in scopes(self.draft, job, evicting=True) if held else ():
                if any(self._evict_in(job, among, scope & held & part) for part in ample):
                    return True
        return False

    def _evict_in(self, job: Job, among: Mask, scope: NodeSet) -> bool:
        """Tries the domains in the order of their floors, until none left could cost less."""
        arrays, candidates = self.arrays, self.candidates

        def price(group: Group, parts: Sequence[NodeSet]) -> list[Floor]:
            return self._floors(among).of(group, parts)

        evicting = (candidates.freed(among), price) if len(job.tasks) > 1 else None
        domains = Domains(self.draft, arrays, job, scope, evicting)
        choices = deque((choice, domains.floor(choice)) for choice in list(domains.choices()))
        most = max(_DOMAINS_COMPARED, _TASKS_COMPARED // len(job.tasks))
        while choices and most > 0:
            found: list[tuple[Cost, Start]] = []
            while choices and len(found) < most and self._may_improve(choices[0][1], found):
                if start := self._place_in(job, among, domains, *choices.popleft()):
                    insort(found, (self.costs.of(start.victims), start), key=itemgetter(0))
            if any(self._greedy.attempt(start) for _, start in found):
                return True
            most -= len(found)
        return False

    def _floors(self, among: Mask) -> Floors:
        arrays, candidates = self.arrays, self.candidates
        left = among & candidates.present
        return Floors(arrays, candidates, arrays.free, left, candidates.ranks(self.costs))

    def _place_in(
        self, job: Job, among: Mask, domains: Domains, choice: NodeSet, floor: Floor | None
    ) -> Start | None:
        """Task by task, each would take the least that makes one place, and not what makes many."""
        main, best = domains.main, None
        if floor and main and len(main.demands) == 1 and not main.children:
            likely = self._floors(among).likely(main.demands[0], choice, floor[0])
            best = self._place(job, likely, domains, choice)
            if best and len(best.victims) <= floor[1] and not self.costs.by_work:
                return best
        found = filter(None, (best, self._place(job, among, domains, choice)))
        return min(found, key=lambda start: self.costs.of(start.victims), default=None)

    def _may_improve(self, floor: Floor | None, found: Sequence[tuple[Cost, Start]]) -> bool:
        if floor is None or not found:
            return True
        costs, victims = self.costs, found[0][1].victims
        top = self._top_rank(victims)
        if floor[0] != top or costs.by_work:
            return floor[0] <= top and bool(victims)
        dearest = [self.state.job_of[victim] for victim in victims if costs.rank(victim) == top]
        if floor[1] != (count := sum(map(costs.weight, dearest))):
            return floor[1] < count
        return len(dearest) < len(victims) or len(found) < _EQUALS_COMPARED

    def _where_held(self, job: Job, guarantor: Tenant, among: Mask) -> NodeSet:
        """Where a guarantee could hold a single task, were all these victims to leave it.

        What a task weighs depends on the node, and elsewhere it lacks that guarantee's rights.
        """
        state, guarantees = self.state, self.draft.guarantees
        if not guarantor.depth or len(job.tasks) > 1:
            return state.nodes.everything
        held = (among & self.candidates.held_under(guarantor)).nonzero()[0].tolist()
        going = dict.fromkeys(state.job_of[self.candidates.works[index]] for index in held)
        if going:
            guarantees = guarantees.copy()
        for each in going:
            guarantees.take(
                state.guarantors[each], guarantees.loads[each], permanent=False, times=-1
            )
        groups = state.nodes.by_pools.values()
        return sum(g for g in groups if guarantees.guarantor_in(job, g).depth >= guarantor.depth)

    def settle_on(self, job: Job, nodes: tuple[int, ...], pool: Mask | None) -> bool:
        """Start the job on these nodes, with victims from the pool where it needs any."""
        if self._greedy.attempt(Start(job, nodes)):
            return True
        if pool is None:
            return False
        self._price_for(job)
        for guarantor in possible_guarantors(job):
            among = self.candidates.legal(self.state.evictions.rights(job, guarantor)) & pool
            victims = self._victims(job, Start(job, nodes).tasks, among)
            if victims and self._greedy.attempt(Start(job, nodes, tuple(victims))):
                return True
        return False

    def _price_for(self, job: Job) -> None:
        """Which later jobs will start is not known yet, so they make no victim an own one."""
        self.costs = self._greedy.costs.starting(chain(self.draft.entries, [job]))

    def _within_budgets(self, among: Mask) -> Mask:
        among = among & self.candidates.present
        for budget, covered in self.candidates.by_budget.items():
            if self.draft.spent[budget] >= self.state.budgets[budget]:
                among[covered] = False
        return among

    def _place(self, job: Job, among: Mask, domains: Domains, choice: NodeSet) -> Start | None:
        """A role of a gang that is left without a place goes first in the next try."""
        order = domains.in_order(self._greedy.largest_first(job))
        for _ in range(min(len(job.roles), _ORDERS_TRIED)):
            domains.begin(choice)
            outcome = self._place_in_order(job, order, among, domains)
            domains.end()
            if isinstance(outcome, Start):
                return outcome
            role = next(role for role in job.roles if outcome in role)
            if order[0] in role:
                break
            order = sorted(order, key=lambda work: work not in role)
        return None

    def _place_in_order(
        self, job: Job, order: Sequence[Work], among: Mask, domains: Domains
    ) -> Start | Work:
        """The start, or the task that found no place."""
        chosen: dict[Work, int] = {}
        victims: list[Work] = []
        among, candidates = among.copy(), self.candidates
        for work in order:
            if not (found := self._cheapest(job, work, among, domains.of(work))):
                break
            chosen[work], evicted = found
            self._greedy.place_on_trial(work, chosen[work])
            domains.place(work, chosen[work])
            for victim in evicted:
                self.draft.evict(victim, job)
                self.arrays.evict(victim)
                index = candidates.index[victim]
                among[index] = candidates.present[index] = False
            victims += evicted
        for victim in victims:
            self.arrays.evict(victim, -1)
            candidates.present[candidates.index[victim]] = True
        if len(chosen) == len(job.tasks) > 1:
            posted = self.state.accounts.posted_by(chosen.items())
            spare(self.draft, victims, posted, chosen, self.costs)
        for victim in victims:
            self.draft.restore(victim)
        nodes = self._greedy.end_trial(job, chosen)
        return Start(job, nodes, tuple(victims)) if nodes else order[len(chosen)]

    def _cheapest(
        self, job: Job, work: Work, among: Mask, scope: NodeSet
    ) -> tuple[int, list[Work]] | None:
        neighbours = self.draft.neighbours
        nodes = self.state.eligible(work) & scope & self._greedy.reserved.unheld(job, work)
        if neighbours.ties(work).order_matters:
            nodes &= neighbours.meeting_affinity(work) & neighbours.within_skew(work)
        if (free := self._greedy.best_node(job, work, nodes)) is not None:
            # Only a limit can be in the way here, and no other node would get round that.
            victims = self._victims(job, [(work, free)], among)
            return None if victims is None else (free, victims)
        best: tuple[int, list[Work]] | None = None
        for part in map(self.arrays.mask, self._greedy.scarce_last(nodes)):
            if best:  # A scarce node is still better than victims of a higher rank.
                among = among & (self.candidates.ranks(self.costs) < self._top_rank(best[1]))
                if not among.any():
                    break
            ranked = self.candidates.promising(work, among, part, self.costs, roomy=self._roomy)
            tried = ((node, self._victims(job, [(work, node)], among)) for node in ranked)
            cleared = ((node, victims) for node, victims in tried if victims is not None)
            options = islice(cleared, _NODES_COMPARED)
            best = min(options, key=lambda option: self._price(option[1]), default=best)
        return best

    def _top_rank(self, victims: Sequence[Work]) -> float:
        return max(map(self.costs.rank, victims), default=-inf)

    def _price(self, victims: list[Work]) -> Cost:
        *counts, lost = self.costs.of(victims)
        freed = sum(self.state.share(victim.request) for victim in victims) if self._roomy else 0
        return (*counts, -freed, lost)

    def _victims(self, job: Job, tasks: Located, among: Mask) -> list[Work] | None:
        """Victims that would let the tasks run on these nodes. The draft is left as it was."""
        if not all(contains(self.state.eligible(work), node) for work, node in tasks):
            return None
        posted = total([self.draft.place(work, node) for work, node in tasks])
        selection = VictimSelection(self.draft, self.candidates, self.costs, job, among)
        victims = list(selection.victims) if selection.clear(tasks, posted) else None
        selection.undo()
        for work, _ in tasks:
            self.draft.unplace(work)
        return victims
