"""Why a request for an amount can stay unmet, what would mend that, and workloads that show it."""

from collections.abc import Iterator
from functools import partial

from apportion.core.state.quota.accounts import HEADROOM, NODE, QUOTA, Account
from apportion.core.state.work import Work
from apportion.proofs.policy.counterexamples.blockers import describe, kept_waiting, settled_after
from apportion.proofs.policy.counterexamples.workload import WorkloadBuilder
from apportion.proofs.policy.findings import Candidate, Finding, Property, Starves
from apportion.proofs.policy.model.holdings import Holding
from apportion.proofs.policy.model.policy_model import eviction_allowance, is_plain
from apportion.proofs.policy.model.requests import Request
from apportion.proofs.policy.model.stranding import Stranding, strandings
from apportion.spec.model.tenants import common_depth
from apportion.spec.output.units import show_amount, show_names


def show_limit(account: Account) -> str:
    kind, owner, _ = account
    if kind == HEADROOM:
        return f"what the `headroom` of {owner} leaves"
    return f"the {'ResourceQuota' if kind == QUOTA else 'limit'} of {owner}"


def loosening(account: Account) -> str:
    is_headroom = account[0] == HEADROOM
    return (
        f"lower the `headroom` of {account[1]}" if is_headroom else f"raise {show_limit(account)}"
    )


class Shortage:
    def __init__(self, want: Request, wanted: str) -> None:
        """`wanted` has the amount in words."""
        self._want, self._wanted = want, wanted
        self._holdings, self._model = want.holdings, want.holdings.model
        self._vertex = want.waiter.vertex

    def suspicion(self, claim: Property, cause: str = "", fix: str = "") -> Finding:
        """A `cause` is added to what is in the way, and a `fix` replaces the usual one."""
        if self._want.routes and self._want.most_alone < self._want.amount:
            most = show_amount(self._want.key, self._want.most_alone)
            message = f"{self._vertex.name} cannot get {self._wanted}: at most {most} is open to it"
            return claim.refuted(
                message + cause, fix or self._fix({}), partial(self.candidates, {})
            )
        message = f"{self._vertex.name} can be kept from {self._wanted}{cause}"
        return claim.doubted(message, partial(self._inquire, cause, fix))

    def _inquire(self, cause: str, fix: str, claim: Property) -> Finding:
        name, case = self._vertex.name, self._want.case() or {}
        if case:
            message = f"{name} can be kept from {self._wanted} by {describe(self._holdings, case)}"
            if not all(each.sort.kind.lasts for each in case):
                message += ", until work ends that it has no right to take back"
        else:
            message = f"{name} cannot get {self._wanted} even when nothing else runs"
        fix = fix or self._fix(case)
        return claim.suspected(message + cause, fix, partial(self.candidates, case))

    def candidates(self, case: dict[Holding, int]) -> Iterator[Candidate]:
        want = self._want

        def ask(work: Work, builder: WorkloadBuilder, at: int) -> list[str]:
            return builder.ask(work, want.key, want.amount, want.places[work], at)

        for work in dict.fromkeys([work for work, _, _ in want.routes] or list(want.places)[:1]):
            yield from kept_waiting(self._holdings, case, work, partial(ask, work))

    def stranded(self, claim: Property) -> Finding | None:
        """The devices are there, but others can keep the CPU or memory that they should bring."""
        want = self._want
        for each in strandings(self._model, self._vertex, self._holdings.resource, want.groups):
            if not want.nodes_keep(want.amount + each.devices):
                names = show_names([tenant.name for tenant in each.excesses])
                message = (
                    f"{self._vertex.name} can be kept from {self._wanted} by {names}, whose work "
                    f"can keep the {each.resource} of those nodes"
                )
                fix = f"limit the {each.resource} of {names} on those nodes"
                return claim.suspected(message, fix, partial(self._strand, each))
        return None

    def _strand(self, stranding: Stranding) -> Iterator[Candidate]:
        want, model, resource = self._want, self._model, stranding.resource
        builder = WorkloadBuilder(model)
        for tenant, (amount, _) in stranding.excesses.items():
            below = (w for w in model.works if tenant in w.tenant.path and model.lasts(w))
            if work := min(below, key=lambda w: (not is_plain(w), w.permanent), default=None):
                groups, first = (
                    [g for g in model.places(work) if g in want.groups],
                    len(builder.jobs),
                )
                builder.fill(work, resource, amount, [node for g in groups for node in g.nodes])
                builder.entrench(first, work, None, want.groups[0])
        work, share = want.routes[0][0], {resource: stranding.share}
        wanted = builder.ask(work, want.key, want.amount, want.groups, model.policy.tick, share)
        until = settled_after(model, model.works) if any(w.may_yield for w in model.works) else None
        yield Candidate(tuple(builder.jobs), Starves(tuple(wanted)), until=until)

    def _fix(self, case: dict[Holding, int]) -> str:
        want, vertex, key = self._want, self._vertex, self._want.key
        if not want.waiter.guaranteed:
            return f"raise the guarantee of {vertex.name} to {show_amount(key, want.amount)}"
        is_borrowed = any(h.work and h.sort.standing <= common_depth(h.owner, vertex) for h in case)
        runner = want.waiter.tenant or vertex
        if is_borrowed and runner.terms.reclaims in ("never", "lower"):
            theirs = " (in Kueue, `reclaimWithinCohort: Any`)" * self._model.is_imported
            return f"give {runner.name} `reclaims: any`{theirs}; it has `{runner.terms.reclaims}`"
        limits = sorted({a for _, _, accounts in want.routes for a in accounts if a[0] != NODE})
        held = {a: sum(n for holding, n in case.items() if a in holding.accounts) for a in limits}
        tight = [a for a in limits if self._holdings.ceiling(a) < want.amount + held[a]]
        largest = sorted(case, key=lambda holding: -case[holding])[:1]
        fixes = [*(_dislodging(holding, key) for holding in largest), *map(loosening, tight)]
        return ", or ".join([*fixes, f"lower the guarantee of {vertex.name}"])


def _dislodging(holding: Holding, key: str) -> str:
    work, owner, guarantor = holding.work, holding.owner, holding.guarantor
    if work and guarantor is not owner and eviction_allowance(work) is not None:
        return f"remove the `eviction_budget` over {owner.name}, or limit it to its guarantee"
    if work and guarantor is not owner and holding.sort.kind.permanent:
        return f"make the class {(holding.mate or work).class_name} preemptible"
    if not guarantor.depth or key not in guarantor.guarantee:
        whose = guarantor if guarantor.depth else owner
        return f"list {key} in the guarantee or the limit of {whose.name}"
    return f"lower the guarantee of {guarantor.name}"
