"""Adds one job at a time to a draft, with victims."""

from collections.abc import Sequence
from itertools import chain, islice
from math import inf

from apportion.core.state.draft import Start
from apportion.core.state.jobs import Job
from apportion.core.state.nodes import NodeSet, contains
from apportion.core.state.quota.standing import Located
from apportion.core.state.work import Work
from apportion.solver.placement.greedy import Greedy
from apportion.solver.placement.scopes import parts, role_scopes, scopes
from apportion.solver.preemption.victim_sets import VictimSelection, spare
from apportion.solver.problem.costs import Cost
from apportion.solver.problem.node_table import Mask
from apportion.solver.problem.rights import possible_guarantors
from apportion.spec.model.amounts import total
from apportion.spec.model.tenants import Tenant

_NODES_COMPARED = 4
_DOMAINS_COMPARED = 16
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
        for guarantor in guarantors or possible_guarantors(job):
            among = self._within_budgets(
                self.candidates.legal(self.state.evictions.rights(job, guarantor))
            )
            freed = self.candidates.freed(among) if len(job.tasks) > 1 else None
            held = self._where_held(job, guarantor, among) if among.any() else 0
            for scope in scopes(self.draft, job, evicting=True) if held else ():
                domains = parts(self.draft, self.arrays, job, scope & held, freed)
                options = filter(None, (self._place(job, among, part) for part in domains))
                compared = islice(options, _DOMAINS_COMPARED)
                ranked = sorted(compared, key=lambda start: self.costs.of(start.victims))
                if any(map(self._greedy.attempt, ranked)):
                    return True
        return False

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

    def _place(self, job: Job, among: Mask, scope: NodeSet) -> Start | None:
        """A role of a gang that is left without a place goes first in the next try."""
        order = self._greedy.largest_first(job)
        for _ in range(min(len(job.roles), _ORDERS_TRIED)):
            outcome = self._place_in_order(job, order, among, scope)
            if isinstance(outcome, Start):
                return outcome
            role = next(role for role in job.roles if outcome in role)
            if order[0] in role:
                break
            order = sorted(order, key=lambda work: work not in role)
        return None

    def _place_in_order(
        self, job: Job, order: Sequence[Work], among: Mask, scope: NodeSet
    ) -> Start | Work:
        """The start, or the task that found no place."""
        chosen: dict[Work, int] = {}
        victims: list[Work] = []
        among, own = among.copy(), {}
        if len(job.roles) > 1:
            own = role_scopes(self.draft, self.arrays, job, scope, self.candidates.freed(among))
        for work in order:
            if not (found := self._cheapest(job, work, among, scope & own.get(work, scope))):
                break
            chosen[work], evicted = found
            self._greedy.place_on_trial(work, chosen[work])
            for victim in evicted:
                self.draft.evict(victim, job)
                self.arrays.evict(victim)
                among[self.candidates.index[victim]] = False
            victims += evicted
        for victim in victims:
            self.arrays.evict(victim, -1)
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

    def _top_rank(self, victims: list[Work]) -> float:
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
