"""What an import gives: a policy, and what became of each field."""

import re
from collections.abc import Iterable, Iterator
from enum import StrEnum

from msgspec import Struct

from apportion.spec.model.policy import Policy
from apportion.spec.output.units import show_names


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


def show_field(finding: Finding) -> str:
    return finding.field if finding.written else f"{finding.field} (not set)"


def grouped(findings: Iterable[Finding]) -> Iterator[tuple[str, str]]:
    """Objects and field, and the note. What is said of one field in many objects is said once."""
    groups: dict[tuple[str, str, str], dict[str, None]] = {}
    for each in findings:
        kind, _, name = each.object.partition(" ")
        field = re.sub(r"\[\d+\]", "[]", show_field(each))
        groups.setdefault((kind, field, each.note), {})[name] = None
    for (kind, field, note), names in groups.items():
        subject = f"{kind} {show_names(list(names))}".strip()
        yield f"{subject}: {field}" if field else subject, note
