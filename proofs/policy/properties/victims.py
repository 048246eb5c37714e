"""`no-new-victims`, and the expectation `never_evicted`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice, product
from typing import NamedTuple

from msgspec.structs import replace

from apportion.core.state.rights import powers_of
from apportion.core.state.work import Work
from apportion.proofs.policy.counterexamples.contention import evictions, turn_takings
from apportion.proofs.policy.findings import Candidate, Evicts, Finding, Property, Question
from apportion.proofs.policy.model.policy_model import PolicyModel, show_class, subject_of
from apportion.proofs.policy.model.rights import Between, EvictionRight, EvictionRights
from apportion.proofs.policy.model.tenant_pairs import TenantPair, beside
from apportion.spec.model.cluster import SYSTEM_CRITICAL
from apportion.spec.model.events import EvictionReason as Reason
from apportion.spec.model.tenants import Tenant
from apportion.spec.output.claims import Claim
from apportion.spec.output.units import show_duration, show_names

_MOST_TRIED = 6


class Threat(NamedTuple):
    evictor: Work
    reason: Reason
    standing: int | None = None  # The victim's.
    before: int | None = None  # It is new only for work that has not run this long.
    opts_out: bool = False  # It is new only for work that opts out.


def threats_to(rights: EvictionRights, victim: Work) -> Iterator[Threat]:
    for evictor, right in rights.against(victim):
        yield Threat(evictor, right.reason, right.standing)
    yield from (Threat(evictor, Reason.STARVATION) for evictor in rights.claimants(victim))


def never_evicted(rights: EvictionRights, works: Iterable[Work], claim: Property) -> Finding:
    for work in works:
        if threats := list(threats_to(rights, work)):
            message = f"{subject_of(work)} can be evicted {_by_whom(rights.model, threats)}"
            return claim.suspected(
                message, _fix(work), partial(candidates, rights.model, work, threats)
            )
    return claim.proved("no job has the right to evict it")


def candidates(model: PolicyModel, victim: Work, threats: list[Threat]) -> Iterator[Candidate]:
    """Each reason in turn, with other tenants first."""
    by_reason: dict[Reason, list[Threat]] = defaultdict(list)
    for threat in sorted(threats, key=lambda threat: threat.evictor.tenant is victim.tenant):
        by_reason[threat.reason].append(threat)
    tried = (
        threat
        for group in by_reason.values()
        for threat in dict.fromkeys([*group[: _MOST_TRIED - 1], group[-1]])
    )
    yield from chain.from_iterable(
        evictions(model, _as(form, each), each.standing, evictor, each.reason, each.before)
        for each in tried
        for form, evictor in product(model.forms(victim), model.forms(each.evictor))
        if form.preemptible
    )
    # Only a job that has aged already takes the room at the end of a first term.
    for threat in by_reason.get(Reason.STARVATION, ())[:1]:
        for each in turn_takings(model, victim, _term(victim)) if threat.before else ():
            names = tuple(job.name for job in each.jobs)
            yield Candidate(
                each.jobs, Evicts(names, threat.reason, threat.before), until=each.until
            )


def _as(victim: Work, threat: Threat) -> Work:
    return replace(victim, task=replace(victim.task, opts_out=True)) if threat.opts_out else victim


def _by_whom(model: PolicyModel, threats: list[Threat]) -> str:
    tenants: dict[tuple[Reason, str], dict[str, None]] = defaultdict(dict)
    for evictor, reason, *_ in threats:
        what = _show_evictor(evictor) if reason is Reason.PRIORITY else ""
        whose = model.strangers[0] if evictor.tenant in model.strangers else evictor.tenant
        tenants[reason, what][whose.name] = None
    parts = []
    for (reason, what), names in tenants.items():
        who = show_names(list(names)) if len(names) <= 2 else "several tenants"
        parts.append(
            {
                Reason.PRIORITY: f"by {what} of {who}",
                Reason.RECLAIM: f"while it borrows, by the guaranteed work of {who}",
                Reason.FAIR_SHARE: f"beyond its tenant's fair share, by {who}",
                Reason.STARVATION: "at the end of a term, for a promise",
            }[reason]
        )
    more = f"; and in {len(parts) - 4} more ways" if len(parts) > 4 else ""
    return "; ".join(islice(parts, 4)) + more


def _show_evictor(work: Work) -> str:
    return show_class(work) if work.class_name else "work without a class"


def _fix(victim: Work) -> str:
    if not victim.class_name:
        return f"give {victim.tenant.name} only `classes` that are not preemptible"
    return f"set `preemptible: false` on the class {victim.class_name}"


def _is_alike(one: EvictionRight, other: EvictionRight) -> bool:
    return (one.reason, one.opts_out) == (other.reason, other.opts_out)


def _term(work: Work) -> int:
    return max(work.terms.term, work.min_runtime)


def _reclaims_more(was: Tenant, now: Tenant) -> bool:
    before, after = powers_of(was.terms), powers_of(now.terms)
    return (after.reclaims, after.reclaims_any) > (before.reclaims, before.reclaims_any)


class NewVictims:
    """Work that borrows can be reclaimed by any guarantee, so one more guarantee is no news.

    A wider right to reclaim is.
    """

    def __init__(
        self, old: EvictionRights, new: EvictionRights, tenant_pairs: list[TenantPair]
    ) -> None:
        self._old, self._new, self._pairs = old, new, tenant_pairs
        self._stated = new.model.policy.classes
        self._news: dict[tuple[int, int], list[tuple[str, str, EvictionRight]]] = {}
        self._reclaimed: dict[int, set[tuple[str, bool]]] = {}
        self._threats: dict[TenantPair, dict[str, list[Threat]]] = {}

    def questions(self) -> Iterator[Question]:
        pasts: dict[Work, list[TenantPair]] = defaultdict(list)
        old, new = self._old.model, self._new.model
        in_use = {new.dump.tenants.of(task).name for task in old.dump.cluster.tasks.values()}
        for pair in self._pairs:
            if pair.old in old.strangers and not (
                pair.new in new.strangers or pair.new.name in in_use
            ):
                continue  # A new tenant has no work that was safer before.
            for work in self._new.model.probes[pair.new]:
                if self._old.model.probe(pair.old, work.task.class_name):
                    pasts[work].append(pair)
        for work in filter(pasts.__contains__, self._new.model.subjects):
            claim = Property(Claim.NO_NEW_VICTIMS, subject_of(work), work.tenant)
            yield claim, partial(self._check, work, pasts[work])

    def _check(self, work: Work, tenant_pairs: list[TenantPair], claim: Property) -> Finding:
        proviso = ""
        for pair in tenant_pairs:
            was = self._old.model.probe(pair.old, work.task.class_name) or work
            threats, when = self._new_threats(pair, was, work), "now"
            if threats and all(self._is_own_doing(pair, each) for each in threats):
                threats, proviso = [], ", but for its own tenant's pods of a system class"
            if plain := [threat for threat in threats if not threat.opts_out]:
                threats = plain
            elif threats:
                when = "now, even if it opts out,"
            elif self._new.is_exposed_sooner(work, was):
                threats = [t._replace(before=was.min_runtime) for t in threats_to(self._new, work)]
                when = f"now, before it has run for {show_duration(was.min_runtime)},"
            elif (term := _term(was)) > _term(work) and any(self._old.claimants(was)):
                claimants = self._new.claimants(work)
                threats = [Threat(each, Reason.STARVATION, before=term) for each in claimants]
                when = f"now, before it has run for {show_duration(term)},"
            if threats:
                message = f"it can {when} be evicted {_by_whom(self._new.model, threats)}"
                fix = self._undoing(was, work, pair, threats[0])
                return claim.suspected(
                    message, fix, partial(candidates, self._new.model, work, threats)
                )
        return claim.proved("nobody can evict it who could not before" + proviso)

    def _is_own_doing(self, pair: TenantPair, threat: Threat) -> bool:
        """Every cluster has the system classes, and so a class above the highest of a policy."""
        by = threat.evictor
        is_own = by.tenant is pair.new and by.tenant not in self._new.model.strangers
        is_usual = by.priority >= SYSTEM_CRITICAL and by.class_name not in self._stated
        return is_own and is_usual and bool(self._old.model.probe(pair.old, by.task.class_name))

    def _new_threats(self, pair: TenantPair, was: Work, work: Work) -> list[Threat]:
        if pair not in self._threats:
            self._threats[pair] = self._compare(pair)
        threats = self._threats[pair].get(work.task.class_name, [])
        yielded = any(self._old.claimants(was))
        if yielded and (work.terms.opt_out or not was.terms.opt_out):
            return threats
        claimants = self._new.claimants(work)
        return [*threats, *(Threat(w, Reason.STARVATION, opts_out=yielded) for w in claimants)]

    def _compare(self, pair: TenantPair) -> dict[str, list[Threat]]:
        old, new = self._old, self._new
        found: list[tuple[str, Threat, bool]] = []
        reclaimed: set[tuple[str, bool]] = set()
        for other in self._pairs:
            was = beside(old.model, pair.old, other.old, same_pair=other == pair)
            now = beside(new.model, pair.new, other.new, same_pair=other == pair)
            before, after = old.between(pair.old, was), new.between(pair.new, now)
            reclaimed |= self._reclaimable(before)
            for name, by, right in self._difference(before, after):
                evictor = new.model.probe(now, by)
                # A pod that names no class gets a default, which it could have named before.
                named = before.get((name, evictor.class_name), ()) if evictor else ()
                if evictor and not any(_is_alike(right, each) for each in named):
                    threat = Threat(evictor, right.reason, right.standing, None, right.opts_out)
                    is_usual = right.reason is Reason.RECLAIM and not _reclaims_more(was, now)
                    found.append((name, threat, is_usual))
        threats: dict[str, list[Threat]] = defaultdict(list)
        for name, threat, is_usual in found:
            if not is_usual or (name, threat.opts_out) not in reclaimed:
                threats[name].append(threat)
        return threats

    def _reclaimable(self, rights: Between) -> set[tuple[str, bool]]:
        if id(rights) not in self._reclaimed:
            self._reclaimed[id(rights)] = {
                (name, right.opts_out)
                for (name, _), each in rights.items()
                for right in each
                if right.reason is Reason.RECLAIM
            }
        return self._reclaimed[id(rights)]

    def _difference(self, before: Between, after: Between) -> list[tuple[str, str, EvictionRight]]:
        if (key := (id(before), id(after))) not in self._news:
            self._news[key] = [
                (*classes, right)
                for classes, rights in after.items()
                for right in rights
                if not any(_is_alike(right, each) for each in before.get(classes, ()))
            ]
        return self._news[key]

    def _undoing(self, was: Work, work: Work, pair: TenantPair, threat: Threat) -> str:
        name, by = work.class_name, threat.evictor
        former = next((p.old for p in self._pairs if p.new is by.tenant), pair.old)
        rival = self._old.model.probe(former, by.task.class_name)
        if was.class_name != name:
            return f"undo the change to the `default_class` of {work.tenant.name}"
        if not was.preemptible:
            return f"set `preemptible: false` on the class {name} again"
        if threat.opts_out and was.terms.opt_out:
            return f"set `opt_out: true` on the class {name} again"
        if threat.opts_out:
            return f"keep the work of {work.tenant.name} within a guarantee that is its alone"
        if was.min_runtime > work.min_runtime:
            return (
                f"give the class {name} its `min_runtime` of {show_duration(was.min_runtime)} back"
            )
        if threat.reason is Reason.STARVATION and threat.before:
            return f"give the class {name} its `term` of {show_duration(was.terms.term)} back"
        if threat.reason is Reason.STARVATION:
            return f"set `yields: false` on the class {name}"
        if powers_of(former.terms) != powers_of(by.tenant.terms):
            return f"undo the change to the rights of eviction of {by.tenant.name}"
        if threat.reason is Reason.FAIR_SHARE:
            return f"set `evict_for_share: false`, or {_fix(work)}"
        if threat.reason is Reason.RECLAIM:
            return _fix(work)
        if rival is None:
            return f"keep {by.class_name} out of tenants' `classes`, or give it `preempts: false`"
        if self._old.model.policy.priority_scope != self._new.model.policy.priority_scope:
            return "keep `priority_scope: tenant`"
        return (
            f"keep the priority of {show_class(by)} at or below {work.priority}, "
            "or give it `preempts: false`"
        )
