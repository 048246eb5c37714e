"""The rules that depend on the order of jobs, added to a model that has a group for each task.

With them the model admits exactly the plans that the kernel accepts.
"""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from ortools.sat.python import cp_model
from ortools.sat.python.cp_model import IntVar, LinearExpr

from apportion.core.accounts import Account
from apportion.core.checks import quorums
from apportion.core.draft import Start
from apportion.core.jobs import Job, Work
from apportion.core.state import Rights
from apportion.solver.model import Model, weighted
from apportion.solver.sequence_neighbours import add_neighbour_rules
from apportion.solver.sequence_standing import Standings


class Sequenced:
    def __init__(self, model: Model, jobs: Sequence[Job], quiet: Container[Job]) -> None:
        self._model, self._cp, self._state, self._jobs = model, model.cp, model.state, jobs
        self._nodes = {g[0]: counts for g, counts in zip(model.groups, model.counts, strict=True)}
        self.evicts: dict[Job, dict[Work, IntVar]] = {job: {} for job in jobs}
        targets = model.greedy.targets
        for job in jobs:
            if job not in quiet:
                reach = targets.within_reach([job])
                self.evicts[job] = {v: model.flag() for v in model.gone if reach[targets.index[v]]}
        for victim, gone in model.gone.items():
            self._cp.add(
                gone == sum(each[victim] for each in self.evicts.values() if victim in each)
            )
        self._judge_victims(Standings(model, self._nodes, self.evicts))
        add_neighbour_rules(model, self._nodes, self.evicts)
        self._balances: dict[tuple[Job | None, Account], tuple[IntVar, IntVar] | None] = {}
        for group, enforced in self._reprieves():
            self._need(group, enforced)

    def starts(self, solver: cp_model.CpSolver) -> list[Start]:
        def node_of(work: Work) -> int:
            return next(node for node, var in self._nodes[work].items() if solver.value(var))

        return [
            Start(
                job,
                tuple(map(node_of, job.tasks)),
                tuple(victim for victim, var in self.evicts[job].items() if solver.value(var)),
            )
            for job in self._jobs
        ]

    def _judge_victims(self, standings: Standings) -> None:
        for job, victims in self.evicts.items():
            holders = standings.holders[job]
            for victim, evicts in victims.items():
                entitled = [
                    held
                    for holder, held in holders.items()
                    if self._state.may_evict(Rights.of(job, holder), victim)
                ]
                if len(entitled) < len(holders):
                    self._cp.add_bool_or(entitled).only_enforce_if(evicts)

    def _reprieves(self) -> Iterator[tuple[Sequence[Work], list[cp_model.LiteralT]]]:
        """Each set of victims that the kernel would try to put back, and when it would."""
        model = self._model
        for victim, gone in model.gone.items():
            gang = self._state.job_of[victim].gang
            yield (victim,), [gone, ~model.whole[gang]] if gang else [gone]
        for gang, whole in model.whole.items():
            for quorum in quorums(gang):
                if all(work in model.gone for work in quorum):
                    yield quorum, [whole]

    def _need(self, group: Sequence[Work], enforced: list[cp_model.LiteralT]) -> None:
        """The group must be in the way of a job that it goes for, and of the finished plan."""
        by_job = []
        for turn, job in enumerate(self._jobs):
            if not (own := [self.evicts[job][v] for v in group if v in self.evicts[job]]):
                continue
            so_far = {
                v: [self.evicts[j][v] for j in self._jobs[: turn + 1] if v in self.evicts[j]]
                for v in group
            }
            if causes := list(self._obstructions(job, so_far)):
                by_job.append(needed := self._model.flag())
                self._cp.add_bool_or(own).only_enforce_if(needed)
                self._cp.add_bool_or(causes).only_enforce_if(needed)
        self._cp.add_bool_or(by_job).only_enforce_if(enforced)
        in_the_end = self._obstructions(None, {v: [self._model.gone[v]] for v in group})
        self._cp.add_bool_or(list(in_the_end)).only_enforce_if(enforced)

    def _obstructions(self, job: Job | None, going: dict[Work, list[IntVar]]) -> Iterator[IntVar]:
        """Flags of which each implies that the victims stop the job, or with None any job."""
        model, neighbours = self._model, self._model.draft.neighbours
        returning: dict[Account, list[tuple[IntVar, int]]] = defaultdict(list)
        for victim, flags in going.items():
            for account in self._state.accounts.postings(victim, victim.node):
                if amount := account in model.ledgers and model.ledgers[account].leaving[victim]:
                    returning[account] += [(flag, amount) for flag in flags]
            marks = neighbours.ties(victim).avoids
            tasks = job.tasks if job else self._nodes
            clashing = [
                var
                for work in (tasks if marks else ())
                for mark in marks
                if mark in neighbours.ties(work).leaves
                for node, var in self._nodes[work].items()
                if mark.topology.domain(node) == mark.topology.domain(victim.node) >= 0
            ]
            if clashing:
                yield (flag := model.flag())
                self._cp.add_bool_or(clashing).only_enforce_if(flag)
                self._cp.add_bool_or(flags).only_enforce_if(flag)
        for account, terms in returning.items():
            if balance := self._balance(job, account):
                yield (flag := model.flag())
                room = model.ledgers[account].room
                self._cp.add(balance[0] + weighted(terms) > room).only_enforce_if(flag)
                self._cp.add_implication(flag, balance[1])

    def _balance(self, job: Job | None, account: Account) -> tuple[IntVar, IntVar] | None:
        """The account's change up to and with a job, and whether that job posts to it."""
        if (job, account) not in self._balances:
            model, ledger = self._model, self._model.ledgers[account]
            jobs = self._jobs[: self._jobs.index(job) + 1] if job else self._jobs
            owner = [self._state.job_of[model.groups[n][0]] for n, _, _ in ledger.arriving]
            arriving = list(zip(owner, ledger.arriving, strict=True))
            own = [var for whose, (_, var, _) in arriving if job in (None, whose)]
            terms = [(var, amount) for whose, (_, var, amount) in arriving if whose in jobs]
            most = sum(amount for _, amount in terms)
            for each in jobs:
                evicts = self.evicts[each]
                terms += [
                    (evicts[v], -amount) for v, amount in ledger.leaving.items() if v in evicts
                ]
            self._balances[job, account] = None
            if own:
                change = self._cp.new_int_var(-sum(ledger.leaving.values()), most, "")
                expression: LinearExpr = weighted(terms)
                self._cp.add(change == expression)
                self._balances[job, account] = (change, model.any_of(own))
        return self._balances[job, account]
