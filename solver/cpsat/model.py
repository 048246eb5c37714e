"""The CP-SAT model of placing given jobs and choosing their victims, on top of a draft.

It holds the rules that concern the finished plan: capacity, limits, clashes, budgets and whole
gangs. Alone it is a relaxation; sequence.py adds the rules that depend on the order of jobs.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from math import gcd

import numpy as np
from ortools.sat.python import cp_model
from ortools.sat.python.cp_model import IntVar, LinearExpr

from apportion.core.state.affinity.relations import NO_DOMAIN, Mark
from apportion.core.state.jobs import Gang, Job
from apportion.core.state.quorums import minimums
from apportion.core.state.quota.accounts import NODE, Account
from apportion.core.state.work import Work
from apportion.solver.placement.greedy import Greedy
from apportion.solver.preemption.layout import Layout, Scope
from apportion.solver.problem.node_arrays import copies
from apportion.solver.problem.node_table import Mask

Terms = list[tuple[IntVar, int]]

LARGEST_SUM = 2**53


class TooLargeError(Exception):
    """The amounts do not fit the solver's integers."""


@dataclass(slots=True)
class Row:
    """One account that the jobs could overdraw, in units of `unit`."""

    room: int
    arriving: list[tuple[int, IntVar, int]] = field(default_factory=list)  # Group, count, amount.
    leaving: dict[Work, int] = field(default_factory=dict)


def weighted(terms: Iterable[tuple[IntVar, int]]) -> LinearExpr:
    pairs = list(terms)
    return LinearExpr.weighted_sum([var for var, _ in pairs], [weight for _, weight in pairs])


class Model:
    def __init__(self, greedy: Greedy, groups: Sequence[Sequence[Work]], scope: Scope) -> None:
        self.cp = cp_model.CpModel()
        self.greedy, self.draft, self.state = greedy, greedy.draft, greedy.state
        self.groups = groups
        self._in_play = scope.victims & greedy.candidates.present
        self.gone: dict[Work, IntVar] = {}
        self.whole: dict[Gang, IntVar] = {}  # Whether a gang is evicted whole.
        self._most: dict[int, int] = {}
        room = greedy.arrays.free + greedy.candidates.freed(self._in_play)
        self.counts = [self._place(group, scope.nodes, room) for group in groups]
        self.rows = self._open_rows()
        self._limit_accounts()
        self._keep_apart()
        self._keep_together()
        self._keep_gangs_whole()
        self._keep_budgets()

    def flag(self) -> IntVar:
        return self.cp.new_bool_var("")

    def any_of(self, counts: Sequence[IntVar]) -> IntVar:
        """A flag that is true exactly when some count is positive."""
        if len(counts) == 1 and self._most.get(counts[0].index, 1) == 1:
            return counts[0]
        flag = self.flag()
        self.cp.add(sum(counts) >= 1).only_enforce_if(flag)
        self.cp.add(sum(counts) == 0).only_enforce_if(~flag)
        return flag

    def layout(self, solver: cp_model.CpSolver) -> Layout:
        slots = [
            (group, [node for node, var in counts.items() for _ in range(solver.value(var))])
            for group, counts in zip(self.groups, self.counts, strict=True)
        ]
        return Layout(slots, [work for work, var in self.gone.items() if solver.value(var)])

    def _place(self, group: Sequence[Work], nodes: Mask, room: np.ndarray) -> dict[int, IntVar]:
        arrays, work = self.greedy.arrays, group[0]
        ties = self.draft.neighbours.ties(work)
        most = np.minimum(copies(arrays.vector(work), room), len(group))
        counts = {}
        for node in np.flatnonzero(
            nodes & arrays.mask(self.state.eligible(work)) & (most > 0)
        ).tolist():
            alone = any(
                m in ties.leaves and m.topology.domain(node) != NO_DOMAIN for m in ties.avoids
            )
            top = 1 if alone else int(most[node])
            counts[node] = self.cp.new_int_var(0, top, "")
            self._most[counts[node].index] = top
        self.cp.add(sum(counts.values()) == len(group))
        return counts

    def victim(self, work: Work) -> IntVar | None:
        """Whether a running task goes, or None if it cannot."""
        if work not in self.gone and self._could_go(work):
            self.gone[work] = self.flag()
        return self.gone.get(work)

    def _open_rows(self) -> dict[Account, Row]:
        accounts, candidates = self.state.accounts, self.greedy.candidates
        arriving: dict[Account, list[tuple[int, IntVar, int]]] = defaultdict(list)
        for number, (group, counts) in enumerate(zip(self.groups, self.counts, strict=True)):
            for node, var in counts.items():
                for account, amount in accounts.postings(group[0], node).items():
                    arriving[account].append((number, var, amount))
        rows = {}
        for account, terms in arriving.items():
            room = accounts.ceiling(account) - self.draft.used.get(account, 0)
            if account[0] == NODE:
                most = sum(self._most[var.index] * amount for _, var, amount in terms)
            else:
                most = sum(
                    len(self.groups[n]) * amount for n, amount in {(n, a) for n, _, a in terms}
                )
            if most > room:
                guarantors = [
                    candidates.works[i] for i in candidates.holding(account) if self._in_play[i]
                ]
                held = {
                    work: accounts.postings(work, work.node).get(account, 0) for work in guarantors
                }
                rows[account] = _row(room, terms, {w: n for w, n in held.items() if n}, most)
                for work in rows[account].leaving:
                    self.victim(work)
        return rows

    def balance(self, row: Row) -> LinearExpr:
        """What the jobs add to an account, less what the victims free."""
        arriving = [(var, amount) for _, var, amount in row.arriving]
        return weighted(arriving + [(self.gone[w], -amount) for w, amount in row.leaving.items()])

    def _limit_accounts(self) -> None:
        for row in self.rows.values():
            constraint = self.cp.add(self.balance(row) <= row.room)
            if row.room < 0:  # It is over already, which is allowed while nothing is added.
                constraint.only_enforce_if(self.any_of([var for _, var, _ in row.arriving]))

    def _keep_apart(self) -> None:
        neighbours = self.draft.neighbours
        leaving: dict[tuple[Mark, int], list[tuple[int, IntVar]]] = defaultdict(list)
        avoiding: dict[tuple[Mark, int], dict[int, list[IntVar]]] = defaultdict(dict)
        for number, (group, counts) in enumerate(zip(self.groups, self.counts, strict=True)):
            ties = neighbours.ties(group[0])
            for node, var in counts.items() if ties.avoids else ():
                for mark in ties.leaves:
                    leaving[mark, mark.topology.domain(node)].append((number, var))
                for mark in ties.avoids:
                    avoiding[mark, mark.topology.domain(node)].setdefault(number, []).append(var)
        for (mark, domain), by_group in avoiding.items():
            for number, counts_here in by_group.items() if domain != NO_DOMAIN else ():
                here = self.any_of(counts_here)
                for rival in neighbours.present(mark).get(domain, ()):
                    gone = self.victim(rival)
                    self.cp.add_bool_or([~here] if gone is None else [~here, gone])
                bearers = leaving[mark, domain]
                itself = any(other == number for other, _ in bearers)
                self.cp.add(sum(var for _, var in bearers) <= int(itself)).only_enforce_if(here)

    def _keep_together(self) -> None:
        neighbours = self.draft.neighbours
        sharing: dict[Mark, dict[int, list[IntVar]]] = defaultdict(lambda: defaultdict(list))
        loose = set[Mark]()  # Borne by a task that need not keep to it, and could open a domain.
        for group, counts in zip(self.groups, self.counts, strict=True):
            ties = neighbours.ties(group[0])
            loose.update(mark for mark in ties.leaves if mark not in ties.needs)
            for mark in (mark for mark in ties.needs if mark.kind == "gang"):
                for node, var in counts.items():
                    sharing[mark][mark.topology.domain(node)].append(var)
        for mark, by_domain in sharing.items():
            self.cp.add(sum(by_domain.pop(NO_DOMAIN, ())) == 0)
            present = neighbours.present(mark)
            bearers = [work for works in present.values() for work in works]
            if mark in loose or (bearers and all(map(self._could_go, bearers))):
                continue
            if bearers:
                outside = (var for d, row in by_domain.items() if d not in present for var in row)
                self.cp.add(sum(outside) == 0)
            else:
                self.cp.add_at_most_one(map(self.any_of, by_domain.values()))

    def _could_go(self, work: Work) -> bool:
        index = self.greedy.candidates.index.get(work)
        return index is not None and bool(self._in_play[index])

    def _keep_gangs_whole(self) -> None:
        joining = {self.state.job_of[work].gang for group in self.groups for work in group}
        for gang in {self.state.job_of[work].gang: None for work in list(self.gone)}:
            if gang is None:
                continue
            alive = [work for work in gang.running if work not in self.draft.gone]
            going = [var for work in alive if (var := self.victim(work)) is not None]
            whole = self.whole[gang] = self.flag()
            self.cp.add(sum(going) == len(alive)).only_enforce_if(whole)
            for minimum in minimums(self.state, gang, alive):
                leaving = sum(self.gone.get(work, 0) for work in minimum.members)
                self.cp.add(leaving <= minimum.spare).only_enforce_if(~whole)
            if gang in joining or any(work in self.draft.placed for work in gang.waiting):
                self.cp.add(whole == 0)

    def _keep_budgets(self) -> None:
        covered: dict[str, list[IntVar]] = defaultdict(list)
        for work, var in self.gone.items():
            for budget in work.budgets:
                covered[budget].append(var)
        for budget, flags in covered.items():
            left = self.state.budgets[budget] - self.draft.spent[budget]
            self.cp.add(sum(flags) <= max(0, min(left, len(flags))))


def _row(
    room: int, arriving: Collection[tuple[int, IntVar, int]], leaving: dict[Work, int], most: int
) -> Row:
    unit = gcd(*(amount for _, _, amount in arriving), *leaving.values())
    freed = sum(leaving.values())
    if (most * len(arriving) + freed) // unit > LARGEST_SUM:
        raise TooLargeError
    return Row(
        max(room, -freed - unit) // unit,
        [(number, var, amount // unit) for number, var, amount in arriving],
        {work: amount // unit for work, amount in leaving.items()},
    )


def one_by_one(jobs: Iterable[Job]) -> list[list[Work]]:
    return [[work] for job in jobs for work in job.tasks]
