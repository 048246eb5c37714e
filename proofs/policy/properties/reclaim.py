"""Can a tenant always get an amount: its guarantee, or what `always_gets` expects?"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property, partial
from itertools import takewhile

from apportion.core.state.quota.accounts import QUOTA, Account
from apportion.core.state.rights import powers_of
from apportion.core.state.work import Work
from apportion.proofs.policy.counterexamples.blockers import describe, kept_waiting
from apportion.proofs.policy.counterexamples.workload import (
    WorkloadBuilder,
    is_kept_together,
    round_unit,
)
from apportion.proofs.policy.findings import Candidate, Finding, Property, Question
from apportion.proofs.policy.model import taints
from apportion.proofs.policy.model.holdings import Holding, HoldingsOf
from apportion.proofs.policy.model.node_groups import NodeGroup
from apportion.proofs.policy.model.policy_model import PolicyModel
from apportion.proofs.policy.model.requests import Places, Request, WaitingJob, outsiders
from apportion.proofs.policy.model.smt import call, no
from apportion.proofs.policy.model.spare_room import others_leave
from apportion.proofs.policy.properties import admission, task_sizes
from apportion.proofs.policy.properties.coverage import describe_coverage
from apportion.proofs.policy.properties.shortages import Shortage, loosening, show_limit
from apportion.spec.model.amounts import SLOTS, Amounts, split_pool
from apportion.spec.model.cluster import SYSTEM_CRITICAL
from apportion.spec.output.claims import Claim
from apportion.spec.output.units import show_amount, show_amounts, show_names
from apportion.spec.output.verification import Coverage


def guarantees_reclaimable(model: PolicyModel, holdings_of: HoldingsOf) -> Iterator[Question]:
    """A guarantee that is only the sum of its children's is theirs to reclaim."""
    for name, vertex in model.tree.named.items():
        if any((vertex.terms.guarantee or {}).values()):
            check = partial(gets, model, holdings_of, model.probes[vertex], vertex.guarantee)
            yield Property(Claim.RECLAIMABLE, name, vertex), check


def gets(
    model: PolicyModel,
    holdings_of: HoldingsOf,
    works: list[Work],
    amounts: Amounts,
    claim: Property,
) -> Finding:
    """By its guarantee; or else, for an expectation, by what others cannot hold."""
    vertex, covers = claim.tenant or model.tree.root, []
    works = [work for work in works if work.priority < SYSTEM_CRITICAL] or works
    for key, amount in amounts.items():
        if amount:
            found = _AmountCheck(model, holdings_of, claim, key, amount).decide(works)
            if isinstance(found, Finding):
                return found
            covers.append(found)
    return claim.proved(describe_coverage(model, vertex, covers), covers=covers)


def _merit(want: Request, works: list[Work]) -> tuple[bool, int, int]:
    """Best are classes that are not for filling gaps, and that may use the most nodes."""
    return not all(work.may_yield for work in works), len(want.groups), len(works)


class _AmountCheck:
    def __init__(
        self, model: PolicyModel, holdings_of: HoldingsOf, claim: Property, key: str, amount: int
    ) -> None:
        self._model, self._holdings_of, self._claim = model, holdings_of, claim
        self._key, self._amount, self._resource = key, amount, split_pool(key)[0]
        self._vertex = vertex = claim.tenant or model.tree.root
        self._is_owed = claim.claim is Claim.RECLAIMABLE or amount <= vertex.promised(key)
        of_what = " of its guarantee" * (claim.claim is Claim.RECLAIMABLE)
        self._wanted = show_amount(key, amount) + of_what
        self._groups = [group for group in model.open_groups if group.offers(key)]
        self._halves = task_sizes.half_shares(self._groups, self._resource)
        # A device is of no use with less.
        self._least = {r: round_unit(r, half) for r, half in self._halves.items()}
        keys = [key, *vertex.guarantee]
        self._stated = taints.stated(model, [key])
        self._tolerated = taints.stated(model, keys) | taints.unavoidable(model, keys)

    def decide(self, works: list[Work]) -> Coverage | Finding:
        model = self._model
        anywhere = {w: [g for g in self._groups if not model.is_barred(w, g)] for w in works}
        if self._groups and not any(anywhere.values()):
            return self._stopped(anywhere)
        refusals = {work: self._refusal(work) for work in works if anywhere[work]}
        if refusals and all(refusals.values()):
            return next(filter(None, refusals.values()))
        anywhere = {work: groups for work, groups in anywhere.items() if not refusals.get(work)}
        tolerated = {
            work: [g for g in groups if not taints.against(work, g, self._tolerated)]
            for work, groups in anywhere.items()
        }
        usable = {
            work: [g for g in groups if not self._tight(work, g, self._least)]
            for work, groups in tolerated.items()
        }
        if not (want := self._sure(usable)):
            return self._failure(usable, tolerated, anywhere)
        want, works = self._by_one_class(want)
        return Shortage(want, self._wanted).stranded(self._claim) or self._coverage(want, works)

    def _request(self, places: Places, *, guaranteed: bool) -> Request:
        # By rule 8, permanent work may be refused as a borrower, or in what a child is guaranteed.
        if not guaranteed or any(child.guarantee for child in self._vertex.children):
            places = {work: groups for work, groups in places.items() if not work.permanent}
        priority = max((work.priority for work in places if places[work]), default=0)
        if guaranteed and not powers_of(self._vertex.terms).reclaims_any:
            places = {w: groups for w, groups in places.items() if w.priority == priority} or places
        waiter = WaitingJob(self._vertex, guaranteed, priority)
        model, resource = self._model, self._resource
        limits = (
            a for w, groups in places.items() for g in groups for a in model.limits(w, g, resource)
        )
        is_local = all(a[2] == self._key for a in limits if model.is_shared(a, self._vertex))
        return Request(
            self._holdings_of(self._key if is_local else resource),
            waiter,
            places,
            self._key,
            self._amount,
        )

    def _sure(self, places: Places) -> Request | None:
        ways = (True,) if self._claim.claim is Claim.RECLAIMABLE else (True, False)
        wants = (self._request(places, guaranteed=way) for way in ways)
        return next((want for want in wants if want.is_sure), None)

    def _by_one_class(self, want: Request) -> tuple[Request, list[Work]]:
        """The classes of which any one gets all of it alike, or none."""
        alike: dict[Hashable, list[Work]] = defaultdict(list)
        for work, groups in want.places.items():
            limits = (self._limits(work, group) for group in groups)
            alike[*groups, *limits, is_kept_together(work), *self._rooms(work, {})].append(work)
        request = partial(self._request, guaranteed=want.waiter.guaranteed)
        kinds = [(request({w: want.places[w] for w in works}), works) for works in alike.values()]
        best_first = sorted(kinds, key=lambda kind: _merit(*kind), reverse=True)
        return next((kind for kind in best_first if kind[0].is_sure), (want, []))

    def _limits(self, work: Work, group: NodeGroup) -> frozenset[Account]:
        """Those that could matter: its own are left out if they have room for any such jobs."""
        model, needs = self._model, {**self._halves, self._resource: 1, SLOTS: 1}
        return frozenset(
            account
            for resource, each in needs.items()
            for account in model.limits(work, group, resource)
            if model.is_shared(account, self._vertex)
            or model.ceiling(account) < each * self._amount
        )

    def _rooms(self, work: Work, beside: Amounts, size: int = 0) -> list[float]:
        """How many tasks the ResourceQuotas of each namespace are sure to let run."""
        request = self._task(beside, size or self._unit)
        return admission.sure_tasks(
            self._model.quotas.rooms(self._vertex, work.class_name, request)
        )

    def _task(self, beside: Amounts, size: int) -> Amounts:
        return {self._resource: size} | {r: each * size for r, each in beside.items()}

    @cached_property
    def _unit(self) -> int:
        unit = round_unit(self._resource, self._amount)
        return 1 if self._amount % unit else unit

    def _refusal(self, work: Work) -> Finding | None:
        model, task = self._model, self._task(self._least, self._unit)
        rooms, tasks = model.quotas.rooms(self._vertex, work.class_name, task), self._amount
        if sum(admission.sure_tasks(rooms)) * self._unit < tasks:
            fits = sum(room.tasks for room in rooms) * self._unit >= tasks
            what = self._wanted + f", with {show_amounts(self._least)} for each" * bool(self._least)
            return admission.over_quota(model, rooms, what, self._claim, fits_alone=fits)
        return admission.crowded_out(model, work, task, self._claim)

    def _tight(self, work: Work, group: NodeGroup, beside: Amounts) -> tuple[Account, int] | None:
        """A limit on another resource that may leave too little, with what is needed of it."""
        for resource, each in beside.items():
            for account in self._model.limits(work, group, resource):
                under = (
                    g.capacity[self._resource] for g in self._groups if g.counts_for(account[2])
                )
                need = each * min(self._amount, sum(under))
                if not self._is_left(work, account, need):
                    return account, need
        return None

    def _is_left(self, work: Work, account: Account, need: int) -> bool:
        model, vertex = self._model, self._vertex
        if model.ceiling(account) < need or not model.is_shared(account, vertex):
            return model.ceiling(account) >= need
        holdings = self._holdings_of(account[2])
        stays = WaitingJob(vertex, self._is_owed, work.priority).judge(holdings)
        return others_leave(holdings, need, [account], vertex, stays)

    def _coverage(self, want: Request, works: list[Work]) -> Coverage | Finding:
        vertex, amount, some = self._vertex, self._amount, works or list(want.places)
        if not want.waiter.guaranteed and vertex.borrow_for is not None:
            cause = f"{vertex.name} may borrow no more once a loan has expired (`borrow_for`)"
            return self._claim.unknown(cause, f"guarantee it {self._wanted}")

        def is_allowed(beside: Amounts, size: int) -> bool:
            return all(
                sum(self._rooms(work, beside, size)) >= amount // size
                and not any(self._tight(work, group, beside) for group in want.places[work])
                for work in some
            )

        sure = task_sizes.sure_sizes(want) if works else ()
        sizes = list(takewhile(partial(is_allowed, {}), sure)) or [1]
        roomy = (
            size
            for size in (sizes if works and self._halves and want.fits_whole else ())
            if task_sizes.leaves_half_shares(want, size) and is_allowed(self._halves, size)
        )
        both = [size for size, same in zip(sizes, roomy, strict=False) if size == same]
        size, slots = (both or sizes)[-1], self._most_tasks(want, some)
        if slots is not None and slots * max(size, self._unit) < amount:
            return self._too_few_tasks(want, slots, size)
        hard = (
            taint for group in want.groups for taint in taints.against(some[0], group, self._stated)
        )
        in_one = max(self._rooms(some[0], self._halves if both else {})) * self._unit >= amount
        return Coverage(
            key=self._key,
            amount=amount,
            classes=tuple(work.task.class_name for work in works),
            task_size=size,
            beside=self._halves if both else {},
            most_tasks=slots,
            tolerates=tuple(taints.keys_of(hard)),
            gangs=bool(works) and in_one and not is_kept_together(some[0]),
        )

    def _most_tasks(self, want: Request, works: list[Work]) -> int | None:
        """What limits on `pods` are sure to leave. None if that is enough for the smallest."""
        model, enough = self._model, -(-self._amount // self._unit)
        most = enough
        for work in works:
            rooms = model.quotas.rooms(self._vertex, work.class_name, {SLOTS: 1})
            most = int(min(most, sum(admission.sure_tasks(rooms))))
            for account in {a for g in want.places[work] for a in model.limits(work, g, SLOTS)}:
                most = min(most, model.ceiling(account))
                while most and not self._is_left(work, account, most):
                    most //= 2
        return most if most < enough else None

    def _too_few_tasks(self, want: Request, slots: int, size: int) -> Finding:
        name, fix = self._vertex.name, "raise the limit on `pods`"
        works = list(want.places)
        limits = {a for w in works for g in want.places[w] for a in self._model.limits(w, g, SLOTS)}
        if shared := sorted(a for a in limits if self._model.is_shared(a, self._vertex)):
            return self._limited(works[0], shared[0], max(1, slots + 1))
        largest = max(n.allocatable.get(self._resource, 0) for g in want.groups for n in g.nodes)
        if slots * largest < self._amount:
            message = f"{name} may run {slots} pods, too few for {self._wanted}"
            return self._claim.refuted(message, fix)
        cause = (
            f"{name} may run {slots} pods, and others' work may leave places only for tasks of "
            f"{show_amount(self._resource, size)}"
        )
        return self._claim.unknown(cause, fix)

    def _stopped(self, places: Places) -> Finding:
        model, name = self._model, self._vertex.name
        stop = next(filter(None, (model.stop(work, self._groups[0]) for work in places)), None)
        message = f"{name} may not run any work that could use {self._wanted}"
        fix = "raise that" if stop else f"give {name} a class that may run where {self._key} is"
        shortage = Shortage(self._request(places, guaranteed=True), self._wanted)
        return self._claim.refuted(
            message + f": {stop}" * bool(stop), fix, partial(shortage.candidates, {})
        )

    def _failure(self, usable: Places, tolerated: Places, anywhere: Places) -> Finding:
        """The first condition without which it would be sure is to blame."""
        if usable != tolerated and (want := self._sure(tolerated)):
            for work, group, _ in want.routes:
                if tight := self._tight(work, group, self._least):
                    return self._limited(work, *tight)
        if self._model.overborrowed(self._key):
            cause = f"work that cannot be taken back holds {self._key} that is guaranteed to others"
            return self._claim.unknown(cause, "verify again once that work has ended")
        shortage = Shortage(self._request(tolerated, guaranteed=self._is_owed), self._wanted)
        if tolerated != anywhere and (want := self._sure(anywhere)):
            against = (t for w, g, _ in want.routes for t in taints.against(w, g, self._tolerated))
            keys = taints.keys_of(against)
            cause = f", as its jobs do not tolerate {show_names(keys)}"
            return shortage.suspicion(self._claim, cause, taints.remedy(keys))
        return shortage.suspicion(self._claim)

    def _limited(self, work: Work, account: Account, need: int) -> Finding:
        """By a limit on another resource: its own, or one that others can use up."""
        model, vertex, fix = self._model, self._vertex, loosening(account)
        needs = f"{self._wanted} needs at least {show_amount(account[2], need)}"
        if model.ceiling(account) < need:
            most = show_amount(account[2], model.ceiling(account))
            plays = tuple if account[0] == QUOTA else partial(self._plays, work, account, {})
            return self._claim.refuted(f"{needs}, but {show_limit(account)} is {most}", fix, plays)
        holdings = self._holdings_of(account[2])
        blockers = WaitingJob(vertex, self._is_owed, work.priority).blockers(holdings, account)
        full = no(call("may_post", blockers, need, model.ceiling(account)))
        case = holdings.fewest([full], outsiders(holdings, vertex)) or {}
        by = f" by {describe(holdings, case)}" if case else ""
        message = f"{needs}, and {show_limit(account)} can be used up{by}"
        fix += f", or limit the {account[2]} of each tenant that shares it"
        return self._claim.suspected(message, fix, partial(self._plays, work, account, case))

    def _plays(self, work: Work, account: Account, case: dict[Holding, int]) -> Iterator[Candidate]:
        def ask(builder: WorkloadBuilder, at: int) -> list[str]:
            return builder.ask(work, self._key, self._amount, self._groups, at, self._least)

        return kept_waiting(self._holdings_of(account[2]), case, work, ask)
