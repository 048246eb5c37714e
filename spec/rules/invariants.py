"""What must always hold. The prover and the state machines both use these definitions."""

from msgspec import Struct

from apportion.spec.rules.leases import Lease, LeaseTerms, gone_by


def never_exceeded(before: int, after: int, ceiling: int) -> bool:
    """Use stays within the ceiling; and if the ceiling was lowered under it, it does not rise."""
    return after <= ceiling or after <= before


def is_booked(now: int, until: int) -> bool:
    """A task that still holds its room is inside its booking."""
    return now < until


def promise_kept(started: int, due: int, tick: int) -> bool:
    return started <= due + tick


def started_whole(members: int, min_member: int) -> bool:
    return members >= min_member


class Permit(Struct, frozen=True):
    """A holder's licence to run a task: the answer to one of its requests."""

    fence: int
    asked_at: int  # By the holder's clock.
    given_up: bool  # The holder has reported the task gone.


def may_be_alive(permit: Permit, holder_now: int, terms: LeaseTerms) -> bool:
    return not permit.given_up and holder_now < gone_by(permit.asked_at, terms)


def backs(lease: Lease, permit: Permit) -> bool:
    """The leader knows that this permit is out. It backs one fence at most."""
    return lease.held and lease.fence == permit.fence


def drift_is_bounded(leader_elapsed: int, holder_elapsed: int) -> bool:
    """Over one span, the leader's clock gains at most a tenth, and a second, on a holder's."""
    return 10 * leader_elapsed <= 11 * holder_elapsed + 10


def results_count_once(accepted: int, lease: Lease) -> bool:
    return (accepted == 1 and not lease.held) if lease.settled else accepted == 0
