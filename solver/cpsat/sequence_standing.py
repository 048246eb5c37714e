"""Standing (rule 2) and borrowing (rule 8) as CP-SAT constraints, job by job."""

from collections import defaultdict
from collections.abc import Mapping
from math import gcd

from ortools.sat.python.cp_model import IntVar, LinearExpr

from apportion.core.state.jobs import Job
from apportion.core.state.nodes import PARTS
from apportion.core.state.quota.accounts import Account
from apportion.core.state.work import Work
from apportion.solver.cpsat.model import LARGEST_SUM, Model, Terms, TooLargeError, weighted
from apportion.solver.problem.rights import possible_guarantors
from apportion.spec.model.tenants import Tenant


class Standings:
    """`guarantors[job][vertex]` is true exactly when that vertex holds the job."""

    def __init__(
        self,
        model: Model,
        nodes: Mapping[Work, Mapping[int, IntVar]],
        evicts: Mapping[Job, Mapping[Work, IntVar]],
    ) -> None:
        self._model, self._cp, self._nodes = model, model.cp, nodes
        self._guarantees = model.draft.guarantees
        self.guarantors: dict[Job, dict[Tenant, IntVar]] = {}
        self._taken: dict[tuple[Tenant, str], Terms] = defaultdict(list)
        self._permanent: dict[str, dict[Tenant, Terms]] = defaultdict(lambda: defaultdict(list))
        self._both: dict[tuple[int, int], IntVar] = {}
        self._listed: dict[Job, IntVar] = {}  # It holds, or strands, what a guarantee lists.
        for job, victims in evicts.items():
            self._give_back(victims)
            self._take(job)
        for key, by_guarantor in self._permanent.items():
            self._limit_permanent(key, by_guarantor)
        self._respect_holds()

    def _give_back(self, victims: Mapping[Work, IntVar]) -> None:
        state = self._model.state
        for victim, evicted in victims.items():
            for key, amount in self._guarantees.load([(victim, victim.node)]).items():
                for vertex in state.guarantors[state.job_of[victim]].path:
                    self._taken[vertex, key].append((evicted, -amount))

    def _take(self, job: Job) -> None:
        load: dict[str, Terms] = defaultdict(list)
        for work in job.tasks:
            for node, var in self._nodes[work].items():
                for key, amount in self._guarantees.load([(work, node)]).items():
                    load[key].append((var, amount))
        if job.is_core:
            listed = (var for key in self._guarantees.keys for var, _ in load.get(key, ()))
            beside = (terms for key, terms in load.items() if key not in self._guarantees.keys)
            strands = (self._over(terms, PARTS - 1) for terms in beside)
            self._listed[job] = self._model.any_of([*listed, *strands])
        *vertices, root = possible_guarantors(job)
        fitting = [self._fits(job, vertex, load) for vertex in vertices]
        guarantors = self.guarantors[job] = {}
        for deeper, vertex in enumerate([*vertices, root]):
            held = guarantors[vertex] = self._model.flag()
            conditions = [*(~flag for flag in fitting[:deeper]), *fitting[deeper : deeper + 1]]
            self._cp.add_bool_and(conditions).only_enforce_if(held)
        self._cp.add_exactly_one(guarantors.values())
        for guarantor, held in guarantors.items():
            for key, terms in load.items():
                permanent = job.permanent and self._guarantees.counts(guarantor, key)
                if guarantor.depth or permanent:
                    here = [(self._and(var, held), amount) for var, amount in terms]
                    for vertex in guarantor.path:
                        self._taken[vertex, key] += here
                    if permanent:
                        self._permanent[key][guarantor] += here

    def _fits(self, job: Job, vertex: Tenant, load: Mapping[str, Terms]) -> IntVar:
        model, guarantees = self._model, self._guarantees
        asks, obstacles = {}, []
        for key, size in guarantees.sizes(vertex).items():
            if terms := load.get(key):
                asks[key] = model.any_of([var for var, _ in terms])
                room = size - guarantees.taken(vertex, key)
                obstacles.append(
                    self._and(asks[key], self._over(terms + self._taken[vertex, key], room))
                )
        obstacles += [
            var
            for work in job.tasks
            for node, var in self._nodes[work].items()
            if not guarantees.covers(vertex, work, node)
        ]
        if job.core and job.core in self.guarantors:
            above = [
                held for v, held in self.guarantors[job.core].items() if v.depth < vertex.depth
            ]
            obstacles.append(self._and(model.any_of(above), self._listed[job.core]))
        elif guarantees.passed_over_core(vertex, job.tasks[0]):
            obstacles += self._nodes[job.tasks[0]].values()
        fits = model.flag()
        listed = model.any_of([flag for key, flag in asks.items() if key in vertex.guarantee])
        self._cp.add_bool_and([listed, *(~flag for flag in obstacles)]).only_enforce_if(fits)
        self._cp.add_bool_or([~listed, *obstacles]).only_enforce_if(~fits)
        return fits

    def _over(self, terms: Terms, room: int) -> IntVar:
        unit = _unit([amount for _, amount in terms])
        span = sum(abs(amount) for _, amount in terms) // unit
        total, bound = _scaled(terms, unit), max(-span - 1, min(room // unit, span))
        over = self._model.flag()
        self._cp.add(total > bound).only_enforce_if(over)
        self._cp.add(total <= bound).only_enforce_if(~over)
        return over

    def _and(self, one: IntVar, other: IntVar) -> IntVar:
        if (one.index, other.index) not in self._both:
            both = self._both[one.index, other.index] = self._model.flag()
            self._cp.add_bool_and([one, other]).only_enforce_if(both)
            self._cp.add_bool_or([~one, ~other, both])
        return self._both[one.index, other.index]

    def _limit_permanent(self, key: str, by_guarantor: Mapping[Tenant, Terms]) -> None:
        """What spills over each vertex's unpromised part must fit in the root's."""
        guarantees = self._guarantees
        vertices = {vertex: None for guarantor in by_guarantor for vertex in guarantor.path}
        amounts = [amount for terms in by_guarantor.values() for _, amount in terms]
        slack = {
            vertex: min(
                sum(amounts),
                max(0, guarantees.unpromised(vertex, key) - guarantees.permanent(vertex, key)),
            )
            for vertex in (*vertices, guarantees.root)
        }
        unit = _unit([*amounts, *slack.values()])
        spilt: dict[Tenant | None, list[IntVar]] = defaultdict(list)
        for vertex in sorted(slack, key=lambda vertex: -vertex.depth):
            spill = self._cp.new_int_var(0, sum(amounts) // unit if vertex.depth else 0, "")
            rise = _scaled(by_guarantor.get(vertex, []), unit) + sum(spilt[vertex])
            self._cp.add(rise - spill <= slack[vertex] // unit)
            spilt[vertex.parent].append(spill)

    def _respect_holds(self) -> None:
        accounts = self._model.state.accounts
        for hold in self._model.greedy.reserved.holds:
            if hold.job in self.guarantors:
                continue
            left = hold.left(self._model.draft.entries)
            borrowed: dict[Account, Terms] = defaultdict(list)
            for job, guarantors in self.guarantors.items():
                bound = [
                    held
                    for guarantor, held in guarantors.items()
                    if hold.binds(job.tenant, guarantor)
                ]
                for work in job.tasks:
                    for node, var in self._nodes[work].items():
                        for account, amount in accounts.postings(work, node).items():
                            if account in left:
                                borrowed[account] += [
                                    (self._and(var, held), amount) for held in bound
                                ]
            for account, terms in borrowed.items():
                self._cp.add(self._over(terms, max(0, left[account])) == 0)


def _unit(amounts: list[int]) -> int:
    unit = gcd(*amounts) or 1
    if sum(map(abs, amounts)) // unit > LARGEST_SUM:
        raise TooLargeError
    return unit


def _scaled(terms: Terms, unit: int) -> LinearExpr:
    return weighted((var, amount // unit) for var, amount in terms)
