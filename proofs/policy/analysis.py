"""Puts every question about a policy, or about a change of policy."""

from collections.abc import Callable, Collection, Iterator
from functools import cache, partial
from itertools import chain

from apportion.core.state.nodes import is_schedulable
from apportion.core.state.state import State
from apportion.proofs.policy.findings import Finding
from apportion.proofs.policy.model.holdings import Holdings
from apportion.proofs.policy.model.policy_model import (
    PolicyModel,
    classes_of,
    free_names,
    longest_grace,
)
from apportion.proofs.policy.model.rights import EvictionRights
from apportion.proofs.policy.model.smt import Deadline, SmtSession
from apportion.proofs.policy.model.standings import Standings
from apportion.proofs.policy.model.tenant_pairs import tenant_pairs
from apportion.proofs.policy.properties.expectations import Expectations, name_for
from apportion.proofs.policy.properties.fit import Loss, guarantees_fit
from apportion.proofs.policy.properties.losses import no_guarantee_lost, no_longer_wait
from apportion.proofs.policy.properties.reclaim import guarantees_reclaimable
from apportion.proofs.policy.properties.running import running_work
from apportion.proofs.policy.properties.victims import NewVictims
from apportion.proofs.policy.properties.waits import WaitBounds
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.output.units import show_duration, show_names
from apportion.spec.output.vocabulary import Vocabulary


class _PolicyAnalysis:
    """One policy, with all that is worked out about it."""

    def __init__(
        self, model: PolicyModel, clock: Deadline, ask: SmtSession, standings: Standings
    ) -> None:
        self.model, self._clock, self._ask = model, clock, ask
        self.holdings_of = cache(partial(Holdings, model, clock=clock))
        self.rights, self.waits = (
            EvictionRights(model, ask, standings),
            WaitBounds(model, self.holdings_of),
        )

    def properties(self, survive: Loss) -> dict[str, Iterator[Finding]]:
        """Those of a policy by itself. Nothing is asked until its findings are read."""
        expectations = Expectations(self.rights, self.waits, self.holdings_of, self._clock)
        return {
            "guarantees-fit": guarantees_fit(self.model, self._ask, survive),
            "guarantee-reclaimable": guarantees_reclaimable(self.model, self.holdings_of),
            "bounded-wait": self.waits.findings(),
            "expect": expectations.findings(),
        }


class Analysis:
    def __init__(
        self,
        cluster: Cluster,
        emptied: Callable[[Policy], Cluster],
        old: Policy | None,
        new: Policy,
        clock: Deadline,
        words: Vocabulary,
    ) -> None:
        """`emptied` gives the cluster without its pods, or the room that the system's take."""
        self._cluster, self._ask, self._words = cluster, SmtSession(clock), words
        names = free_names([new, old or new])
        strangers, standings = (next(names), next(names)), Standings(self._ask)

        def side(policy: Policy) -> _PolicyAnalysis:
            model = PolicyModel(emptied(policy), policy, classes_of(cluster, policy), strangers)
            return _PolicyAnalysis(model, clock, self._ask, standings)

        self._new, self._old = side(new), None if old is None else side(old)
        self.model = self._new.model

    def findings(self, survive: Loss) -> Iterator[Finding]:
        new, old, ask = self._new, self._old, self._ask
        properties = new.properties(survive)
        expectations = properties.pop("expect")
        yield from chain.from_iterable(properties.values())
        if old:
            both = tenant_pairs(old.model, new.model)
            yield from no_guarantee_lost(old.model, new.rights, both, ask)
            yield from NewVictims(old.rights, new.rights, both).findings()
            yield from no_longer_wait(old.waits, new.waits, both)
            now = self._cluster.observed
            before, after = (State(self._cluster, each.model.policy, now) for each in (old, new))
            yield from running_work(before, after, ask, self._words)
        yield from expectations

    def of_old(self, wanted: Collection[str]) -> Iterator[Finding]:
        """Some properties of the old policy by itself."""
        properties = self._old.properties(None) if self._old else {}
        return chain.from_iterable(each for name, each in properties.items() if name in wanted)

    def notes(self) -> Iterator[str]:
        model = self._new.model
        if closed := [name for name, n in model.cluster.nodes.items() if not is_schedulable(n)]:
            yield f"Nodes that take no work now are left out: {show_names(closed)}."
        yield from self._new.waits.notes()
        if self._old and not self._old.model.policy.binds_promises:
            yield "no-longer-wait is left out: the old policy sets no time for `aging`."
        if empty := [v.name for v in model.tree.named.values() if v not in model.inhabited]:
            yield (
                "Tenants with no `namespaces` or `queues` are taken to run no work of their own: "
                f"{show_names(empty)}."
            )
        first, second = (stranger.name for stranger in model.strangers)
        whom = "namespaces that no tenant owns"
        whom = whom if self._words.kubernetes else "tenants that the policy does not name"
        yield f"{first} and {second} stand for the {whom}."

    def warnings(self) -> Iterator[str]:
        kept = set(map(name_for, self._new.model.policy.expect))
        for name in map(name_for, self._old.model.policy.expect if self._old else ()):
            if name not in kept:
                yield f"expect: the new policy drops the expectation '{name}'."
        delay = self._new.model.policy.reclaim_delay
        if self._old and delay < self._old.model.policy.reclaim_delay:
            yield (
                f"reclaim_delay: it falls to {show_duration(delay)}, so disruption budgets and "
                "long grace periods protect for less time."
            )
        for name, terms in self._new.model.policy.classes.items():
            was = self._old.model.policy.classes.get(name) if self._old else None
            if was and terms.max_runtime is not None and terms.max_runtime < (was.max_runtime or 0):
                yield (
                    f"classes.{name}.max_runtime: it falls to {show_duration(terms.max_runtime)}, "
                    "and jobs that need longer will be stopped."
                )

    def assumes(self) -> Iterator[str]:
        words, budget = self._words, "an `eviction_budget` above 0"
        yield (
            f"The nodes stay as they are, as do the system's own {words.task}s, and tenants' work "
            "may use every schedulable one."
        )
        yield "Running work was started under this policy, and obeys rules 1 and 8."
        more = f", {budget} or a ResourceQuota" if words.kubernetes else f" or {budget}"
        yield (
            "A guarantee is an amount. A job may still wait for a node of its shape, with CPU and "
            f"memory beside its devices; for a port or a {words.task} slot; for a limit on another "
            f"resource{more}; or behind a promise that was open when it came. `max_pending` and "
            "`submit_rate` may refuse it for a time."
        )
        sides = [side.model.policy for side in (self._old, self._new) if side]
        if is_bound := any(policy.binds_promises for policy in sides):
            yield "Those of the theorem `bounded-wait`, which `apportion prove` lists."
            yield "A job fits the pool, and its limits beside its own tenant's endless work."
            yield "A gang's members all yield, or none does."
        is_timed = is_bound or any(each.starts_within is not None for each in sides[-1].expect)
        if is_timed or any(each.always_gets for each in sides[-1].expect):
            yield f"Except in a reclaim, no disruption budget keeps a {words.task} from going."
        if is_timed and not (sides[-1].bounded_pool or self._new.model.tree.guaranteed_keys):
            most = show_duration(longest_grace(sides[-1]))
            yield f"A {words.task}'s grace is at most its class's, or else {most}."
