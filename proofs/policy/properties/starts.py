"""The expectation `starts_within`: by a promise, or at once by evicting what is in the way."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from apportion.core.explain.start_times import rounded_up
from apportion.core.reservations.calendar import Calendar
from apportion.core.reservations.witness import find_place
from apportion.core.state.quota.accounts import Account
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.proofs.policy.counterexamples.blockers import (
    Contender,
    as_of_now,
    describe,
    outsiders,
    stage,
)
from apportion.proofs.policy.counterexamples.script import HOUR, Script
from apportion.proofs.policy.findings import Claim, Finding, Play, Starves
from apportion.proofs.policy.model.holdings import Holdings, Stake
from apportion.proofs.policy.model.smt import Clock, call, no, plus
from apportion.proofs.policy.model.survey import Group
from apportion.proofs.policy.properties.waits import Waits
from apportion.spec.model.amounts import SLOTS, Amounts, is_device
from apportion.spec.model.cluster import Node
from apportion.spec.output.units import show_duration


@dataclass(frozen=True)
class _Jam:
    """Others' work that may leave the job no place."""

    holdings: Holdings
    case: dict[Stake, int]
    on_nodes: bool


class Starter:
    def __init__(
        self, waits: Waits, clock: Clock, work: Work, request: Amounts, tasks: int, within: int
    ) -> None:
        self._waits, self._survey, self._clock = waits, waits.survey, clock
        self._work, self._request, self._tasks, self._within = work, request, tasks, within
        self._holdings = {r: as_of_now(waits.survey, r, clock, work) for r in request}

    def check(self, claim: Claim) -> Finding:
        survey, tick = self._survey, self._survey.policy.tick
        stops = [survey.stop(self._work, group) for group in survey.groups]
        if stops and all(stops):
            message = f"its tenant may not run it: {stops[0]}"
            return claim.refuted(message, "raise that", partial(self._plays, []))
        # Its own victims' grace, after that of victims for a job that was nominated before it.
        evicting = 2 * (max(work.grace for work in survey.works) + 2 * tick)
        may_evict, jams = evicting <= self._within, []
        alone = "if its tenant has nothing else that runs or waits"
        for contender, groups in self._routes(may_evict):
            found = list(self._jams(contender, groups))
            if not found and tick <= self._within and self._is_free_of_topology():
                bound = evicting if may_evict else tick
                return claim.proved(f"starts within {show_duration(bound)}, {alone}", bound)
            jams += found
        promised = self._waits.bound(self._work) if self._can_be_promised() else None
        if promised is not None and promised <= self._within:
            return claim.proved(
                f"starts within {rounded_up(promised)} on a promise, {alone}", promised
            )
        message = f"it can wait longer than {show_duration(self._within)}"
        if held := next((jam for jam in jams if jam.case), None):
            message += f", behind {describe(held.holdings, held.case)}"
        if promised is not None:
            message += f"; a promise bounds its wait only at {rounded_up(promised)}"
        # Headroom is an amount, which can lie in pieces too small for a task.
        is_small = all(is_device(r) and amount == 1 for r, amount in self._request.items())
        fix = f"keep {'`headroom` or ' * is_small}a pool for its class, or let it evict that work"
        return claim.suspected(message, fix, partial(self._plays, jams))

    def _is_free_of_topology(self) -> bool:
        return self._tasks == 1 or not self._work.terms.required_topology

    def _can_be_promised(self) -> bool:
        survey, first = self._survey, replace(self._work.task, request={**self._request, SLOTS: 1})
        tasks = {str(n): replace(first, name=str(n), gang="gang") for n in range(self._tasks)}
        cluster = replace(survey.cluster, tasks=tasks, gangs={"gang": self._tasks})
        state = State(cluster, survey.policy, 0)
        return find_place(Calendar(state), state.waiting[0], 0) is not None

    def _routes(self, may_evict: bool) -> Iterator[tuple[Contender, list[Group]]]:
        """As guaranteed work where it is that, and then as a borrower anywhere."""
        survey, work, guarantees = self._survey, self._work, self._survey.state.guarantees
        whole = survey.asking({r: amount * self._tasks for r, amount in self._request.items()})
        groups = [
            group
            for group in survey.places(work)
            if not any(
                survey.ceiling(account) < amount
                for r, amount in whole.request.items()
                for account in survey.limits(work, group, r)
            )
        ]
        located = {group: [(whole, group.index)] for group in groups}
        held = [
            g
            for g, at in located.items()
            if guarantees.has_room(work.tenant, at, guarantees.load(at))
        ]
        preempts = work.preempts and may_evict
        if held:
            yield Contender(work.tenant, may_evict, work.priority, preempts), held
        if not work.permanent or not any(guarantees.load(at) for at in located.values()):
            yield Contender(work.tenant, False, work.priority, preempts), groups

    def _jams(self, contender: Contender, groups: list[Group]) -> Iterator[_Jam]:
        spare = sum(self._fit(node) for group in groups for node in group.nodes) - self._tasks
        for resource, holdings in self._holdings.items():
            others = outsiders(holdings, contender.vertex)
            accounts = {a for g in groups for a in self._survey.limits(self._work, g, resource)}
            for account in sorted(accounts):
                if (
                    case := holdings.fewest([self._full(contender, holdings, account)], others)
                ) is not None:
                    yield _Jam(holdings, case, on_nodes=False)
        spoilt = {r: self._spoilt(contender, groups, r) for r in self._request}
        if spare < 0 or sum(self._most(r, *each, spare + 1) for r, each in spoilt.items()) > spare:
            for resource, (facts, places) in spoilt.items():
                holdings, enough = self._holdings[resource], call(">", places, spare)
                case = holdings.fewest([*facts, enough], outsiders(holdings, contender.vertex))
                yield _Jam(holdings, case or {}, on_nodes=True)

    def _full(self, contender: Contender, holdings: Holdings, account: Account) -> str:
        amount, blockers = self._request[holdings.resource], contender.blockers(holdings, account)
        return no(call("may_post", blockers, amount * self._tasks, holdings.ceiling(account)))

    def _fit(self, node: Node) -> int:
        fits = [node.allocatable.get(r, 0) // amount for r, amount in self._request.items()]
        return min([*fits, node.allocatable.get(SLOTS, self._tasks)])

    def _spoilt(
        self, contender: Contender, groups: list[Group], resource: str
    ) -> tuple[list[str], str]:
        """How many places for a task the blockers can spoil, by taking one resource."""
        holdings, amount = self._holdings[resource], self._request[resource]
        facts: list[str] = []
        places: list[str] = []
        for group in (group for group in groups if group in holdings.groups):
            costs: list[str] = []
            kinds = Counter((self._fit(n), n.allocatable.get(resource, 0)) for n in group.nodes)
            for (fit, size), count in ((kind, n) for kind, n in kinds.items() if kind[0]):
                # A node's first place goes with what is left over; each further one costs a task.
                first, further = holdings.ask.amount(), holdings.ask.amount()
                facts += call("<=", first, count), call("<=", further, call("*", fit - 1, first))
                costs += call("*", size - fit * amount + 1, first), call("*", amount, further)
                places += first, further
            facts.append(
                call("<=", plus(costs), contender.blockers(holdings, holdings.room(group)))
            )
        return facts, plus(places)

    def _most(self, resource: str, facts: list[str], places: str, enough: int) -> int:
        low, high = 0, enough
        while low < high:
            middle = (low + high + 1) // 2
            possible = self._holdings[resource].ask.is_possible(*facts, call(">=", places, middle))
            low, high = (middle, high) if possible else (low, middle - 1)
        return low

    def _plays(self, jams: list[_Jam]) -> Iterator[Play]:
        survey = self._survey
        nodes = [node for group in survey.groups for node in group.nodes]
        for jam in (None, *(jam for jam in jams if jam.case)):
            script, at = Script(survey), 0
            if jam:
                leave = (self._request[jam.holdings.resource] - 1) * jam.on_nodes
                at = stage(jam.holdings, jam.case, script, self._within + HOUR, leave)
            name = script.add(
                self._work, self._request, nodes, at=at + 1, tasks=self._tasks, duration=HOUR
            )
            yield Play(tuple(script.jobs), Starves((name,), self._within))
