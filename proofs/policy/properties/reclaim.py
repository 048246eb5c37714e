"""Can a tenant always get an amount: its guarantee, or what `always_gets` expects?"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import partial
from itertools import takewhile

from apportion.core.state.rights import powers_of
from apportion.core.state.work import Work
from apportion.proofs.policy.counterexamples.workload import (
    is_kept_together,
)
from apportion.proofs.policy.findings import Finding, Property, Question
from apportion.proofs.policy.model import taints
from apportion.proofs.policy.model.holdings import HoldingsOf
from apportion.proofs.policy.model.policy_model import PolicyModel
from apportion.proofs.policy.model.requests import Places, Request, WaitingJob
from apportion.proofs.policy.properties import task_sizes
from apportion.proofs.policy.properties.coverage import describe_coverage
from apportion.proofs.policy.properties.other_limits import OtherLimits
from apportion.proofs.policy.properties.shortages import Shortage
from apportion.spec.model.amounts import Amounts, split_pool
from apportion.spec.model.cluster import SYSTEM_CRITICAL
from apportion.spec.model.tenants import Tenant
from apportion.spec.output.claims import Claim
from apportion.spec.output.units import show_names
from apportion.spec.output.verification import Coverage


def guarantees_reclaimable(model: PolicyModel, holdings_of: HoldingsOf) -> Iterator[Question]:
    """A guarantee that is only the sum of its children's is theirs to reclaim."""
    for name, vertex in model.tree.named.items():
        if any((vertex.terms.guarantee or {}).values()):
            works = [work for runner in model.runners(vertex) for work in model.probes[runner]]
            check = partial(gets, model, holdings_of, works, vertex.guarantee)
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


def _right_to_reclaim(tenant: Tenant) -> tuple[bool, bool]:
    powers = powers_of(tenant.terms)
    return powers.reclaims, powers.reclaims_any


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
        self._others = OtherLimits(model, holdings_of, claim, key, amount)
        keys = [key, *vertex.guarantee]
        self._stated = taints.stated(model, [key])
        self._tolerated = taints.stated(model, keys) | taints.unavoidable(model, keys)

    def decide(self, works: list[Work]) -> Coverage | Finding:
        model = self._model
        anywhere = {w: [g for g in self._others.groups if not model.is_barred(w, g)] for w in works}
        if not self._others.groups:
            message = f"no schedulable node has any {self._key}"
            return self._claim.refuted(message, "check the pool's labels and the resource's name")
        if not any(anywhere.values()):
            return self._stopped(anywhere)
        refusals = {work: self._others.refusal(work) for work in works if anywhere[work]}
        if refusals and all(refusals.values()):
            return next(filter(None, refusals.values()))
        anywhere = {work: groups for work, groups in anywhere.items() if not refusals.get(work)}
        tolerated = {
            work: [g for g in groups if not taints.against(work, g, self._tolerated)]
            for work, groups in anywhere.items()
        }
        usable = {
            work: [g for g in groups if not self._others.tight(work, g, self._others.least)]
            for work, groups in tolerated.items()
        }
        if not (want := self._sure(usable)):
            return self._failure(usable, tolerated, anywhere)
        is_own = all(work.tenant is self._vertex for work in want.places)
        want, works = self._by_one_class(want) if is_own else (want, [])
        return Shortage(want, self._others.wanted).stranded(self._claim) or self._coverage(
            want, works
        )

    def _request(self, places: Places, *, guaranteed: bool) -> Request:
        # By rule 8, permanent work may be refused as a borrower, or in what a child is guaranteed.
        if not guaranteed or any(child.guarantee for child in self._vertex.children):
            places = {work: groups for work, groups in places.items() if not work.permanent}
        able = [work for work in places if places[work]]
        tenant = max((work.tenant for work in able), key=_right_to_reclaim, default=self._vertex)
        if guaranteed and able:
            strongest = _right_to_reclaim(tenant)
            places = {w: places[w] for w in able if _right_to_reclaim(w.tenant) == strongest}
        priority = max((work.priority for work in places if places[work]), default=0)
        if guaranteed and not powers_of(tenant.terms).reclaims_any:
            places = {w: groups for w, groups in places.items() if w.priority == priority} or places
        waiter = WaitingJob(self._vertex, guaranteed, priority, tenant)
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
            limits = (self._others.that_matter(work, group) for group in groups)
            alike[*groups, *limits, is_kept_together(work), *self._others.rooms(work, {})].append(
                work
            )
        request = partial(self._request, guaranteed=want.waiter.guaranteed)
        kinds = [(request({w: want.places[w] for w in works}), works) for works in alike.values()]
        best_first = sorted(kinds, key=lambda kind: _merit(*kind), reverse=True)
        return next((kind for kind in best_first if kind[0].is_sure), (want, []))

    def _coverage(self, want: Request, works: list[Work]) -> Coverage | Finding:
        vertex, amount, some = self._vertex, self._amount, works or list(want.places)
        if not want.waiter.guaranteed and vertex.borrow_for is not None:
            cause = f"{vertex.name} may borrow no more once a loan has expired (`borrow_for`)"
            return self._claim.unknown(cause, f"guarantee it {self._others.wanted}")

        def is_allowed(beside: Amounts, size: int) -> bool:
            return all(
                sum(self._others.rooms(work, beside, size)) >= amount // size
                and not any(self._others.tight(work, group, beside) for group in want.places[work])
                for work in some
            )

        sure = task_sizes.sure_sizes(want) if works else ()
        sizes = list(takewhile(partial(is_allowed, {}), sure)) or [1]
        roomy = (
            size
            for size in (sizes if works and self._others.halves and want.fits_whole else ())
            if task_sizes.leaves_half_shares(want, size)
            and self._others.held_tasks(want, some[0], self._others.halves, size) >= amount // size
            and is_allowed(self._others.halves, size)
        )
        both = [size for size, same in zip(sizes, roomy, strict=False) if size == same]
        size, slots = (both or sizes)[-1], self._others.most_tasks(want, some)
        if slots is not None and (short := self._others.too_few_tasks(want, slots, size)):
            return short
        hard = (
            taint for group in want.groups for taint in taints.against(some[0], group, self._stated)
        )
        in_one = (
            max(self._others.rooms(some[0], self._others.halves if both else {}))
            * self._others.unit
            >= amount
        )
        # For a gang on both sides of the bounded pool's edge, no room can be held against promises.
        sides = {self._model.promises_in(group) for group in want.groups}
        straddles = self._model.policy.binds_promises and len(sides) > 1
        return Coverage(
            key=self._key,
            amount=amount,
            classes=tuple(work.task.class_name for work in works),
            task_size=size,
            beside=self._others.halves if both else {},
            most_tasks=slots,
            tolerates=tuple(taints.keys_of(hard)),
            gangs=bool(works)
            and in_one
            and want.fits_whole
            and not (is_kept_together(some[0]) or straddles),
        )

    def _stopped(self, places: Places) -> Finding:
        model, name = self._model, self._vertex.name
        stop = next(
            filter(None, (model.stop(work, self._others.groups[0]) for work in places)), None
        )
        message = f"{name} may not run any work that could use {self._others.wanted}"
        fix = "raise that" if stop else f"give {name} a class that may run where {self._key} is"
        shortage = Shortage(self._request(places, guaranteed=True), self._others.wanted)
        return self._claim.refuted(
            message + f": {stop}" * bool(stop), fix, partial(shortage.candidates, {})
        )

    def _failure(self, usable: Places, tolerated: Places, anywhere: Places) -> Finding:
        """The first condition without which it would be sure is to blame."""
        if usable != tolerated and (want := self._sure(tolerated)):
            for work, group, _ in want.routes:
                if tight := self._others.tight(work, group, self._others.least):
                    return self._others.limited(work, *tight)
        if self._model.overborrowed(self._key):
            cause = f"work that cannot be taken back holds {self._key} that is guaranteed to others"
            return self._claim.unknown(cause, "verify again once that work has ended")
        shortage = Shortage(
            self._request(tolerated, guaranteed=self._others.is_owed), self._others.wanted
        )
        if tolerated != anywhere and (want := self._sure(anywhere)):
            against = (t for w, g, _ in want.routes for t in taints.against(w, g, self._tolerated))
            keys = taints.keys_of(against)
            cause = f", as its jobs do not tolerate {show_names(keys)}"
            return shortage.suspicion(self._claim, cause, taints.remedy(keys))
        return shortage.suspicion(self._claim)
