"""What `verify` reports. These types are its JSON."""

from typing import Literal

from msgspec import Struct

from apportion.spec.model.amounts import Amounts
from apportion.spec.output.mend import Mend

Verdict = Literal["proved", "refuted", "unknown"]

CLAIMS_NOTHING = "the policy has no guarantee, no time for `aging` and no expectation"
"""Why a verification has no results."""


class Counterexample(Struct, frozen=True, kw_only=True):
    """It has been replayed: `simulate WORKLOAD --cluster FILE --policy POLICY`."""

    story: tuple[str, ...]
    workload: str  # The text of a workload file.


class Coverage(Struct, frozen=True, kw_only=True):
    """The jobs with which a tenant is proved to get one amount."""

    key: str  # A resource, perhaps in a pool.
    amount: int
    classes: tuple[str, ...]  # Any one of them will do. With none, it takes several together.
    task_size: int  # Equal tasks may each ask for this, or for its half, its quarter and so on.
    beside: Amounts = {}  # The most of other resources that a task asks for with each device.
    most_tasks: int | None = None  # Under a limit on `pods`.
    tolerates: tuple[str, ...] = ()  # The keys of taints.
    gangs: bool = True  # Or only jobs of one task.


class Result(Struct, frozen=True, kw_only=True):
    property: str
    subject: str
    verdict: Verdict
    message: str
    fix: str | None = None
    counterexample: Counterexample | None = None
    accepted: bool = False  # Not proved, but named as intended, so that it fails nothing.
    failed_before: bool = False  # In a change: it was not proved of the old policy either.
    bound: int | None = None  # For a wait: in seconds, with no job ahead in the lane.
    per_job_ahead: int | None = None
    covers: tuple[Coverage, ...] = ()  # For a proved amount.
    mend: Mend | None = None


class Change(Struct, frozen=True, kw_only=True):
    """One thing that a change does."""

    message: str
    subjects: tuple[str, ...] = ()  # All that it is said of. The message names only a few.


class Verification(Struct, frozen=True, kw_only=True):
    verdict: Verdict  # The worst of the results that are not accepted.
    changes: tuple[Change, ...] | None = None  # None for a policy by itself.
    results: tuple[Result, ...]
    to_accept: tuple[str, ...] = ()  # Names that would accept all that fails, but for lack of time.
    warnings: tuple[str, ...] = ()  # Legal, but surely a mistake.
    notes: tuple[str, ...] = ()  # What was left out, and why.
    assumes: tuple[str, ...] = ()
    seconds: float = 0.0


def name_of(result: Result) -> str:
    """The name by which it is accepted."""
    return f"{result.property}:{result.subject}"


def is_out_of_time(result: Result) -> bool:
    return result.verdict == "unknown" and "the time limit came" in result.message
