"""The team's own assertions, under `expect:`."""

from collections.abc import Iterator
from functools import partial

from apportion.core.state.quota.accounts import asked
from apportion.core.state.work import Work
from apportion.proofs.policy.counterexamples.blockers import add_blockers
from apportion.proofs.policy.counterexamples.workload import HOUR, WorkloadBuilder, round_unit
from apportion.proofs.policy.findings import AllRun, Candidate, Finding, Property, Question
from apportion.proofs.policy.model.holdings import Holding, Holdings, HoldingsOf, Obstacle, sum_of
from apportion.proofs.policy.model.policy_model import PolicyModel
from apportion.proofs.policy.model.rights import EvictionRights
from apportion.proofs.policy.model.smt import Deadline, call, no
from apportion.proofs.policy.properties.reclaim import gets
from apportion.proofs.policy.properties.starts import StartCheck
from apportion.proofs.policy.properties.victims import never_evicted
from apportion.proofs.policy.properties.waits import WaitBounds
from apportion.spec.model.amounts import split_pool
from apportion.spec.model.policy import Expectation
from apportion.spec.model.tenants import Tenant
from apportion.spec.output.claims import Claim
from apportion.spec.output.units import show_amount, show_amounts, show_duration


def name_for(expectation: Expectation) -> str:
    if expectation.name:
        return expectation.name
    who = "/".join(filter(None, (expectation.tenant, expectation.class_name)))
    if expectation.never_evicted:
        return f"{who} is never evicted"
    if expectation.at_most:
        return f"{who} holds at most {show_amounts(expectation.at_most)}"
    if expectation.always_gets:
        return f"{who} always gets {show_amounts(expectation.always_gets)}"
    tasks = f"{expectation.tasks} x " * (expectation.tasks > 1)
    within = show_duration(expectation.starts_within or 0)
    return f"{who} starts {tasks}{show_amounts(expectation.request)} within {within}"


def _claim_of(expectation: Expectation) -> Claim:
    stated = (Claim.NEVER_EVICTED, Claim.AT_MOST, Claim.ALWAYS_GETS)
    return next((each for each in stated if getattr(expectation, each)), Claim.STARTS_WITHIN)


class Expectations:
    def __init__(
        self, rights: EvictionRights, waits: WaitBounds, holdings_of: HoldingsOf, clock: Deadline
    ) -> None:
        self._rights, self._waits, self._model = rights, waits, waits.model
        self._holdings_of, self._clock = holdings_of, clock

    def questions(self) -> Iterator[Question]:
        for each in self._model.policy.expect:
            tenant = self._model.tree.named.get(each.tenant or "")
            yield Property(_claim_of(each), name_for(each), tenant), partial(self._check, each)

    def _check(self, expectation: Expectation, claim: Property) -> Finding:
        model, wanted = self._model, expectation.class_name
        vertex = model.tree.named[expectation.tenant] if expectation.tenant else model.tree.root
        own = [
            work
            for runner in (model.runners(vertex) if vertex.depth else ())
            for work in model.probes[runner]
            if self._is_meant(expectation, work)
        ]
        below = [
            work
            for work in model.subjects
            if wanted in (None, work.class_name)
            and (not vertex.depth or vertex in work.tenant.path)
        ]
        is_own = expectation.starts_within is not None
        if (is_own or expectation.always_gets) and own and own[0].tenant not in model.inhabited:
            cause = f"{vertex.name} has no namespace and no queue, so it runs no work"
            return claim.refuted(cause, "give it one")
        if not own and (is_own or not below):  # Or a slip of the pen would be proved.
            who = f"{vertex.name} may not" if vertex.depth else "no tenant may"
            what = f"work of the class {wanted}" if wanted else "work without a class"
            return claim.refuted(f"{who} run {what}", "name a class that it may use")
        if expectation.never_evicted:
            return never_evicted(self._rights, below, claim)
        if expectation.at_most:
            return self._at_most(vertex, below, expectation, claim)
        if expectation.always_gets:
            return gets(model, self._holdings_of, own, expectation.always_gets, claim)
        request = {resource: amount for resource, amount in expectation.request.items() if amount}
        within = expectation.starts_within or 0
        terms = request, expectation.tasks, within
        findings = [
            StartCheck(self._waits, self._holdings_of, self._clock, work, *terms).check(claim)
            for work in {work.tenant: work for work in reversed(own)}.values()
        ]
        return max(
            findings, key=lambda each: (each.result.verdict != "proved", each.result.bound or 0)
        )

    def _is_meant(self, expectation: Expectation, work: Work) -> bool:
        """A job that must start in time and names no class has its tenant's default."""
        model, wanted = self._model, expectation.class_name
        if expectation.starts_within is not None and wanted is None:
            wanted = model.tree.class_in(work.tenant.name, None, model.cluster.default_class)
        return wanted in (None, work.class_name)

    def _at_most(
        self, vertex: Tenant, works: list[Work], expectation: Expectation, claim: Property
    ) -> Finding:
        model, counted = self._model, set(self._model.forms(*works))
        for key, most in expectation.at_most.items():
            resource, fix = split_pool(key)[0], _capping(vertex, expectation, key)
            if (now := _held_now(model, vertex, expectation.class_name, key)) > most:
                return claim.refuted(f"{vertex.name} holds {show_amount(key, now)} now", fix)
            # The counted work is marked as sheltered, so that no other stands in for it.
            holdings = Holdings(
                model,
                resource,
                self._clock,
                lambda work, _, __: Obstacle(work.permanent, False, work in counted),
            )
            variables = [
                s for s in holdings.variables if s.work in counted and s.sort.group.counts_for(key)
            ]
            over = no(call("may_post", 0, sum_of(variables), most))
            if (case := holdings.fewest([over], variables)) is not None:
                just = call(
                    "=", sum_of(variables), most + round_unit(resource, sum(case.values()) - most)
                )
                case = holdings.fewest([just], variables) or case
                message = f"{vertex.name} can hold {show_amount(key, sum(case.values()))}"
                quotas = (name for each in works for name in model.quotas.of(each.tenant))
                if scoped := sorted(model.dump.cluster.quota_scopes.keys() & quotas):
                    cause = f"a pod may be outside the scope of the ResourceQuota {scoped[0]}"
                    return claim.unknown(cause, fix)
                return claim.suspected(message, fix, partial(_all_at_once, holdings, case))
        return claim.proved(
            f"{vertex.name} never holds more than {show_amounts(expectation.at_most)}"
        )


def _capping(vertex: Tenant, expectation: Expectation, key: str) -> str:
    where = f"class_limits.{expectation.class_name}" if expectation.class_name else "limit"
    return f"set the `{where}` of {vertex.name} to {show_amount(key, expectation.at_most[key])}"


def _held_now(model: PolicyModel, vertex: Tenant, class_name: str | None, key: str) -> int:
    dump = model.dump
    return sum(
        asked(work.request, key, dump.nodes.pools(work.node))
        for work in dump.staying
        if class_name in (None, work.class_name) and not work.system
        if any(above.name == vertex.name for above in work.tenant.path)
    )


def _all_at_once(holdings: Holdings, case: dict[Holding, int]) -> Iterator[Candidate]:
    builder = WorkloadBuilder(holdings.model)
    add_blockers(holdings, case, builder, HOUR)
    yield Candidate(tuple(builder.jobs), AllRun())
