"""What `verify` reports. These types are its JSON."""

from typing import Literal

from msgspec import Struct

Verdict = Literal["proved", "refuted", "unknown"]


class Counterexample(Struct, frozen=True, kw_only=True):
    """It has been replayed: `simulate WORKLOAD --cluster FILE --policy POLICY`."""

    story: tuple[str, ...]
    workload: str  # The text of a workload file.


class Result(Struct, frozen=True, kw_only=True):
    property: str
    subject: str
    verdict: Verdict
    message: str
    fix: str | None = None
    counterexample: Counterexample | None = None
    accepted: bool = False  # Not proved, but named as intended, so that it fails nothing.
    bound: int | None = None  # For a wait: in seconds, with no job ahead in the lane.
    per_job_ahead: int | None = None


class Verification(Struct, frozen=True, kw_only=True):
    verdict: Verdict  # The worst of the results that are not accepted.
    results: tuple[Result, ...]
    warnings: tuple[str, ...] = ()  # Legal, but surely a mistake.
    notes: tuple[str, ...] = ()  # What was left out, and why.
    assumes: tuple[str, ...] = ()
    seconds: float = 0.0


def name_of(result: Result) -> str:
    """The name by which it is accepted."""
    return f"{result.property}:{result.subject}"
