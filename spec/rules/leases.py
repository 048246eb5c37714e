"""The rules of one task's lease: who may run it, until when, and whose result counts.

Each is loop-free. `renewed` is by the leader's clock; a holder has its own.
"""

from msgspec import Struct


class LeaseTerms(Struct, frozen=True):
    duration: int
    grace: int


class Lease(Struct, frozen=True):
    fence: int = 0  # Of the latest attempt.
    held: bool = False
    renewed: int = 0
    settled: bool = False  # A result has been accepted.


def may_grant(lease: Lease) -> bool:
    return not lease.held and not lease.settled


def granted(lease: Lease, now: int) -> Lease:
    return Lease(lease.fence + 1, True, now, lease.settled)


def is_holder(lease: Lease, fence: int) -> bool:
    """Only the holder may renew a lease, give it up, or report a result."""
    return lease.held and fence == lease.fence


def refreshed(lease: Lease, now: int) -> Lease:
    """On a renewal; and when a new leader, with another clock, takes over."""
    return Lease(lease.fence, lease.held, now, lease.settled)


def released(lease: Lease) -> Lease:
    return Lease(lease.fence, False, lease.renewed, lease.settled)


def concluded(lease: Lease) -> Lease:
    return Lease(lease.fence, False, lease.renewed, True)


def gone_by(asked_at: int, terms: LeaseTerms) -> int:
    """When a holder's watchdog has killed the task, by the holder's own clock.

    It counts from when the holder sent the request that was granted, so no delay can stretch it.
    """
    return asked_at + terms.duration + terms.grace


def is_silent(lease: Lease, now: int, terms: LeaseTerms) -> bool:
    return lease.held and now - lease.renewed >= terms.duration


def has_expired(lease: Lease, now: int, terms: LeaseTerms) -> bool:
    """After the lease, the grace, and a margin for drift: a tenth of those, and a second."""
    return lease.held and 10 * (now - lease.renewed - 1) >= 11 * gone_by(0, terms)
