"""The team's own assertions, under `expect:`."""

from collections.abc import Iterator
from functools import partial

from apportion.core.state.work import Work
from apportion.proofs.policy.counterexamples.blockers import add_blockers
from apportion.proofs.policy.counterexamples.workload import HOUR, WorkloadBuilder, round_unit
from apportion.proofs.policy.findings import AllRun, Candidate, Finding, Property
from apportion.proofs.policy.model.holdings import Holding, Holdings, HoldingsOf, Obstacle, sum_of
from apportion.proofs.policy.model.rights import EvictionRights
from apportion.proofs.policy.model.smt import Deadline, call, no
from apportion.proofs.policy.properties.reclaim import always_gets
from apportion.proofs.policy.properties.starts import StartCheck
from apportion.proofs.policy.properties.victims import never_evicted
from apportion.proofs.policy.properties.waits import WaitBounds
from apportion.spec.model.amounts import split_pool
from apportion.spec.model.policy import Expectation
from apportion.spec.model.tenants import Tenant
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


class Expectations:
    def __init__(
        self, rights: EvictionRights, waits: WaitBounds, holdings_of: HoldingsOf, clock: Deadline
    ) -> None:
        self._rights, self._waits, self._model = rights, waits, waits.model
        self._holdings_of, self._clock = holdings_of, clock

    def findings(self) -> Iterator[Finding]:
        for expectation in self._model.policy.expect:
            yield Property("expect", name_for(expectation)).decide(
                partial(self._check, expectation)
            )

    def _check(self, expectation: Expectation, claim: Property) -> Finding:
        model, wanted = self._model, expectation.class_name
        vertex = model.tree.named[expectation.tenant] if expectation.tenant else model.tree.root
        if expectation.starts_within is not None and wanted is None:
            wanted = model.tree.class_in(vertex.name, None, model.cluster.default_class)
        own = [work for work in model.probes.get(vertex, ()) if wanted in (None, work.class_name)]
        below = [
            work
            for work in model.subjects
            if wanted in (None, work.class_name)
            and (not vertex.depth or vertex in work.tenant.path)
        ]
        if not own and not below:  # Or a slip of the pen would be proved.
            who = f"{vertex.name} may not" if vertex.depth else "no tenant may"
            what = f"work of the class {wanted}" if wanted else "work without a class"
            return claim.refuted(f"{who} run {what}", "name a class that it may use")
        if expectation.never_evicted:
            return never_evicted(self._rights, below, claim)
        if expectation.at_most:
            return self._at_most(vertex, below, expectation, claim)
        if expectation.always_gets:
            amounts = expectation.always_gets
            return always_gets(model, self._holdings_of, self._clock, vertex, own, amounts, claim)
        request = {resource: amount for resource, amount in expectation.request.items() if amount}
        within = expectation.starts_within or 0
        starter = StartCheck(self._waits, self._clock, own[0], request, expectation.tasks, within)
        return starter.check(claim)

    def _at_most(
        self, vertex: Tenant, works: list[Work], expectation: Expectation, claim: Property
    ) -> Finding:
        model, counted = self._model, set(self._model.forms(*works))
        for key, most in expectation.at_most.items():
            resource = split_pool(key)[0]
            # The counted work is marked as sheltered, so that no other stands in for it.
            holdings = Holdings(
                model,
                resource,
                self._clock,
                lambda w, _: Obstacle(w.permanent, False, w in counted),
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
                where = (
                    f"class_limits.{expectation.class_name}" if expectation.class_name else "limit"
                )
                fix = f"set the `{where}` of {vertex.name} to {show_amount(key, most)}"
                return claim.suspected(message, fix, partial(_all_at_once, holdings, case))
        return claim.proved(
            f"{vertex.name} never holds more than {show_amounts(expectation.at_most)}"
        )


def _all_at_once(holdings: Holdings, case: dict[Holding, int]) -> Iterator[Candidate]:
    builder = WorkloadBuilder(holdings.model)
    add_blockers(holdings, case, builder, HOUR)
    yield Candidate(tuple(builder.jobs), AllRun())
