"""Versions of the policy, and their rollout."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from apportion.service.wire.common import Ordinal, Seconds
from apportion.spec.output.verification import Verification

GuardTrigger = Literal["missed_promise", "share", "duplicate_execution", "failed_recovery"]


class Guard(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """If one of `on` happens `within` that long of the change, the version before it returns."""

    on: Annotated[tuple[GuardTrigger, ...], Meta(min_length=1)]
    within: Seconds = 3600
    share_for: Seconds = 300  # How long a tenant may wait for what it is guaranteed.
    recovery_for: Seconds = 600  # How long a lost job may take to run again.


class PolicyChange(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    text: str  # A policy file.
    note: Annotated[str, Meta(max_length=1000)] = ""
    dry_run: bool = False
    accept: tuple[str, ...] = ()  # Results that are intended, as for `verify`.
    force: bool = False  # Apply it whatever the verdict.
    time_limit: Annotated[float, Meta(gt=0, le=300)] = 60
    guard: Guard | None = None
    replaces: Ordinal | None = None  # It is a conflict if the current version is another.


class Rollback(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Makes a new version with the text of an old one.

    By default that is one step further back each time, and never one that was rolled back.
    """

    to: Ordinal | None = None
    note: Annotated[str, Meta(max_length=1000)] = ""


class PolicyVersion(Struct, frozen=True, kw_only=True):
    version: int
    text: str
    applied: str
    by: str  # A token's id (`admin` for the first), `serve` or `guard`.
    note: str = ""
    guard: Guard | None = None
    restores: int | None = None  # For a rollback.


class PolicyHistory(Struct, frozen=True, kw_only=True):
    versions: tuple[PolicyVersion, ...]  # Oldest first.


class Rollout(Struct, frozen=True, kw_only=True):
    """A change that is refuted or undecided is no error: it is answered, and not `applied`."""

    applied: bool
    current: PolicyVersion
    verification: Verification | None = None  # None for a rollback, or if the text is unchanged.
