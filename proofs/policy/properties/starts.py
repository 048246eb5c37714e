"""The expectation `starts_within`: by a promise, or at once by evicting what is in the way."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import product

from msgspec.structs import replace

from apportion.core.explain.start_times import rounded_up
from apportion.core.reservations.calendar import Calendar
from apportion.core.reservations.witness import find_place
from apportion.core.state.affinity.relations import keeps_to_one_pool
from apportion.core.state.quota.accounts import Account
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.proofs.policy.counterexamples.blockers import add_blockers, describe
from apportion.proofs.policy.counterexamples.workload import (
    HOUR,
    USUAL_GRACE,
    WorkloadBuilder,
)
from apportion.proofs.policy.findings import Candidate, Finding, Property, Starves
from apportion.proofs.policy.model import taints
from apportion.proofs.policy.model.holdings import Holding, Holdings, at_once
from apportion.proofs.policy.model.node_groups import NodeGroup
from apportion.proofs.policy.model.policy_model import longest_grace, subject_of
from apportion.proofs.policy.model.quotas import QuotaRoom
from apportion.proofs.policy.model.requests import WaitingJob, outsiders
from apportion.proofs.policy.model.smt import Deadline, call, no, plus
from apportion.proofs.policy.properties import admission
from apportion.proofs.policy.properties.waits import WaitBounds
from apportion.spec.model.amounts import SLOTS, Amounts, is_device
from apportion.spec.model.cluster import Node
from apportion.spec.model.constraints import Constraints, Toleration
from apportion.spec.output.units import show_amounts, show_duration, show_names


@dataclass(frozen=True)
class _Obstruction:
    """Others' work that may leave the job no place."""

    holdings: Holdings
    case: dict[Holding, int]
    on_nodes: bool


class StartCheck:
    def __init__(
        self,
        waits: WaitBounds,
        clock: Deadline,
        work: Work,
        request: Amounts,
        tasks: int,
        within: int,
    ) -> None:
        self._waits, self._model, self._clock = waits, waits.model, clock
        self._work, self._request, self._tasks, self._within = work, request, tasks, within
        self._holdings_of = cache(lambda r: Holdings(waits.model, r, clock, at_once(waits.model)))
        self._tolerated = taints.stated(waits.model, request)
        self._usable = [
            group
            for group in waits.model.open_groups
            if not taints.against(work, group, self._tolerated)
        ]

    def check(self, claim: Property) -> Finding:
        model, tick = self._model, self._model.policy.tick
        stops = [model.stop(self._work, group) for group in model.open_groups]
        if stops and all(stops):
            message = f"its tenant may not run it: {stops[0]}"
            return claim.refuted(message, "raise that", partial(self._plays, []))
        if refusal := self._refusal(claim):
            return refusal
        evicting = self._evicting()
        may_evict, jams, holder = evicting <= self._within, [], None
        alone = "if its tenant has nothing else that runs or waits"
        if len(allowed := self._namespaces()) < len(self._rooms):
            alone = f"in the namespace {' or '.join(allowed)}, {alone}"
        # The holdings leave out the tenants below it, whose private parts are kept while idle.
        lender = next((v for v in self._work.tenant.descendants() if v.terms.lending_limit), None)
        is_plain = tick <= self._within and self._is_free_of_topology() and not lender
        for waiter, groups in self._routes(may_evict):
            found = list(self._jams(waiter, groups))
            rival = None if found else self._holder(waiter, groups)
            holder = holder or rival
            if not (found or rival) and is_plain:
                bound = evicting if waiter.guaranteed else tick
                return claim.proved(f"starts within {show_duration(bound)}, {alone}", bound)
            jams += found
        promised = self._waits.bound(self._work) if self._can_be_promised() else None
        if promised is not None and promised <= self._within:
            return claim.proved(
                f"starts within {rounded_up(promised)} on a promise, {alone}", promised
            )
        message = f"it can wait longer than {show_duration(self._within)}"
        if held := next((obstruction for obstruction in jams if obstruction.case), None):
            message += f", behind {describe(held.holdings, held.case)}"
        elif holder:
            message += f", behind room that is held for a job of {subject_of(holder)}"
        elif lender:
            message += f", behind what the `lending_limit` of {lender.name} keeps private"
        if promised is not None:
            message += f"; a promise bounds its wait only at {rounded_up(promised)}"
        # Headroom is an amount, which can lie in pieces too small for a task.
        is_small = all(is_device(r) and amount == 1 for r, amount in self._request.items())
        fix = (
            f"keep {'`headroom` or ' * is_small}a pool for its class, or a guarantee for its tenant"
        )
        if not may_evict and any(not list(self._jams(*way)) for way in self._routes(True)):
            message += f"; with budgets and grace, a reclaim can take {show_duration(evicting)}"
            fix = "lower `reclaim_delay`, or give the borrowers' classes a shorter `grace`"
        closed = (
            g for g in model.open_groups if g not in self._usable and any(map(self._fit, g.nodes))
        )
        if keys := taints.keys_of(
            t for g in closed for t in taints.against(self._work, g, self._tolerated)
        ):
            message += f"; it does not tolerate {show_names(keys)}"
            fix = f"{taints.remedy(keys)}; or {fix}"
        return claim.suspected(message, fix, partial(self._plays, jams))

    @cached_property
    def _rooms(self) -> list[QuotaRoom]:
        work = self._work
        return self._model.quotas.rooms(work.tenant, work.class_name, {**self._request, SLOTS: 1})

    def _namespaces(self) -> list[str]:
        """Those whose ResourceQuotas are sure to have room for it."""
        sure = zip(self._rooms, admission.sure_tasks(self._rooms), strict=True)
        return [room.namespace or "(any other)" for room, tasks in sure if tasks >= self._tasks]

    def _refusal(self, claim: Property) -> Finding | None:
        if not self._namespaces():
            what = f"{self._tasks} x " * (self._tasks > 1) + show_amounts(self._request)
            fits = any(room.tasks >= self._tasks for room in self._rooms)
            return admission.over_quota(self._model, self._rooms, what, claim, fits_alone=fits)
        return admission.crowded_out(self._model, self._work, self._request, claim)

    def _evicting(self) -> int:
        """A budget's delay, the grace of victims for a job nominated before it, and of its own."""
        policy, grace = self._model.policy, max(work.grace for work in self._model.works)
        return policy.reclaim_delay + 2 * (grace + 2 * policy.tick)

    def _holder(self, waiter: WaitingJob, groups: list[NodeGroup]) -> Work | None:
        """Work whose claims it must heed. Unlike what runs, no limit bounds their sum."""
        model = self._model

        def accounts(work: Work, places: list[NodeGroup]) -> set[Account | NodeGroup]:
            limits = (a for g in places for r in self._request for a in model.limits(work, g, r))
            return {*places, *limits}

        wanted = accounts(self._work, groups)
        for work in model.forms(*model.works):
            if model.may_claim(work) and waiter.vertex not in work.tenant.path:
                # By rule 10, a guaranteed job passes all but a binding promise.
                places = [
                    group
                    for group in model.places(work)
                    if not waiter.guaranteed
                    or (model.policy.binds_promises and model.promises_in(group))
                ]
                if not wanted.isdisjoint(accounts(work, places)):
                    return work
        return None

    def _is_free_of_topology(self) -> bool:
        work = self._work
        return not (keeps_to_one_pool(work) or (self._tasks > 1 and work.terms.required_topology))

    def _can_be_promised(self) -> bool:
        model, request = self._model, {**self._request, SLOTS: 1}
        rules = Constraints(tolerations=tuple(map(Toleration, sorted(self._tolerated))))
        first = replace(self._work.task, request=request, constraints=rules)
        tasks = {str(n): replace(first, name=str(n), gang="gang") for n in range(self._tasks)}
        cluster = replace(model.cluster, tasks=tasks, gangs={"gang": self._tasks})
        state = State(cluster, model.policy, 0)
        return find_place(Calendar(state), state.waiting[0], 0) is not None

    def _routes(self, may_evict: bool) -> Iterator[tuple[WaitingJob, list[NodeGroup]]]:
        """As guaranteed work where it is that, and then as a borrower anywhere."""
        model, work, guarantees = self._model, self._work, self._model.state.guarantees
        whole = model.asking({r: n * self._tasks for r, n in {**self._request, SLOTS: 1}.items()})
        groups = [
            group
            for group in model.places(work)
            if group in self._usable
            and not any(
                model.ceiling(account) < amount
                for r, amount in whole.request.items()
                for account in model.limits(work, group, r)
            )
        ]
        task = replace(work, request={**self._request, SLOTS: 1})
        located = {group: [(task, group.index)] * self._tasks for group in groups}
        held = [
            g
            for g, at in located.items()
            if guarantees.has_room(work.tenant, at, guarantees.load(at))
        ]
        # By rule 8, permanent work may be refused in what a child is guaranteed.
        if held and not (work.permanent and any(each.guarantee for each in work.tenant.children)):
            yield WaitingJob(work.tenant, may_evict, work.priority), held
        if not work.permanent or not any(guarantees.load(at) for at in located.values()):
            yield WaitingJob(work.tenant, False, work.priority), groups

    def _jams(self, waiter: WaitingJob, groups: list[NodeGroup]) -> Iterator[_Obstruction]:
        spare = sum(self._fit(node) for group in groups for node in group.nodes) - self._tasks
        for resource in {**self._request, SLOTS: 1}:
            accounts = {a for g in groups for a in self._model.limits(self._work, g, resource)}
            for account in sorted(accounts):
                holdings = self._holdings_of(resource)
                others = outsiders(holdings, waiter.vertex)
                if (
                    case := holdings.fewest([self._full(waiter, holdings, account)], others)
                ) is not None:
                    yield _Obstruction(holdings, case, on_nodes=False)
        spoilt = {r: self._spoilt(waiter, groups, r) for r in self._request}
        if spare < 0 or sum(self._most(r, *each, spare + 1) for r, each in spoilt.items()) > spare:
            for resource, (facts, places) in spoilt.items():
                holdings, enough = self._holdings_of(resource), call(">", places, spare)
                case = holdings.fewest([*facts, enough], outsiders(holdings, waiter.vertex))
                yield _Obstruction(holdings, case or {}, on_nodes=True)

    def _full(self, waiter: WaitingJob, holdings: Holdings, account: Account) -> str:
        amount, blockers = (
            self._request.get(holdings.resource, 1),
            waiter.blockers(holdings, account),
        )
        return no(call("may_post", blockers, amount * self._tasks, holdings.ceiling(account)))

    def _fit(self, node: Node) -> int:
        fits = [node.allocatable.get(r, 0) // amount for r, amount in self._request.items()]
        return min([*fits, node.allocatable.get(SLOTS, self._tasks)])

    def _spoilt(
        self, waiter: WaitingJob, groups: list[NodeGroup], resource: str
    ) -> tuple[list[str], str]:
        """How many places for a task the blockers can spoil, by taking one resource."""
        holdings, amount = self._holdings_of(resource), self._request[resource]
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
            facts.append(call("<=", plus(costs), waiter.blockers(holdings, holdings.room(group))))
        return facts, plus(places)

    def _most(self, resource: str, facts: list[str], places: str, enough: int) -> int:
        low, high = 0, enough
        while low < high:
            middle = (low + high + 1) // 2
            possible = self._holdings_of(resource).ask.is_possible(
                *facts, call(">=", places, middle)
            )
            low, high = (middle, high) if possible else (low, middle - 1)
        return low

    def _plays(self, jams: list[_Obstruction]) -> Iterator[Candidate]:
        model = self._model
        nodes = [node for group in self._usable for node in group.nodes]
        cases = [obstruction for obstruction in jams if obstruction.case]
        graces = dict.fromkeys((USUAL_GRACE, longest_grace(model.policy)))
        plays = product(graces, (False, True), cases)
        for grace, has_budgets, obstruction in ((USUAL_GRACE, False, None), *plays):
            builder, at = WorkloadBuilder(model, grace, has_budgets=has_budgets), 0
            if obstruction:
                leave = (
                    self._request.get(obstruction.holdings.resource, 1) - 1
                ) * obstruction.on_nodes
                at = add_blockers(
                    obstruction.holdings, obstruction.case, builder, self._within + HOUR, leave
                )
            name = builder.add(
                self._work, self._request, nodes, at=at + 1, tasks=self._tasks, duration=HOUR
            )
            goes_on = obstruction and any(h.work and h.work.may_yield for h in obstruction.case)
            until = at + 1 + self._within + model.policy.tick if goes_on else None
            yield Candidate(tuple(builder.jobs), Starves((name,), self._within), until=until)
