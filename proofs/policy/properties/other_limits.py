"""What an amount needs beside itself: CPU, memory and pods, under limits and quotas."""

from collections.abc import Iterator
from functools import cached_property, partial

from msgspec.structs import replace

from apportion.core.state.quota.accounts import QUOTA, Account
from apportion.core.state.quota.standing import device_key
from apportion.core.state.work import Work
from apportion.proofs.policy.counterexamples.blockers import describe, kept_waiting
from apportion.proofs.policy.counterexamples.workload import (
    WorkloadBuilder,
    round_unit,
)
from apportion.proofs.policy.findings import Candidate, Finding, Property
from apportion.proofs.policy.model.holdings import Holding, HoldingsOf
from apportion.proofs.policy.model.node_groups import NodeGroup
from apportion.proofs.policy.model.policy_model import PolicyModel
from apportion.proofs.policy.model.requests import Request, WaitingJob, outsiders
from apportion.proofs.policy.model.smt import call, no
from apportion.proofs.policy.model.spare_room import others_leave
from apportion.proofs.policy.properties import admission, task_sizes
from apportion.proofs.policy.properties.shortages import loosening, show_limit
from apportion.spec.model.amounts import SLOTS, Amounts, is_device, split_pool
from apportion.spec.output.claims import Claim
from apportion.spec.output.units import show_amount, show_amounts


class OtherLimits:
    def __init__(
        self, model: PolicyModel, holdings_of: HoldingsOf, claim: Property, key: str, amount: int
    ) -> None:
        self._model, self._holdings_of, self._claim = model, holdings_of, claim
        self._key, self._amount, self._resource = key, amount, split_pool(key)[0]
        self._vertex = vertex = claim.tenant or model.tree.root
        self.is_owed = claim.claim is Claim.RECLAIMABLE or amount <= vertex.promised(key)
        of_what = " of its guarantee" * (claim.claim is Claim.RECLAIMABLE)
        self.wanted = show_amount(key, amount) + of_what
        self.groups = [group for group in model.open_groups if group.offers(key)]
        self.halves = task_sizes.half_shares(self.groups, self._resource)
        # A device is of no use with less.
        self.least = {r: round_unit(r, half) for r, half in self.halves.items()}

    def that_matter(self, work: Work, group: NodeGroup) -> frozenset[Account]:
        """Those that could matter: its own are left out if they have room for any such jobs."""
        model, needs = self._model, {**self.halves, self._resource: 1, SLOTS: 1}
        return frozenset(
            account
            for resource, each in needs.items()
            for account in model.limits(work, group, resource)
            if model.is_shared(account, self._vertex)
            or model.ceiling(account) < each * self._amount
        )

    def rooms(self, work: Work, beside: Amounts, size: int = 0) -> list[float]:
        """How many tasks the ResourceQuotas of each namespace are sure to let run."""
        request = self._task(beside, size or self.unit)
        return admission.sure_tasks(self._model.quotas.rooms(work.tenant, work.class_name, request))

    def _task(self, beside: Amounts, size: int) -> Amounts:
        return {self._resource: size} | {r: each * size for r, each in beside.items()}

    @cached_property
    def unit(self) -> int:
        unit = round_unit(self._resource, self._amount)
        return 1 if self._amount % unit else unit

    def refusal(self, work: Work) -> Finding | None:
        model, task = self._model, self._task(self.least, self.unit)
        rooms, tasks = model.quotas.rooms(work.tenant, work.class_name, task), self._amount
        if sum(admission.sure_tasks(rooms)) * self.unit < tasks:
            fits = sum(room.tasks for room in rooms) * self.unit >= tasks
            what = self.wanted + f", with {show_amounts(self.least)} for each" * bool(self.least)
            return admission.over_quota(model, rooms, what, self._claim, fits_alone=fits)
        return admission.crowded_out(model, work, task, self._claim)

    def tight(self, work: Work, group: NodeGroup, beside: Amounts) -> tuple[Account, int] | None:
        """A limit on another resource that may leave too little, with what is needed of it."""
        for resource, each in beside.items():
            for account in self._model.limits(work, group, resource):
                under = (
                    g.capacity[self._resource] for g in self.groups if g.counts_for(account[2])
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
        stays = WaitingJob(vertex, self.is_owed, work.priority, work.tenant).judge(holdings)
        return others_leave(holdings, need, [account], vertex, stays)

    def held_tasks(self, want: Request, work: Work, beside: Amounts, size: int) -> int:
        """How many such tasks the guarantee holds, by all that they weigh but this resource."""
        guarantees, most = self._model.state.guarantees, self._amount
        task, sizes = (
            replace(work, request={**self._task(beside, size), SLOTS: 1}),
            guarantees.sizes(self._vertex),
        )
        for group in want.groups if want.waiter.guaranteed else ():
            for key, load in guarantees.load([(task, group.index)]).items():
                if key in sizes and split_pool(device_key(key))[0] != self._resource:
                    most = min(most, sizes[key] // load)
        return most

    def most_tasks(self, want: Request, works: list[Work]) -> int | None:
        """What the guarantee and limits on `pods` leave. None if that is enough for any."""
        model, enough = self._model, -(-self._amount // self.unit)
        most = min(enough, self.held_tasks(want, works[0], {}, self.unit))
        for work in works:
            rooms = model.quotas.rooms(work.tenant, work.class_name, {SLOTS: 1})
            most = int(min(most, sum(admission.sure_tasks(rooms))))
            for account in {a for g in want.places[work] for a in model.limits(work, g, SLOTS)}:
                most = min(most, model.ceiling(account))
                while most and not self._is_left(work, account, most):
                    most //= 2
        return most if most < enough else None

    def too_few_tasks(self, want: Request, slots: int, size: int) -> Finding | None:
        """Of CPU or memory, no size of task is promised beyond what fits the gaps."""
        name, fix = self._vertex.name, "raise its limit, quota or guarantee of `pods`"
        largest = max(n.allocatable.get(self._resource, 0) for g in want.groups for n in g.nodes)
        if slots * (size if is_device(self._resource) else largest) >= self._amount:
            return None
        works = list(want.places)
        limits = {a for w in works for g in want.places[w] for a in self._model.limits(w, g, SLOTS)}
        if shared := sorted(a for a in limits if self._model.is_shared(a, self._vertex)):
            return self.limited(works[0], shared[0], max(1, slots + 1))
        if slots * largest < self._amount:
            message = f"{name} is sure of only {slots} pods, too few for {self.wanted}"
            return self._claim.refuted(message, fix)
        cause = (
            f"{name} is sure of only {slots} pods, and others' work may leave places only for "
            f"tasks of {show_amount(self._resource, size)}"
        )
        return self._claim.unknown(cause, fix)

    def limited(self, work: Work, account: Account, need: int) -> Finding:
        """By a limit on another resource: its own, or one that others can use up."""
        model, vertex, fix = self._model, self._vertex, loosening(account)
        needs = f"{self.wanted} needs at least {show_amount(account[2], need)}"
        if model.ceiling(account) < need:
            most = show_amount(account[2], model.ceiling(account))
            plays = tuple if account[0] == QUOTA else partial(self._plays, work, account, {})
            return self._claim.refuted(f"{needs}, but {show_limit(account)} is {most}", fix, plays)
        holdings = self._holdings_of(account[2])
        blockers = WaitingJob(vertex, self.is_owed, work.priority, work.tenant).blockers(
            holdings, account
        )
        full = no(call("may_post", blockers, need, model.ceiling(account)))
        case = holdings.fewest([full], outsiders(holdings, vertex)) or {}
        by = f" by {describe(holdings, case)}" if case else ""
        message = f"{needs}, and {show_limit(account)} can be used up{by}"
        fix += f", or limit the {account[2]} of each tenant that shares it"
        return self._claim.suspected(message, fix, partial(self._plays, work, account, case))

    def _plays(self, work: Work, account: Account, case: dict[Holding, int]) -> Iterator[Candidate]:
        def ask(builder: WorkloadBuilder, at: int) -> list[str]:
            return builder.ask(work, self._key, self._amount, self.groups, at, self.least)

        return kept_waiting(self._holdings_of(account[2]), case, work, ask)
