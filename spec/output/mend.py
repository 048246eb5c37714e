"""An edit of a policy that mends a result of `verify`. These types are part of its JSON."""

from msgspec import Struct


class Edit(Struct, frozen=True, kw_only=True):
    path: tuple[str, ...]  # The keys that lead to one amount.
    before: int | None  # None if it is added.
    after: int


class Mend(Struct, frozen=True, kw_only=True):
    """The edited policy has been verified."""

    edits: tuple[Edit, ...]
    proves: tuple[str, ...]  # Results that failed. It is the least that was found for the first.
    needs_accept: tuple[str, ...] = ()  # Results of the change that would then fail.
    diff: str | None = None  # Against the policy's file.
