"""Puts every question about a policy, or about a change of policy."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

from apportion.core.explain.start_times import rounded_up
from apportion.core.state.state import State
from apportion.proofs.policy.changes.access import no_access_lost
from apportion.proofs.policy.changes.longer_waits import added_tenants, no_longer_wait
from apportion.proofs.policy.changes.losses import no_guarantee_lost
from apportion.proofs.policy.changes.running import running_work
from apportion.proofs.policy.findings import Finding, Question
from apportion.proofs.policy.model.holdings import Holdings
from apportion.proofs.policy.model.policy_model import PolicyModel, free_names
from apportion.proofs.policy.model.rights import EvictionRights
from apportion.proofs.policy.model.smt import Deadline, SmtSession
from apportion.proofs.policy.model.standings import Standings
from apportion.proofs.policy.model.tenant_pairs import tenant_pairs
from apportion.proofs.policy.properties.expectations import Expectations, name_for
from apportion.proofs.policy.properties.fit import Loss, guarantees_fit
from apportion.proofs.policy.properties.progress import makes_progress, progress_notes
from apportion.proofs.policy.properties.reclaim import guarantees_reclaimable
from apportion.proofs.policy.properties.victims import NewVictims
from apportion.proofs.policy.properties.waits import WaitBounds
from apportion.proofs.policy.scope.gaps import find_gaps, heeding, of_a_change
from apportion.spec.model.cluster import FOREVER, Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.output.claims import Gap
from apportion.spec.output.units import show_duration, show_names
from apportion.spec.output.verification import is_out_of_time, name_of
from apportion.spec.output.vocabulary import Vocabulary


class Side(NamedTuple):
    """A policy on a cluster, with what its import left out."""

    cluster: Cluster
    policy: Policy
    gaps: Sequence[Gap] | None = None  # None unless it was imported.


class _PolicyAnalysis:
    """One policy, with all that is worked out about it."""

    def __init__(
        self, model: PolicyModel, clock: Deadline, ask: SmtSession, standings: Standings
    ) -> None:
        self.model, self._clock, self._ask = model, clock, ask
        self.holdings_of = cache(partial(Holdings, model, clock=clock))
        self.rights = EvictionRights(model, ask, standings)
        self.waits = WaitBounds(model, self.holdings_of)

    def properties(self, survive: Loss) -> Iterator[Question]:
        yield from guarantees_fit(self.model, self._ask, survive)
        yield from guarantees_reclaimable(self.model, self.holdings_of)
        yield from self.waits.questions()
        yield from makes_progress(self.rights, self._ask)

    def expectations(self) -> Iterator[Question]:
        return Expectations(self.rights, self.waits, self.holdings_of, self._clock).questions()


class Analysis:
    def __init__(
        self,
        old: Side | None,
        new: Side,
        emptied: Callable[[Side], Cluster],
        clock: Deadline,
        words: Vocabulary,
    ) -> None:
        """`emptied` gives a cluster without its pods, or the room that the system's take."""
        self._ask, self._clock, self._words = SmtSession(clock), clock, words
        names = free_names([new.policy, (old or new).policy])
        strangers, standings = (next(names), next(names)), Standings(self._ask)

        def analysed(side: Side) -> _PolicyAnalysis:
            dump = State(side.cluster, side.policy, side.cluster.observed)
            model = PolicyModel(dump, emptied(side), strangers, is_imported=side.gaps is not None)
            return _PolicyAnalysis(model, clock, self._ask, standings)

        self._new, self._old = analysed(new), old and analysed(old)
        self.model, self.old_model = self._new.model, self._old and self._old.model
        self._pairs = tenant_pairs(self.old_model, self.model) if self.old_model else []
        self._old_gaps = (old and old.gaps) or ()
        imported = of_a_change(self._old_gaps, new.gaps or ()) if old else new.gaps or ()
        self._gaps = [*imported, *find_gaps(self.model, old and old.policy)]

    def findings(self, survive: Loss) -> Iterator[Finding]:
        questions = chain(self._new.properties(survive), self._change(), self._new.expectations())
        return (heeding(self._gaps, claim.decide(check, self._clock)) for claim, check in questions)

    def _change(self) -> Iterator[Question]:
        if old := self._old:
            new, pairs = self._new, self._pairs
            yield from no_guarantee_lost(old.model, new.rights, pairs, self._ask)
            yield from no_access_lost(old.model, new.model, pairs)
            yield from NewVictims(old.rights, new.rights, pairs).questions()
            yield from no_longer_wait(old.waits, new.waits, pairs)
            yield from running_work(old.model.dump, new.model.dump, self._words)

    def before(self, findings: Iterable[Finding], survive: Loss) -> dict[str, Finding]:
        """The same questions of the old policy, by name."""
        if not (old := self._old):
            return {}
        wanted = {(each.about.claim, each.about.subject) for each in findings}
        questions = chain(old.properties(survive), old.expectations()) if wanted else ()
        gaps = [*self._old_gaps, *find_gaps(old.model, None)]
        same = (each for each in questions if (each[0].claim, each[0].subject) in wanted)
        found = (heeding(gaps, claim.decide(check, self._clock)) for claim, check in same)
        return {name_of(each.result): each for each in found if not is_out_of_time(each.result)}

    def notes(self) -> Iterator[str]:
        model = self._new.model
        if closed := sorted(n.name for g in model.groups if not g.is_open for n in g.nodes):
            yield f"Nodes that take no work now are left out: {show_names(closed)}."
        yield from self._new.waits.notes()
        yield from progress_notes(model)
        added = added_tenants(self.old_model, model, self._pairs) if self.old_model else frozenset()
        if self._old and (longer := self._new.waits.lengthened_by(added)):
            names = show_names(sorted(tenant.name for tenant in added))
            yield (
                f"Each tenant has a lane for promises, so with {names} the bounds on waiting grow "
                f"by up to {rounded_up(longer)}."
            )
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
            if (
                was
                and terms.max_runtime is not None
                and terms.max_runtime < (was.max_runtime or FOREVER)
            ):
                yield (
                    f"classes.{name}.max_runtime: it falls to {show_duration(terms.max_runtime)}, "
                    "and jobs that need longer will be stopped."
                )
