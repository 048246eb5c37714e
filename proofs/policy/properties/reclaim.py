"""Can a tenant always get an amount: its guarantee, or what `always_gets` expects?"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from apportion.core.state.quota.accounts import HEADROOM, NODE, Account
from apportion.core.state.rights import powers_of
from apportion.core.state.work import Work
from apportion.proofs.policy.counterexamples.blockers import (
    WaitingJob,
    add_blockers,
    as_of_now,
    describe,
    outsiders,
)
from apportion.proofs.policy.counterexamples.workload import WorkloadBuilder
from apportion.proofs.policy.findings import Candidate, Finding, Property, Starves
from apportion.proofs.policy.model.holdings import Holding, Holdings, HoldingsOf, is_plain
from apportion.proofs.policy.model.policy_model import NodeGroup, PolicyModel, is_spared
from apportion.proofs.policy.model.smt import Deadline, call, plus, some
from apportion.proofs.policy.model.spare_room import others_leave
from apportion.proofs.policy.model.stranding import Stranding, strandings
from apportion.spec.model.amounts import Amounts, is_device, split_pool
from apportion.spec.model.tenants import Tenant, common_depth
from apportion.spec.output.units import show_amount, show_amounts, show_names


@dataclass(frozen=True)
class _Request:
    """An amount for a waiting job, in any of some classes."""

    holdings: Holdings
    waiter: WaitingJob
    works: list[Work]
    key: str
    amount: int

    @property
    def groups(self) -> list[NodeGroup]:
        return [group for group in self.holdings.groups if group.counts_for(self.key)]

    def routes(self) -> list[tuple[Work, NodeGroup, frozenset[Account]]]:
        """Each way to get some, with the accounts on it. Of equal ways, the strongest class's."""
        holdings, vertex, found = self.holdings, self.waiter.vertex, []
        for group in self.groups:
            held = group.keys(vertex.guarantee, holdings.resource)
            if held or not self.waiter.guaranteed:
                works = [w for w in self.works if not holdings.model.is_barred(w, group)]
                works.sort(key=lambda w: (is_plain(w), w.permanent, w.preempts, w.priority))
                ways = {holdings.accounts(work, group): work for work in works}
                found += [
                    (work, group, accounts)
                    for accounts, work in ways.items()
                    if not any(fewer < accounts for fewer in ways)
                ]
        return found

    def shortfall(self) -> str:
        """What is left unmet once each route in turn has given what it can."""
        holdings, vertex = self.holdings, self.waiter.vertex
        taken: dict[Account | str, list[str]] = defaultdict(list)
        lets: list[tuple[str, str]] = []
        left = str(self.amount)
        for _, group, accounts in self.routes():
            ceilings: dict[Account | str, int] = {a: holdings.ceiling(a) for a in sorted(accounts)}
            for account in sorted(accounts - taken.keys()):
                taken[account].append(self.waiter.blockers(holdings, account))
            if self.waiter.guaranteed:
                ceilings |= {
                    k: vertex.guarantee[k] for k in group.keys(vertex.guarantee, holdings.resource)
                }
            part = left
            for place, ceiling in ceilings.items():
                unmet = call("unmet", plus([*taken[place], part]), part, ceiling)
                lets.append((f"part{len(lets)}", call("-", part, unmet)))
                part = lets[-1][0]
            for place in ceilings:
                taken[place].append(part)
            left = call("-", left, part)
        return "".join(f"(let (({name} {term})) " for name, term in lets) + left + ")" * len(lets)

    def is_sure(self) -> bool:
        return self._fits_whole() or not self.holdings.ask.is_possible(some(self.shortfall()))

    def _fits_whole(self) -> bool:
        """Enough for `is_sure`, and linear: all of it fits every limit, and the nodes together."""
        holdings, guarantee = self.holdings, self.waiter.vertex.guarantee
        ways = {group: accounts for _, group, accounts in self.routes()}
        keys = (key for group in ways for key in group.keys(guarantee, holdings.resource))
        if not ways or any(guarantee[key] < self.amount for key in keys):
            return False
        rooms = [holdings.room(group) for group in ways]
        limits = sorted(frozenset().union(*ways.values()).difference(rooms))
        vertex, stays = self.waiter.vertex, self.waiter.judge(holdings)
        together = (rooms, *([limit] for limit in limits))
        return all(
            others_leave(holdings, self.amount, each, vertex, stays, self.key) for each in together
        )

    def stranded(self, claim: Property, of_what: str) -> Finding | None:
        """The devices are there, but others can keep the CPU or memory that they should bring."""
        holdings, vertex = self.holdings, self.waiter.vertex
        groups = list(dict.fromkeys(group for _, group, _ in self.routes()))
        rooms, stays = list(map(holdings.room, groups)), self.waiter.judge(holdings)
        for each in strandings(holdings.model, vertex, holdings.resource, groups):
            if not others_leave(holdings, self.amount + each.devices, rooms, vertex, stays):
                names = show_names([tenant.name for tenant in each.excesses])
                message = (
                    f"{vertex.name} can be kept from {show_amount(self.key, self.amount)}{of_what}"
                    f" by {names}, whose work can keep the {each.resource} of those nodes"
                )
                fix = f"limit the {each.resource} of {names} on those nodes"
                return claim.suspected(message, fix, partial(self._strand, each, groups))
        return None

    def _strand(self, stranding: Stranding, groups: list[NodeGroup]) -> Iterator[Candidate]:
        model, resource = self.holdings.model, stranding.resource
        builder = WorkloadBuilder(model)
        for tenant, (amount, _) in stranding.excesses.items():
            below = (w for w in model.works if tenant in w.tenant.path and model.lasts(w))
            if work := min(below, key=lambda w: (not is_plain(w), w.permanent), default=None):
                nodes = [node for g in model.places(work) if g in groups for node in g.nodes]
                builder.fill(work, resource, amount, nodes)
        work, share = self.routes()[0][0], {resource: stranding.share}
        wanted = builder.ask(work, self.key, self.amount, groups, model.policy.tick, share)
        yield Candidate(tuple(builder.jobs), Starves(tuple(wanted)))

    def case(self) -> dict[Holding, int] | None:
        """One that lasts, if there is any."""
        others = outsiders(self.holdings, self.waiter.vertex)
        facts = [some(self.shortfall())]
        case = self.holdings.fewest(
            facts, [holding for holding in others if holding.sort.kind.lasts]
        )
        return self.holdings.fewest(facts, others) if case is None else case

    def candidates(self, case: dict[Holding, int]) -> Iterator[Candidate]:
        routes = self.routes()
        if not all(holding.sort.kind.lasts for holding in case):
            return
        for work in dict.fromkeys([work for work, _, _ in routes] or self.works[:1]):
            builder = WorkloadBuilder(self.holdings.model)
            at = add_blockers(self.holdings, case, builder)
            wanted = builder.ask(work, self.key, self.amount, self.groups, at)
            yield Candidate(tuple(builder.jobs), Starves(tuple(wanted)))

    def suspicion(self, claim: Property, of_what: str) -> Finding:
        wanted = f"{show_amount(self.key, self.amount)}{of_what}"
        name, model, groups = self.waiter.vertex.name, self.holdings.model, self.groups
        if groups and not any(set(model.places(work)) & set(groups) for work in self.works):
            stop = next(filter(None, (model.stop(work, groups[0]) for work in self.works)), None)
            message = f"{name} may not run any work that could use {wanted}"
            fix = "raise that" if stop else f"give {name} a class that may run where {self.key} is"
            return claim.refuted(
                message + f": {stop}" * bool(stop), fix, partial(self.candidates, {})
            )
        return claim.doubted(f"{name} can be kept from {wanted}", partial(self._inquire, wanted))

    def _inquire(self, wanted: str, claim: Property) -> Finding:
        name, case = self.waiter.vertex.name, self.case() or {}
        if case:
            message = f"{name} can be kept from {wanted} by {describe(self.holdings, case)}"
        else:
            message = f"{name} cannot get {wanted} even when nothing else runs"
        return claim.suspected(message, self._fix(case), partial(self.candidates, case))

    def _fix(self, case: dict[Holding, int]) -> str:
        vertex, key = self.waiter.vertex, self.key
        if not self.waiter.guaranteed:
            return f"raise the guarantee of {vertex.name} to {show_amount(key, self.amount)}"
        is_borrowed = any(h.work and h.sort.standing <= common_depth(h.owner, vertex) for h in case)
        if is_borrowed and vertex.terms.reclaims in ("never", "lower"):
            return f"give {vertex.name} `reclaims: any`; it has `{vertex.terms.reclaims}`"
        limits = sorted({a for _, _, accounts in self.routes() for a in accounts if a[0] != NODE})
        held = {a: sum(n for holding, n in case.items() if a in holding.accounts) for a in limits}
        tight = [a for a in limits if self.holdings.ceiling(a) < self.amount + held[a]]
        fixes = []
        for holding in sorted(case, key=lambda holding: -case[holding])[:1]:
            if holding.work and is_spared(holding.work) and holding.guarantor is not holding.owner:
                fixes.append(f"raise the `eviction_budget` over {holding.owner.name}")
            elif holding.work and holding.work.permanent and holding.guarantor is not holding.owner:
                fixes.append(f"make the class {holding.work.class_name} preemptible")
            elif not holding.guarantor.depth or key not in holding.guarantor.guarantee:
                owner = holding.guarantor if holding.guarantor.depth else holding.owner
                fixes.append(f"list {key} in the guarantee or the limit of {owner.name}")
            else:
                fixes.append(f"lower the guarantee of {holding.guarantor.name}")
        fixes += (
            f"lower the `headroom` of {a[1]}" if a[0] == HEADROOM else f"raise the limit of {a[1]}"
            for a in tight
        )
        return ", or ".join([*fixes, f"lower the guarantee of {vertex.name}"])


def _as_guaranteed(
    holdings_of: HoldingsOf, vertex: Tenant, works: list[Work], key: str, amount: int
) -> _Request:
    highest = max((work.priority for work in works), default=0)
    if not powers_of(vertex.terms).reclaims_any:
        works = [work for work in works if work.priority == highest]
    waiter = WaitingJob(vertex, True, highest)
    return _Request(holdings_of(split_pool(key)[0]), waiter, works, key, amount)


def _gets(vertex: Tenant, amounts: Amounts) -> str:
    has_devices = any(is_device(split_pool(key)[0]) for key in amounts)
    which = ", for jobs within its devices' share of CPU and memory" * has_devices
    below = ", counting what the tenants below it hold or keep private" * bool(vertex.children)
    return f"{vertex.name} can always get {show_amounts(amounts)}{which}{below}"


def guarantees_reclaimable(model: PolicyModel, holdings_of: HoldingsOf) -> Iterator[Finding]:
    """A guarantee that is only the sum of its children's is theirs to reclaim."""

    def check(vertex: Tenant, claim: Property) -> Finding:
        for key, amount in vertex.guarantee.items():
            want = _as_guaranteed(holdings_of, vertex, model.probes[vertex], key, amount)
            if amount and not want.is_sure():
                return want.suspicion(claim, " of its guarantee")
            if amount and (finding := want.stranded(claim, " of its guarantee")):
                return finding
        return claim.proved(_gets(vertex, vertex.guarantee))

    for name, vertex in model.tree.named.items():
        if any((vertex.terms.guarantee or {}).values()):
            yield Property("guarantee-reclaimable", name).decide(partial(check, vertex))


def always_gets(
    model: PolicyModel,
    holdings_of: HoldingsOf,
    clock: Deadline,
    vertex: Tenant,
    works: list[Work],
    amounts: Amounts,
    claim: Property,
) -> Finding:
    """By its guarantee; or else by what others cannot hold, or hold at a lower priority."""
    for key, amount in amounts.items():
        want = _as_guaranteed(holdings_of, vertex, works, key, amount)
        if not amount:
            continue
        if not want.is_sure():
            borrowing = _as_borrower(model, clock, vertex, works, key, amount) if works else None
            if not borrowing or borrowing.works[0].permanent or not borrowing.is_sure():
                is_owed = amount <= vertex.promised(key)
                return (want if is_owed else borrowing or want).suspicion(claim, "")
            want = borrowing
        if finding := want.stranded(claim, ""):
            return finding
    return claim.proved(_gets(vertex, amounts))


def _as_borrower(
    model: PolicyModel, clock: Deadline, vertex: Tenant, works: list[Work], key: str, amount: int
) -> _Request:
    best = max(works, key=lambda work: (not work.permanent, work.preempts, work.priority))
    waiter = WaitingJob(vertex, False, best.priority, best.preempts)
    return _Request(as_of_now(model, split_pool(key)[0], clock), waiter, [best], key, amount)
