"""What an import gives: a policy, and what became of each field."""

from enum import StrEnum

from msgspec import Struct

from apportion.spec.policy import Policy


class Fidelity(StrEnum):
    EXACT = "exact"
    APPROXIMATED = "approximated"
    UNSUPPORTED = "unsupported"


class Finding(Struct, frozen=True, kw_only=True):
    file: str
    line: int | None  # JSON has none.
    object: str  # As in `LocalQueue vision/main`.
    field: str  # Empty for the whole object.
    fidelity: Fidelity
    note: str
    written: bool  # False for a default that matters though the field is absent.


class Imported(Struct, frozen=True):
    policy: Policy
    findings: tuple[Finding, ...]

    @property
    def inexact(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.findings if each.fidelity is not Fidelity.EXACT)
