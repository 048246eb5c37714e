"""The rules that depend on the order of jobs, added to a model that has a group for each task.

With them the model admits exactly the plans that the kernel accepts.
"""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from ortools.sat.python import cp_model
from ortools.sat.python.cp_model import IntVar, LinearExpr

from apportion.core.commit.checks import gang_shares
from apportion.core.state.draft import Start
from apportion.core.state.jobs import Gang, Job
from apportion.core.state.quorums import minimums, quorums
from apportion.core.state.quota.accounts import Account
from apportion.core.state.work import Work
from apportion.solver.cpsat.model import Model, Row, Terms, weighted
from apportion.solver.cpsat.sequence_neighbours import add_neighbour_rules
from apportion.solver.cpsat.sequence_standing import Standings


class Sequenced:
    def __init__(self, model: Model, jobs: Sequence[Job], quiet: Container[Job]) -> None:
        self._model, self._cp, self._state, self._jobs = model, model.cp, model.state, jobs
        self._nodes = {g[0]: counts for g, counts in zip(model.groups, model.counts, strict=True)}
        self.evicts: dict[Job, dict[Work, IntVar]] = {job: {} for job in jobs}
        candidates = model.greedy.candidates
        for job in jobs:
            if job not in quiet:
                reach = candidates.within_reach([job])
                self.evicts[job] = {
                    v: model.flag() for v in model.gone if reach[candidates.index[v]]
                }
        for victim, gone in model.gone.items():
            self._cp.add(
                gone == sum(each[victim] for each in self.evicts.values() if victim in each)
            )
        self._judge_victims(Standings(model, self._nodes, self.evicts))
        add_neighbour_rules(model, self._nodes, self.evicts)
        self._balances: dict[tuple[Job | None, Account], tuple[IntVar, IntVar] | None] = {}
        for job in jobs:
            dead = {gang: self._dead_after(job, gang) for gang in model.whole}
            self._need(job, self.evicts[job], dead)
        self._need(None, model.gone, model.whole)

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
            guarantors = standings.guarantors[job]
            for victim, evicts in victims.items():
                entitled = [
                    held
                    for guarantor, held in guarantors.items()
                    if self._state.may_evict(self._state.evictions.rights(job, guarantor), victim)
                ]
                if len(entitled) < len(guarantors):
                    self._cp.add_bool_or(entitled).only_enforce_if(evicts)

    def _dead_after(self, job: Job, gang: Gang) -> IntVar:
        """Whether the gang is all gone once this job has evicted. If not, it keeps its quorum."""
        alive = [work for work in gang.running if work not in self._model.draft.gone]
        so_far = [self.evicts[each] for each in self._jobs[: self._jobs.index(job) + 1]]

        def going(works: Sequence[Work]) -> LinearExpr:
            return weighted((evicts[w], 1) for evicts in so_far for w in works if w in evicts)

        dead = self._model.flag()
        self._cp.add(going(alive) == len(alive)).only_enforce_if(dead)
        for minimum in minimums(self._state, gang, alive):
            self._cp.add(going(minimum.members) <= minimum.spare).only_enforce_if(~dead)
        return dead

    def _need(self, job: Job | None, going: dict[Work, IntVar], dead: dict[Gang, IntVar]) -> None:
        """Each set that the kernel would try to put back must be in the way of the job.

        With None for the job, of the finished plan.
        """
        for victim, goes in going.items():
            gang = self._state.job_of[victim].gang
            causes = list(self._obstructions(job, {victim: goes}))
            self._cp.add_bool_or(causes).only_enforce_if([goes, ~dead[gang]] if gang else [goes])
        for gang, among in gang_shares(self._state, going).items():
            for quorum in quorums(self._state, gang, among):
                flags = {victim: going[victim] for victim in quorum}
                causes = list(self._obstructions(job, flags))
                self._cp.add_bool_or(causes).only_enforce_if([dead[gang], *flags.values()])

    def _obstructions(self, job: Job | None, going: dict[Work, IntVar]) -> Iterator[IntVar]:
        """Flags of which each implies that the victims stop the job, or with None any job."""
        model, neighbours = self._model, self._model.draft.neighbours
        returning: dict[Account, list[tuple[IntVar, int]]] = defaultdict(list)
        for victim, goes in going.items():
            for account in self._state.accounts.postings(victim, victim.node):
                if amount := account in model.rows and model.rows[account].leaving[victim]:
                    returning[account].append((goes, amount))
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
                self._cp.add_implication(flag, goes)
        for account, terms in returning.items():
            if balance := self._balance(job, account):
                yield (flag := model.flag())
                room = model.rows[account].room
                self._cp.add(balance[0] + weighted(terms) > room).only_enforce_if(flag)
                self._cp.add_implication(flag, balance[1])
                self._cp.add_bool_or([var for var, _ in terms]).only_enforce_if(flag)

    def _balance(self, job: Job | None, account: Account) -> tuple[IntVar, IntVar] | None:
        """At most the account's change that a job answers for, and whether the job posts to it."""
        if (job, account) not in self._balances:
            model, row = self._model, self._model.rows[account]
            own = [job] if job else self._jobs
            earlier = self._jobs[: self._jobs.index(job)] if job else []
            self._balances[job, account] = None
            if posts := self._posts(own, row):
                least = -sum(row.leaving.values())
                most = sum(amount for _, _, amount in row.arriving)
                before, change = (self._cp.new_int_var(least, most, "") for _ in range(2))
                freed = weighted(self._frees(earlier, row))
                self._cp.add(before <= weighted(self._posts(earlier, row)) - freed)
                # What earlier jobs could not fit is discounted, as the kernel does.
                full = self._cp.new_int_var(min(least, row.room), most, "")
                self._cp.add_max_equality(full, [row.room, -freed])
                self._cp.add(before <= full)
                self._cp.add(change <= before + weighted(posts) - weighted(self._frees(own, row)))
                self._balances[job, account] = (change, model.any_of([var for var, _ in posts]))
        return self._balances[job, account]

    def _posts(self, jobs: Container[Job], row: Row) -> Terms:
        job_of, groups = self._state.job_of, self._model.groups
        return [(var, amount) for n, var, amount in row.arriving if job_of[groups[n][0]] in jobs]

    def _frees(self, jobs: Sequence[Job], row: Row) -> Terms:
        flags = (self.evicts[job] for job in jobs)
        return [(each[v], n) for each in flags for v, n in row.leaving.items() if v in each]
