"""The kinds of claim that `verify` decides, and what can stand between it and a proof."""

from enum import StrEnum

from msgspec import Struct


class Claim(StrEnum):
    """A property by its name, or an expectation by its key."""

    FIT = "guarantees-fit"
    RECLAIMABLE = "guarantee-reclaimable"
    BOUNDED_WAIT = "bounded-wait"
    PROGRESS = "makes-progress"
    NO_GUARANTEE_LOST = "no-guarantee-lost"
    NO_ACCESS_LOST = "no-access-lost"
    NO_NEW_VICTIMS = "no-new-victims"
    NO_LONGER_WAIT = "no-longer-wait"
    RUNNING_WORK = "running-work-within-limits"
    NEVER_EVICTED = "never_evicted"
    AT_MOST = "at_most"
    ALWAYS_GETS = "always_gets"
    STARTS_WITHIN = "starts_within"


OF_AMOUNTS = frozenset({Claim.RECLAIMABLE, Claim.ALWAYS_GETS})
OF_WAITS = frozenset({Claim.BOUNDED_WAIT, Claim.NO_LONGER_WAIT, Claim.STARTS_WITHIN})
OF_VICTIMS = frozenset({Claim.NEVER_EVICTED, Claim.NO_NEW_VICTIMS, Claim.PROGRESS})
OF_LIMITS = frozenset({Claim.AT_MOST, Claim.RUNNING_WORK})
OF_EXPECTATIONS = frozenset(
    {Claim.NEVER_EVICTED, Claim.AT_MOST, Claim.ALWAYS_GETS, Claim.STARTS_WITHIN}
)
OF_A_CHANGE = frozenset(
    {
        Claim.NO_GUARANTEE_LOST,
        Claim.NO_ACCESS_LOST,
        Claim.NO_NEW_VICTIMS,
        Claim.NO_LONGER_WAIT,
        Claim.RUNNING_WORK,
    }
)


class Gap(Struct, frozen=True, kw_only=True):
    """Something that bears on claims and is not modelled. None of them is then proved."""

    cause: str
    fix: str | None = None
    claims: frozenset[Claim]
    tenants: frozenset[str] | None = None  # With those below them. None stands for all.
