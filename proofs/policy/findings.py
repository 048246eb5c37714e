"""What a check finds, before anything is replayed."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from apportion.proofs.policy.model.smt import Deadline, UndecidedError
from apportion.spec.model.events import EvictionReason
from apportion.spec.model.tenants import Tenant
from apportion.spec.model.workload import Submission
from apportion.spec.output.claims import OF_EXPECTATIONS, Claim
from apportion.spec.output.verification import Coverage, Result, Verdict


@dataclass(frozen=True)
class Evicts:
    """One of these jobs is evicted."""

    victims: tuple[str, ...]
    reason: EvictionReason
    before: int | None = None  # It has not yet run for this long.


@dataclass(frozen=True)
class Starves:
    """One of these jobs never starts, or not within a time."""

    jobs: tuple[str, ...]
    within: int | None = None


@dataclass(frozen=True)
class AllRun:
    """Every job runs, at one and the same time."""


@dataclass(frozen=True)
class NeverFinishes:
    """A job gives way again and again with nothing saved, or fails because it had to."""

    jobs: tuple[str, ...]  # Any one of them.


@dataclass(frozen=True)
class WaitsLonger:
    """A job waits longer than it does under the old policy."""

    job: str


@dataclass(frozen=True)
class Candidate:
    """A workload, and the bad end to which it should come."""

    jobs: tuple[Submission, ...]
    end: Evicts | Starves | AllRun | NeverFinishes | WaitsLonger
    only_now: bool = False  # Under the old policy it must not.
    until: int | None = None  # By when the end is plain, if the run would go on for long.


@dataclass(frozen=True)
class Property:
    claim: Claim
    subject: str
    tenant: Tenant | None = None  # None if it is about all of them.

    @property
    def name(self) -> str:
        return "expect" if self.claim in OF_EXPECTATIONS else self.claim.value

    def proved(
        self,
        message: str,
        bound: int | None = None,
        each: int | None = None,
        covers: Iterable[Coverage] = (),
    ) -> "Finding":
        result = self._result("proved", message, None)
        return Finding(self, replace(result, bound=bound, per_job_ahead=each, covers=tuple(covers)))

    def refuted(
        self, message: str, fix: str, candidates: Callable[[], Iterable[Candidate]] = tuple
    ) -> "Finding":
        """Of the policy's numbers: it stands whether or not a candidate shows its effect."""
        return Finding(self, self._result("refuted", message, fix), candidates)

    def suspected(
        self, message: str, fix: str, candidates: Callable[[], Iterable[Candidate]]
    ) -> "Finding":
        """Of behaviour: it is refuted only once a candidate has come to its bad end."""
        return Finding(self, self._result("refuted", message, fix), candidates, needs_replay=True)

    def doubted(self, message: str, inquiry: Callable[["Property"], "Finding"]) -> "Finding":
        """Suspected, with a case that is worked out only if it is to be replayed."""
        result = self._result("refuted", message, None)
        return Finding(self, result, needs_replay=True, inquiry=lambda: inquiry(self))

    def unknown(self, cause: str, fix: str | None) -> "Finding":
        return Finding(self, self._result("unknown", f"not proved, since {cause}", fix))

    def decide(self, check: "Check", clock: Deadline) -> "Finding":
        try:
            clock.left()
            return check(self)
        except UndecidedError:
            message = "the time limit came before an answer"
            return Finding(self, self._result("unknown", message, "raise `--time-limit`"))

    def _result(self, verdict: Verdict, message: str, fix: str | None) -> Result:
        return Result(
            property=self.name, subject=self.subject, verdict=verdict, message=message, fix=fix
        )


@dataclass(frozen=True)
class Finding:
    about: Property
    result: Result
    candidates: Callable[[], Iterable[Candidate]] = tuple  # To be tried in turn.
    needs_replay: bool = False
    inquiry: Callable[[], "Finding"] | None = None  # The same finding, in full.
    excess: Mapping[str, int] = field(default_factory=dict)  # By how much guarantees do not fit.


Check = Callable[[Property], Finding]
Question = tuple[Property, Check]
"""Nothing is worked out until it is decided."""
