"""Puts every question about a policy, or about a change of policy."""

from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from itertools import chain

from apportion.core.state.nodes import is_schedulable
from apportion.core.state.state import State
from apportion.proofs.policy.findings import Finding
from apportion.proofs.policy.model.holdings import Holdings
from apportion.proofs.policy.model.parties import parties
from apportion.proofs.policy.model.rights import Rights
from apportion.proofs.policy.model.smt import Clock, Questioner
from apportion.proofs.policy.model.standings import Standings
from apportion.proofs.policy.model.survey import USUAL_GRACE, Survey, classes_of, free_names
from apportion.proofs.policy.properties.expectations import Expectations, name_for
from apportion.proofs.policy.properties.fit import Loss, guarantees_fit
from apportion.proofs.policy.properties.losses import no_guarantee_lost, no_longer_wait
from apportion.proofs.policy.properties.reclaim import guarantees_reclaimable
from apportion.proofs.policy.properties.running import running_work
from apportion.proofs.policy.properties.victims import NewVictims
from apportion.proofs.policy.properties.waits import Waits
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.output.units import show_duration, show_names

ASSUMES = (
    "The nodes stay as they are, and tenants' work may use every schedulable one.",
    "Running work was started under this policy, and obeys rules 1 and 8.",
    "A guarantee is an amount. A job may still wait for a node of its shape, a port or a pod slot; "
    "for a limit on another resource, a disruption budget, an `eviction_budget` above 0 or a "
    "ResourceQuota; or behind a promise. `max_pending` and `submit_rate` may refuse it for a time.",
)
ASSUMES_OF_WAITS = (
    "Those of the theorem `bounded-wait`, which `apportion prove` lists.",
    "A job fits the pool, and its limits beside its own tenant's endless work.",
    f"A pod's grace is at most its class's, or else {USUAL_GRACE}s. It has no deadline of its own "
    "unless its class has a `max_runtime`.",
)


class _Side:
    """One policy, with all that is worked out about it."""

    def __init__(self, survey: Survey, clock: Clock, ask: Questioner, standings: Standings) -> None:
        self.survey, self._clock, self._ask = survey, clock, ask
        self.holdings_of = cache(partial(Holdings, survey, clock=clock))
        self.rights, self.waits = Rights(survey, ask, standings), Waits(survey, self.holdings_of)

    def properties(self, survive: Loss) -> dict[str, Iterator[Finding]]:
        """Those of a policy by itself. Nothing is asked until its findings are read."""
        expectations = Expectations(self.rights, self.waits, self.holdings_of, self._clock)
        return {
            "guarantees-fit": guarantees_fit(self.survey, self._ask, survive),
            "guarantee-reclaimable": guarantees_reclaimable(self.survey, self.holdings_of),
            "bounded-wait": self.waits.findings(),
            "expect": expectations.findings(),
        }


class Examination:
    def __init__(
        self,
        cluster: Cluster,
        emptied: Callable[[Policy], Cluster],
        old: Policy | None,
        new: Policy,
        clock: Clock,
    ) -> None:
        """`emptied` gives the cluster without its pods, or the room that the system's take."""
        self._cluster, self._ask = cluster, Questioner(clock)
        names = free_names([new, old or new])
        strangers, standings = (next(names), next(names)), Standings(self._ask)

        def side(policy: Policy) -> _Side:
            survey = Survey(emptied(policy), policy, classes_of(cluster, policy), strangers)
            return _Side(survey, clock, self._ask, standings)

        self._new, self._old = side(new), None if old is None else side(old)

    def findings(self, survive: Loss) -> Iterator[Finding]:
        new, old, ask = self._new, self._old, self._ask
        properties = new.properties(survive)
        expectations = properties.pop("expect")
        yield from chain.from_iterable(properties.values())
        if old:
            both = parties(old.survey, new.survey)
            yield from no_guarantee_lost(old.survey, new.rights, both, ask)
            yield from NewVictims(old.rights, new.rights, both).findings()
            yield from no_longer_wait(old.waits, new.waits, both)
            now = self._cluster.observed
            before, after = (State(self._cluster, each.survey.policy, now) for each in (old, new))
            yield from running_work(before, after, ask)
        yield from expectations

    def of_old(self, wanted: Collection[str]) -> Iterator[Finding]:
        """Some properties of the old policy by itself."""
        properties = self._old.properties(None) if self._old else {}
        return chain.from_iterable(each for name, each in properties.items() if name in wanted)

    def notes(self) -> Iterator[str]:
        survey = self._new.survey
        if closed := [name for name, n in survey.cluster.nodes.items() if not is_schedulable(n)]:
            yield f"Nodes that take no work now are left out: {show_names(closed)}."
        yield from self._new.waits.notes()
        if self._old and self._old.survey.policy.aging is None:
            yield "no-longer-wait is left out: without `aging`, the old policy has no bound."
        opting = {
            w.class_name or "(none)" for w in survey.works if w.preemptible and w.terms.opt_out
        }
        if names := ", ".join(sorted(opting)):
            yield (
                "The policy is taken at its word, but pods of these classes could mark themselves "
                f'`preemptible: "false"`, unless they get `opt_out: false`: {names}.'
            )
        if empty := [v.name for v in survey.tree.named.values() if v not in survey.inhabited]:
            yield (
                "Tenants with no `namespaces` or `queues` are taken to run no work of their own: "
                f"{show_names(empty)}."
            )
        first, second = (stranger.name for stranger in survey.strangers)
        yield f"{first} and {second} stand for the namespaces that no tenant owns."

    def warnings(self) -> Iterator[str]:
        kept = set(map(name_for, self._new.survey.policy.expect))
        for name in map(name_for, self._old.survey.policy.expect if self._old else ()):
            if name not in kept:
                yield f"expect: the new policy drops the expectation '{name}'."
        for name, terms in self._new.survey.policy.classes.items():
            was = self._old.survey.policy.classes.get(name) if self._old else None
            if was and terms.max_runtime is not None and terms.max_runtime < (was.max_runtime or 0):
                yield (
                    f"classes.{name}.max_runtime: it falls to {show_duration(terms.max_runtime)}, "
                    "and jobs that need longer will be stopped."
                )

    def assumes(self) -> tuple[str, ...]:
        sides = filter(None, (self._old, self._new))
        ages = any(side.survey.policy.aging is not None for side in sides)
        return ASSUMES + ASSUMES_OF_WAITS * ages
