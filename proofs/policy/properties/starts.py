"""The expectation `starts_within`: by a promise, or at once by evicting what is in the way."""

from collections.abc import Iterator
from functools import cache, cached_property, partial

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
from apportion.proofs.policy.model.holdings import Holdings, HoldingsOf, at_once
from apportion.proofs.policy.model.node_groups import NodeGroup
from apportion.proofs.policy.model.obstructions import JobRoom, Obstruction
from apportion.proofs.policy.model.policy_model import longest_grace, subject_of
from apportion.proofs.policy.model.quotas import QuotaRoom
from apportion.proofs.policy.model.requests import WaitingJob
from apportion.proofs.policy.model.smt import Deadline
from apportion.proofs.policy.properties import admission
from apportion.proofs.policy.properties.task_sizes import BESIDE
from apportion.proofs.policy.properties.waits import WaitBounds
from apportion.spec.model.amounts import SLOTS, Amounts, is_device, split_pool
from apportion.spec.model.constraints import Constraints, Toleration
from apportion.spec.output.units import show_amounts, show_duration, show_names


class StartCheck:
    def __init__(
        self,
        waits: WaitBounds,
        holdings_of: HoldingsOf,
        clock: Deadline,
        work: Work,
        request: Amounts,
        tasks: int,
        within: int,
    ) -> None:
        self._waits, self._model = waits, waits.model
        self._work, self._request, self._tasks, self._within = work, request, tasks, within
        now = cache(lambda key: Holdings(waits.model, key, clock, at_once(waits.model)))
        self._now, self._later = (
            JobRoom(waits.model, each, work, request, tasks) for each in (now, holdings_of)
        )
        self._tolerated = taints.stated(waits.model, request)
        self._usable = [
            group
            for group in waits.model.open_groups
            if not taints.against(work, group, self._tolerated)
        ]

    def check(self, claim: Property) -> Finding:
        model = self._model
        stops = [model.stop(self._work, group) for group in model.open_groups]
        if stops and all(stops):
            message = f"its tenant may not run it: {stops[0]}"
            return claim.refuted(message, "raise that", partial(self._plays, []))
        if refusal := self._refusal(claim):
            return refusal
        evicting, alone = self._evicting(), "if its tenant has nothing else that runs or waits"
        if len(allowed := self._namespaces()) < len(self._rooms):
            alone = f"in the namespace {' or '.join(allowed)}, {alone}"
        alone = "; ".join([alone, *admission.provisos(model, self._work.tenant)])
        # The holdings leave out the tenants below it, whose private parts are kept while idle.
        lender = next((v for v in self._work.tenant.descendants() if v.terms.lending_limit), None)
        is_plain, jams, holder = self._is_free_of_topology() and not lender, [], None
        slower = []
        for bound, room, waiter, groups in self._ways():
            found = list(room.obstructions(waiter, groups))
            rival = None if found else self._holder(waiter, groups)
            holder = holder or rival
            if not (found or rival) and is_plain:
                if bound <= self._within:
                    return claim.proved(f"starts within {rounded_up(bound)}, {alone}", bound)
                slower.append(bound)
            jams += found
        promised = self._waits.bound(self._work)
        promised = promised if promised is not None and self._can_be_promised() else None
        if promised is not None and promised <= self._within:
            return claim.proved(
                f"starts within {rounded_up(promised)} on a promise, {alone}", promised
            )
        message = f"it can wait longer than {show_duration(self._within)}"
        jams = [each for each in reversed(jams) if each.case]  # The hardest to get past first.
        if held := next(iter(jams), None):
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
        if any(waiter.guaranteed for _, _, waiter, _ in self._ways()) and not (slower or is_small):
            fix = "keep whole nodes for it in a pool, since others' work can lie on every node"
        if slower and slower[0] >= evicting:
            how = "budgets and grace" if slower[0] == evicting else "work that cannot go at once"
            message += f"; with {how}, a reclaim can take {rounded_up(slower[0])}"
            key = "grace" if slower[0] == evicting else "min_runtime"
            fix = f"lower `reclaim_delay`, or give the borrowers' classes a shorter `{key}`"
        closed = (
            g
            for g in model.open_groups
            if g not in self._usable and any(map(self._now.fit, g.nodes))
        )
        if keys := taints.keys_of(
            t for g in closed for t in taints.against(self._work, g, self._tolerated)
        ):
            message += f"; it does not tolerate {show_names(keys)}"
            fix = f"{taints.remedy(keys)}; or {fix}"
        return claim.suspected(message, fix, partial(self._plays, jams))

    @cached_property
    def _rooms(self) -> list[QuotaRoom]:
        work, request = self._work, {**self._request, SLOTS: 1}
        is_bare = request.keys().isdisjoint(BESIDE)
        return self._model.quotas.rooms(work.tenant, work.class_name, request, best_effort=is_bare)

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
        return self._model.policy.reclaim_delay + 2 * self._grace()

    def _grace(self) -> int:
        return max(work.grace for work in self._model.works) + 2 * self._model.policy.tick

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
        if sum(self._now.fit(node) for g in self._usable for node in g.nodes) < self._tasks:
            return False
        rules = Constraints(tolerations=tuple(map(Toleration, sorted(self._tolerated))))
        first = replace(self._work.task, request=request, constraints=rules)
        tasks = {str(n): replace(first, name=str(n), gang="gang") for n in range(self._tasks)}
        cluster = replace(model.cluster, tasks=tasks, gangs={"gang": self._tasks})
        state = State(cluster, model.policy, 0)
        return find_place(Calendar(state), state.waiting[0], 0) is not None

    def _patience(self) -> int | None:
        """How long a reclaim can take if borrowers have first to end, or to become evictable.

        Room is kept for it meanwhile, but each device that another tenant is guaranteed can take
        that room once, after which it waits again elsewhere.
        """
        model, tenant = self._model, self._work.tenant
        others = (work for work in model.forms(*model.works) if tenant not in work.tenant.path)
        kept = max(map(model.protected_for, others), default=0)
        rivals = (c for v in tenant.path for c in (v.parent or v).children if c is not v)
        owed = [
            each
            for v in rivals
            for c in (v, *v.descendants())
            for each in (c.terms.guarantee or {}).items()
        ]
        if not kept or not all(is_device(split_pool(key)[0]) for key, _ in owed):
            return None
        return (1 + sum(amount for _, amount in owed)) * (kept + self._evicting())

    def _ways(self) -> Iterator[tuple[int, JobRoom, WaitingJob, list[NodeGroup]]]:
        """Each with its bound: in free room, by a reclaim at once, and by one that has to wait."""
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
        # Private room is kept once others' victims are gone, which can take their grace.
        soon = model.policy.tick + self._grace() * bool(model.tree.lent_keys)
        plain, owed = (WaitingJob(work.tenant, each, work.priority) for each in (False, True))
        if not work.permanent or not any(guarantees.load(at) for at in located.values()):
            yield soon, self._now, plain, groups
        # By rule 8, permanent work may be refused in what a child is guaranteed.
        if held and not (work.permanent and any(each.guarantee for each in work.tenant.children)):
            yield soon, self._now, plain, held
            yield self._evicting(), self._now, owed, held
            if patience := self._patience():
                yield patience, self._later, owed, held

    def _plays(self, jams: list[Obstruction]) -> Iterator[Candidate]:
        model = self._model
        nodes = [node for group in self._usable for node in group.nodes]
        cases = {tuple(each.case.items()): each for each in jams}.values()
        manners = (USUAL_GRACE, False), (USUAL_GRACE, True), (longest_grace(model.policy), True)
        plays = ((*manner, case) for case in cases for manner in dict.fromkeys(manners))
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
