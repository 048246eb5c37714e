"""Theorems about one task's lease, for any pattern of late, lost and repeated messages."""

from collections.abc import Iterator

from z3 import And, Implies, Not, Or

from apportion.proofs.prover.obligation import Case, Theorem
from apportion.proofs.prover.tracer import Term
from apportion.spec.rules import invariants, leases
from apportion.spec.rules.invariants import Permit
from apportion.spec.rules.leases import Lease, LeaseTerms

_LEASE = "The lease has fence {lease_fence} (held: {lease_held}), renewed at {lease_renewed}. "


def _terms(case: Case) -> LeaseTerms:
    return LeaseTerms(*case.ints("duration", least=1), *case.ints("grace", least=0))


def _transitions(
    case: Case, lease: Lease, now: Term, terms: LeaseTerms
) -> Iterator[tuple[str, Term, Lease]]:
    """All that the leader ever does to a lease: what, on which condition, and the lease after."""
    (fence,) = case.ints("fence")
    from_holder = case(leases.is_holder, lease, fence)
    expired = case(leases.has_expired, lease, now, terms)
    yield "grants it", case(leases.may_grant, lease), case(leases.granted, lease, now)
    yield "renews it for fence {fence}", from_holder, case(leases.refreshed, lease, now)
    yield "takes it back from fence {fence}", from_holder, case(leases.released, lease)
    yield "accepts a result from fence {fence}", from_holder, case(leases.concluded, lease)
    yield "lets it expire", expired, case(leases.released, lease)
    yield "lets it expire, and closes the task", expired, case(leases.concluded, lease)


class _Holder:
    """Any one permit that was ever issued.

    `mark` and `holder_mark` are the two clocks at one instant: when the holder asked for the
    permit, or when the present leader took over, if that was later.
    """

    def __init__(self, case: Case, terms: LeaseTerms) -> None:
        self._case, self.permit = case, case.record(Permit, "permit")
        self.mark, self.holder_mark, self.clock = case.ints("mark holder_mark holder_now")
        case.given(self.permit.asked_at <= self.holder_mark, self.holder_mark <= self.clock)
        self.alive = case(invariants.may_be_alive, self.permit, self.clock, terms)

    def is_known(self, lease: Lease, mark: Term) -> Term:
        """The invariant: if its task can be alive, the lease is its own, renewed since the mark."""
        backed = self._case(invariants.backs, lease, self.permit)
        return Implies(self.alive, And(backed, lease.renewed >= mark))


def a_new_permit_is_known(case: Case) -> None:
    """The base case. A request is sent before it is answered."""
    lease, holder, (now,) = (
        case.record(Lease, "lease"),
        _Holder(case, _terms(case)),
        case.ints("now"),
    )
    case.when(
        And(case(leases.is_holder, lease, holder.permit.fence), holder.mark <= now, holder.alive),
        holder.is_known(case(leases.refreshed, lease, now), holder.mark),
        _LEASE + "At {now} the leader permits fence {permit_fence} to run, and keeps no record.",
    )


def a_live_holder_keeps_the_lease(case: Case) -> None:
    lease, terms, (now,) = case.record(Lease, "lease"), _terms(case), case.ints("now")
    holder = _Holder(case, terms)
    case.given(holder.is_known(lease, holder.mark), holder.mark <= now)
    case.given(
        case(invariants.drift_is_bounded, now - holder.mark, holder.clock - holder.holder_mark)
    )
    for action, condition, after in _transitions(case, lease, now, terms):
        reported = "from fence" in action
        honest = Implies(holder.permit.fence == case.named["fence"], holder.permit.given_up)
        case.when(
            And(condition, honest) if reported else condition,
            holder.is_known(after, holder.mark),
            _LEASE + "Fence {permit_fence} asked to run at {permit_asked_at} by its own clock, "
            "for {duration} s and a grace of {grace} s; that clock now reads "
            "{holder_now}. At {now} "
            f"the leader {action}, while that task may still be alive.",
        )


def a_new_leader_starts_the_lease_afresh(case: Case) -> None:
    """Its clock has nothing to do with the last leader's."""
    lease, holder, (now,) = (
        case.record(Lease, "lease"),
        _Holder(case, _terms(case)),
        case.ints("now"),
    )
    case.given(holder.is_known(lease, holder.mark), holder.alive)
    case.then(
        holder.is_known(case(leases.refreshed, lease, now), now),
        _LEASE + "A leader whose clock reads {now} takes over, and does not count from then.",
    )


def known_holders_are_one(case: Case) -> None:
    lease, one, other = (
        case.record(Lease, "lease"),
        case.record(Permit, "one"),
        case.record(Permit, "other"),
    )
    case.when(
        And(case(invariants.backs, lease, one), case(invariants.backs, lease, other)),
        one.fence == other.fence,
        "Fences {one_fence} and {other_fence} are both alive.",
    )


def fences_rise_and_results_count_once(case: Case) -> None:
    """No clock and no honesty is assumed here. `issued` is any fence that was ever granted."""
    lease, terms = case.record(Lease, "lease"), _terms(case)
    now, issued, accepted = case.ints("now issued accepted")
    case.then(case(invariants.results_count_once, 0, Lease()), "A new task already has a result.")
    case.given(issued <= lease.fence, case(invariants.results_count_once, accepted, lease))
    for action, condition, after in _transitions(case, lease, now, terms):
        story = _LEASE + f"The leader {action}. "
        granting, closing = "grants" in action, "result" in action or "closes" in action
        case.when(
            condition,
            after.fence == lease.fence + granting,
            story + "The fence must rise by one on a grant, and at no other time.",
        )
        case.when(
            condition,
            case(invariants.results_count_once, accepted + closing, after),
            story + "The task had {accepted} results, and the count is now wrong.",
        )
        case.when(
            condition,
            Or(after.renewed == lease.renewed, after.renewed == now),
            story + "It records a renewal at a time when there was none.",
        )
        if "fence" in action:
            stale = story + "Fence {issued} is newer."
            case.when(condition, case.named["fence"] >= issued, stale)
    inherited = case(leases.refreshed, lease, now)
    case.then(
        And(
            inherited.fence == lease.fence, case(invariants.results_count_once, accepted, inherited)
        ),
        _LEASE + "A new leader changes its fence or its result.",
    )


def a_punctual_holder_is_left_alone(case: Case) -> None:
    lease, terms, (then, now, later) = (
        case.record(Lease, "lease"),
        _terms(case),
        case.ints("then now later"),
    )
    case.given(then <= now, Not(lease.held), Not(lease.settled))
    fresh = case(leases.granted, lease, then)
    case.then(
        And(case(leases.may_grant, lease), case(leases.is_holder, fresh, fresh.fence)),
        _LEASE + "It is free, yet cannot be granted and used.",
    )
    story = "A lease of {duration} s, with a grace of {grace} s, is granted at {then}. At {now} "
    case.then(
        case(leases.is_silent, fresh, now, terms) == (now >= then + terms.duration),
        story + "the leader misjudges whether its holder is silent.",
    )
    case.then(
        case(leases.is_silent, case(leases.refreshed, fresh, now), later, terms)
        == (later >= now + terms.duration),
        story + "it is renewed, and at {later} its holder is misjudged.",
    )
    case.then(
        case(leases.gone_by, then, terms) - then == terms.duration + terms.grace,
        story + "its watchdog is set for the wrong time.",
    )
    case.then(
        Not(
            Or(
                case(leases.is_silent, lease, now, terms),
                case(leases.has_expired, lease, now, terms),
            )
        ),
        _LEASE + "Nobody holds it, yet it lapses.",
    )


def a_silent_holder_loses_the_lease(case: Case) -> None:
    lease, terms, (now,) = case.record(Lease, "lease"), _terms(case), case.ints("now")
    case.given(lease.held, Not(lease.settled))
    after_margin = 10 * (now - lease.renewed) >= 11 * (terms.duration + terms.grace) + 10
    case.then(
        case(leases.has_expired, lease, now, terms) == after_margin,
        _LEASE + "It lasts {duration} s with a grace of {grace} s, and is misjudged at {now}.",
    )
    case.then(
        case(leases.may_grant, case(leases.released, lease)),
        _LEASE + "It is taken back, yet cannot be granted again.",
    )


SINGLE_HOLDER = Theorem(
    "single-lease-holder",
    "Two attempts of a task are never alive at once. Fences only rise, and a result counts once, "
    "under the current fence; that much needs none of the assumptions but the last.",
    (
        "Over any span, the leader's clock gains at most a tenth, and a second, on a holder's. "
        "Neither runs backwards.",
        "A holder runs a task only on a granted request, and its watchdog has killed the task by "
        "the lease and the grace after that request was sent.",
        "A holder reports a task gone only when it is, and never runs that fence again.",
        "Every leader uses the same lease length, and the store takes one "
        "leader's writes at a time.",
    ),
    (
        a_new_permit_is_known,
        a_live_holder_keeps_the_lease,
        a_new_leader_starts_the_lease_afresh,
        known_holders_are_one,
        fences_rise_and_results_count_once,
    ),
)
LEASE_RETURNS = Theorem(
    "lease-is-recovered",
    "A holder that renews in time keeps its lease. A silent one loses it after the lease and the "
    "grace, and a margin of a tenth and a second.",
    (),
    (a_punctual_holder_is_left_alone, a_silent_holder_loses_the_lease),
)
