"""`bounded-wait`: the theorem's bound with the policy's numbers, where its assumptions hold."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import chain

from msgspec.structs import replace

from apportion.core.explain.start_times import cure, rounded_up, wait_bounds
from apportion.core.reservations.witness import cannot_claim
from apportion.core.state.quota.accounts import Account
from apportion.core.state.state import State
from apportion.core.state.work import Work
from apportion.proofs.policy.counterexamples.blockers import add_blockers
from apportion.proofs.policy.counterexamples.contention import overtakings, slow_stops, starvations
from apportion.proofs.policy.counterexamples.workload import WorkloadBuilder, round_unit
from apportion.proofs.policy.findings import Candidate, Finding, Property, Question, Starves
from apportion.proofs.policy.model.holdings import HoldingClass, HoldingsOf
from apportion.proofs.policy.model.node_groups import NodeGroup
from apportion.proofs.policy.model.policy_model import (
    PolicyModel,
    is_plain,
    show_class,
    subject_of,
)
from apportion.proofs.policy.model.requests import outsiders
from apportion.proofs.policy.model.smt import call, no
from apportion.proofs.policy.model.spare_room import others_leave
from apportion.proofs.policy.properties.shortages import show_limit
from apportion.spec.model.amounts import split_pool
from apportion.spec.model.tenants import Tenant
from apportion.spec.output.claims import Claim
from apportion.spec.output.phrases import show
from apportion.spec.output.units import show_amount, show_names
from apportion.spec.rules import reservations

_PROPERTY = Claim.BOUNDED_WAIT


@dataclass(frozen=True)
class Hindrance:
    """What can keep a job from any promise."""

    cause: str
    fix: str
    candidates: Callable[[], Iterator[Candidate]]


def _is_endless(sort: HoldingClass, _: int) -> bool:
    return sort.kind.lasts


class WaitBounds:
    def __init__(self, model: PolicyModel, holdings_of: HoldingsOf) -> None:
        self.model, self._holdings_of = model, holdings_of
        self._is_crowded = cache(self._can_be_crowded)
        self.hindrance, self._turns_without = cache(self._find_hindrance), cache(self._find_turns)

    def questions(self) -> Iterator[Question]:
        claimed = [work for work in self.model.subjects if not self.unclaimed(work)]
        for work in claimed:
            yield Property(_PROPERTY, subject_of(work), work.tenant), partial(self._check, work)
        if claimed and not (self._endless_in_the_pool or self._slow or self._by_reservations()):
            yield Property(_PROPERTY, "behind-a-promise"), self._delay_by_promises

    def notes(self) -> Iterator[str]:
        if not self.model.policy.binds_promises:
            yield f"{_PROPERTY} is left out: only a policy that sets a time for `aging` claims it."
            return
        causes = {show_class(w): why for w in self.model.subjects if (why := self.unclaimed(w))}
        for name, cause in causes.items():
            yield f"{_PROPERTY} is left out for a job of {name}: {cause}."

    def unclaimed(self, work: Work) -> str | None:
        state = self.model.state
        if not state.policy.binds_promises:
            return "the policy sets no time for `aging`"
        if (cause := cannot_claim(state, state.job_of[work])) or self._places(work):
            return cause
        stops = filter(None, (self.model.stop(work, group) for group in self.model.open_groups))
        if any(map(self._places, self.model.forms(work))):
            return "without a deadline of its own, it stays out of the `bounded_pool`"
        return next(stops, "no node that it may use makes promises")

    def bound(self, work: Work) -> int | None:
        """With no job ahead of it in its lane."""
        return None if self.unclaimed(work) or self.hindrance(work) else self._latest(work)

    def _find_hindrance(self, work: Work) -> Hindrance | None:
        on_nodes = self._on_nodes(work) or self._by_grace(work)
        return on_nodes or self._under_limits(work) or self._by_reservations()

    def _check(self, work: Work, claim: Property) -> Finding:
        if hindrance := self.hindrance(work):
            message = f"it can wait for ever: {hindrance.cause}"
            return claim.suspected(message, hindrance.fix, hindrance.candidates)
        bound, turn = self._latest(work), self._turns[work.tenant.lane]
        message = (
            f"starts within {rounded_up(bound)}, plus {rounded_up(turn)} for each job ahead, "
            "if it fits the pool, and its limits beside its own tenant's endless work"
        )
        return claim.proved(message, bound, turn)

    def _delay_by_promises(self, claim: Property) -> Finding:
        """A promise is due within B, and its job's first booking follows."""
        model, turn = self.model, max(self._turns.values())
        claimants = (w for w in model.forms(*model.works) if model.may_claim(w) and self._places(w))
        delay = max(model.state.bookings.end_if_promised(work, turn) for work in claimants)
        return claim.proved(
            f"one promise keeps any other work, however urgent or guaranteed, "
            f"off its room for at most {rounded_up(delay)}",
            delay,
        )

    def latest_without(self, work: Work, added: frozenset[Tenant]) -> int:
        """Its bound, were the lanes of these other tenants not there."""
        turn = self._turns_without(added).get(work.tenant.lane, 0)
        return reservations.latest_start(self.model.policy.ages_after or 0, turn, 0, turn)

    def lengthened_by(self, added: frozenset[Tenant]) -> int:
        """The most that the lanes of these tenants add to another's bound."""
        works = (w for w in self.model.subjects if w.tenant not in added and not self.unclaimed(w))
        longer = (self._latest(work) - self.latest_without(work, added) for work in works)
        return max(longer, default=0) if added else 0

    @property
    def _turns(self) -> dict[str, int]:
        return self._turns_without(frozenset())

    def _find_turns(self, left_out: frozenset[Tenant]) -> dict[str, int]:
        """Work outside the pool only moves the horizon, so once for each class is enough."""
        model, stranger = self.model, self.model.strangers[0]
        tasks = {
            work.name: work.task
            for work in model.forms(*model.works)
            if model.places(work) and work.tenant not in left_out
            if self._places(work, is_anywhere=True)
            or work.tenant is stranger
            or not model.probe(stranger, work.task.class_name)
        }
        cluster = replace(model.state.cluster, tasks=tasks)
        return wait_bounds(State(cluster, model.policy, 0))

    def _latest(self, work: Work) -> int:
        """A cancelled job can leave the lane taken for one turn."""
        return self.latest_without(work, frozenset())

    def _places(self, work: Work, *, is_anywhere: bool = False) -> list[NodeGroup]:
        """Where it can be promised room. No bound rests on nodes that take no work."""
        groups = filter(self.model.promises_in, self.model.places(work))
        return [group for group in groups if is_anywhere or group.is_open]

    @cached_property
    def _endless_in_the_pool(self) -> list[Work]:
        """Hardest to evict first; of each class a stranger's, and one guaranteed tenant's."""
        found: dict[tuple[str, bool], Work] = {}
        for work in self.model.forms(*reversed(self.model.works)):
            if any(self.model.lasts(work, group) for group in self._places(work)):
                found.setdefault((work.class_name, any(work.tenant.guarantee.values())), work)
        return sorted(
            found.values(), key=lambda w: (not is_plain(w), w.may_yield, w.preemptible, -w.priority)
        )

    def _on_nodes(self, work: Work) -> Hindrance | None:
        if not (endless := self._endless_in_the_pool):
            return None
        model = self.model

        def candidates() -> Iterator[Candidate]:
            alone = (starvations(model, blocker, work) for blocker in endless[:2])
            helped = (overtakings(model, work, work, self._latest(work), b) for b in endless[-2:])
            return chain(*alone, *helped)

        names = show_names(list(dict.fromkeys(map(show_class, endless))))
        cause = f"work that need not end or yield ({names}) can stand on its nodes"
        other = "" if endless[0].may_yield else f", or {show(cure(endless[0]))}"
        return Hindrance(cause, f"set `bounded_pool`{other}", candidates)

    @cached_property
    def _slow(self) -> Work | None:
        """Work whose grace neither its class nor the kernel caps."""
        model = self.model
        if model.policy.bounded_pool or model.tree.guaranteed_keys:
            return None
        uncapped = (work for work in model.works if work.terms.grace is None and model.places(work))
        return max(uncapped, key=is_plain, default=None)

    def _by_grace(self, work: Work) -> Hindrance | None:
        if not (slow := self._slow):
            return None
        return Hindrance(
            f"a pod of {show_class(slow)} can take as long as it likes to stop",
            "set `bounded_pool`, or give each class a `grace`",
            partial(slow_stops, self.model, slow, work, self._latest(work)),
        )

    def _by_reservations(self) -> Hindrance | None:
        """A guaranteed job that cannot be promised room gets a reservation, which has no time."""
        if self.model.policy.bounded_pool or not self.model.tree.guaranteed_keys:
            return None
        cause = "no promise is made on room that is reserved for a guaranteed job"
        return Hindrance(cause, "set `bounded_pool`", lambda: iter(()))

    def _under_limits(self, work: Work) -> Hindrance | None:
        model = self.model
        for resource in model.resources:
            under: dict[Account, list[NodeGroup]] = defaultdict(list)
            for group in (g for g in self._places(work) if model.most(work, g, resource)):
                for account in model.limits(work, group, resource):
                    under[account].append(group)
            for account, groups in under.items():
                over_all = (model.ceiling(a) for a in under if set(groups) <= set(under[a]))
                most = min(sum(model.most(work, group, resource) for group in groups), *over_all)
                is_shared = model.is_shared(account, work.tenant)
                if is_shared and self._is_crowded(work.tenant, account, most):
                    return self._crowded(work, groups, account, most)
        return None

    def _crowding(self, tenant: Tenant, account: Account, amount: int) -> str:
        holdings = self._holdings_of(account[2])
        endless = holdings.of_others(account, tenant, _is_endless)
        return no(call("may_post", endless, amount, holdings.ceiling(account)))

    def _can_be_crowded(self, tenant: Tenant, account: Account, amount: int) -> bool:
        holdings = self._holdings_of(account[2])
        return not others_leave(holdings, amount, [account], tenant, _is_endless)

    def _crowded(
        self, work: Work, groups: list[NodeGroup], account: Account, amount: int
    ) -> Hindrance:
        model, key = self.model, account[2]
        resource = split_pool(key)[0]
        holdings = self._holdings_of(key)

        def candidates() -> Iterator[Candidate]:
            others = [s for s in outsiders(holdings, work.tenant) if s.sort.kind.lasts and s.work]
            case = holdings.fewest([self._crowding(work.tenant, account, amount)], others)
            for within in (None, self._latest(work)) if case else ():
                builder, unit = WorkloadBuilder(model), {resource: round_unit(resource, amount)}
                at = add_blockers(holdings, case or {}, builder)
                if within is None or builder.stream(work, unit, groups[0].nodes, within + 2 * at):
                    wanted = builder.ask(work, key, amount, groups, at)
                    yield Candidate(tuple(builder.jobs), Starves(tuple(wanted), within))

        smaller = f", or limit {work.tenant.name} to less {key}"
        return Hindrance(
            f"other tenants' endless work counts under {show_limit(account)}, so a job that "
            f"asks for {show_amount(key, amount)} may never fit",
            "give the tenants that share it only `classes` that end"
            + smaller * (work.tenant not in model.strangers),
            candidates,
        )
