"""A good set of victims for tasks whose nodes are already chosen."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence

from apportion.core.commit.checks import is_in_the_way, overdrawn, reprieves
from apportion.core.state.draft import Draft
from apportion.core.state.jobs import Gang, Job
from apportion.core.state.quorums import essential
from apportion.core.state.quota.accounts import NODE, Account, Postings
from apportion.core.state.quota.claims import claimed
from apportion.core.state.quota.standing import Located
from apportion.core.state.work import Work
from apportion.solver.problem.candidates import Candidates
from apportion.solver.problem.costs import Costs
from apportion.solver.problem.node_table import Mask
from apportion.spec.model.amounts import add_to
from apportion.spec.rules import preemption


class VictimSelection:
    """One attempt. It evicts in the draft as it goes; `undo` puts the victims back."""

    def __init__(
        self, draft: Draft, candidates: Candidates, costs: Costs, job: Job, among: Mask
    ) -> None:
        self._draft, self._state, self._candidates = draft, draft.state, candidates
        self._costs, self._job, self._among = costs, job, among
        self._postings: dict[Work, Postings] = {}
        self._gangs: dict[Gang, tuple[list[Work], set[Work]]] = {}
        self.victims: list[Work] = []

    def undo(self) -> None:
        while self.victims:
            self._draft.restore(self.victims.pop())

    def clear(self, tasks: Located, posted: Postings) -> bool:
        """Evict until the tasks, which the draft holds, fit."""
        for work, node in tasks:
            for rival in self._draft.neighbours.clashes(work, node):
                if rival not in self._draft.gone and not self._take(self._unit(rival)):
                    return False
        # Node by node, and then the limits: what frees one node is of no use on another.
        parts: dict[str | None, dict[Account, int]] = defaultdict(dict)
        for account in overdrawn(self._draft, posted):
            kind, owner, _ = claimed(account)
            parts[owner if kind == NODE else None][account] = posted[account]
        cleared = all(self._clear(parts[key]) for key in sorted(parts, key=lambda key: key is None))
        if cleared:
            spare(self._draft, self.victims, posted, dict(tasks), self._costs)
        return cleared

    def _clear(self, posted: Postings) -> bool:
        holding = {i for account in posted for i in self._candidates.holding(account)}
        pool = [self._candidates.works[i] for i in sorted(holding) if self._among[i]]
        ranked = [(self._costs.rank(work), work) for work in pool]
        ranks = sorted({rank for rank, _ in ranked})
        # At each rank, from the top, take only what all the work below cannot make up for.
        for top in reversed(ranks[1:]):
            lower = [w for rank, w in ranked if rank < top and self._unit(w)]
            self._cover(posted, [w for rank, w in ranked if rank == top], lower)
        return any(
            self._cover(posted, [w for rank, w in ranked if rank <= top], []) for top in ranks[:-1]
        ) or self._cover(posted, pool, [])

    def _cover(self, posted: Postings, pool: Sequence[Work], assumed_gone: Sequence[Work]) -> bool:
        while lack := self._lack(posted, assumed_gone):
            units = (unit for work in pool if (unit := self._unit(work)))
            scored = [(self._merit(unit, lack), unit) for unit in units]
            merit, unit = max(scored, key=lambda pair: pair[0], default=((0.0, 0), []))
            if not merit[0]:
                return False
            self._take(unit)
        return True

    def _lack(self, posted: Postings, assumed_gone: Sequence[Work]) -> dict[Account, int]:
        used, ceiling = self._draft.used, self._state.accounts.ceiling
        lack = {a: used[a] - ceiling(a) for a in overdrawn(self._draft, posted)}
        for work in assumed_gone:
            if work not in self._draft.gone:
                add_to(lack, {a: n for a, n in self._held(work).items() if a in lack}, -1)
        return {account: amount for account, amount in lack.items() if amount > 0}

    def _merit(self, unit: Sequence[Work], lack: dict[Account, int]) -> tuple[float, int]:
        covered = sum(
            min(amount, sum(self._held(work).get(account, 0) for work in unit)) / amount
            for account, amount in lack.items()
        )
        tasks = lost = 0
        for work in unit:
            weight = self._costs.weight(self._state.job_of[work])
            tasks, lost = tasks + weight, lost + weight * self._state.lost_work(work)
        if self._costs.by_work:
            return covered / (
                min(lost, 10**18 * self._state.whole_share) / self._state.whole_share + 1e-9
            ), -tasks
        return covered / tasks, -lost

    def _held(self, work: Work) -> Postings:
        if work not in self._postings:
            self._postings[work] = self._state.accounts.postings(work, work.node)
        return self._postings[work]

    def _unit(self, work: Work) -> list[Work]:
        """What has to go if this task does; empty if that is not allowed."""
        draft, index = self._draft, self._candidates.index
        if work in draft.gone or work not in index:
            return []
        unit = [work]
        if gang := self._state.job_of[work].gang:
            alive, essentials = self._alive(gang)
            if work in essentials:
                if gang is self._job.gang or any(m in draft.placed for m in gang.waiting):
                    return []
                unit = alive
        if not all(member in index and self._among[index[member]] for member in unit):
            return []
        spends = Counter(b for m in unit for b in m.budgets) if unit[1:] or work.budgets else {}
        budgets = self._state.budgets
        affordable = all(
            preemption.may_disrupt(draft.spent[b] + n, budgets[b]) for b, n in spends.items()
        )
        return unit if affordable else []

    def _alive(self, gang: Gang) -> tuple[list[Work], set[Work]]:
        """Its members that are left, and those of them that it cannot lose."""
        if gang not in self._gangs:
            alive = [member for member in gang.running if member not in self._draft.gone]
            self._gangs[gang] = alive, essential(self._state, gang, alive)
        return self._gangs[gang]

    def _take(self, unit: Sequence[Work]) -> bool:
        self._gangs.clear()
        for victim in unit:
            self._draft.evict(victim, self._job)
            self.victims.append(victim)
        return bool(unit)


def spare(
    draft: Draft, victims: list[Work], posted: Postings, placed: Container[Work], costs: Costs
) -> None:
    """Put back, dearest first, those of `victims` that the placed tasks do not need gone."""
    state, own = draft.state, set(victims)
    revived = True
    while revived:
        revived = False
        groups = list(reprieves(draft, victims))
        for group in sorted(groups, key=costs.of, reverse=True):
            if own.issuperset(group) and not is_in_the_way(draft, group, posted, placed):
                for victim in group:
                    draft.restore(victim)
                own.difference_update(group)
                # Once a quorum of a gang stays, its other members can stay one by one.
                revived = revived or state.job_of[group[0]].gang is not None
        victims[:] = [victim for victim in victims if victim in own]
