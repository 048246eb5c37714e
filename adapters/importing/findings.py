"""What an import gives: a policy, and what became of each field."""

import re
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum

from msgspec import Struct

from apportion.adapters.importing.bearing import NodeTest
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.output.claims import Claim, Gap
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
    bears_on: tuple[Claim, ...] = ()  # What `verify` then cannot prove of the tenants concerned.
    harmless_because: str | None = None  # If it is not exact, and yet bears on nothing.


class Imported(Struct, frozen=True):
    policy: Policy
    findings: tuple[Finding, ...]
    gaps: tuple[Gap, ...] = ()
    assumes: tuple[str, ...] = ()  # What a verdict on it takes for granted, as sentences.
    only_with: Mapping[Gap, tuple[NodeTest, ...]] = {}  # The gaps that need some kind of node.

    def gaps_on(self, cluster: Cluster) -> tuple[Gap, ...]:
        """Without those that none of its nodes gives rise to."""
        nodes = cluster.nodes.values()
        return tuple(
            gap
            for gap in self.gaps
            if gap not in self.only_with
            or any(test.accepts(node) for test in self.only_with[gap] for node in nodes)
        )

    @property
    def inexact(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.findings if each.fidelity is not Fidelity.EXACT)


def show_field(finding: Finding) -> str:
    return finding.field if finding.written else f"{finding.field} (not set)"


def without_indexes(field: str) -> str:
    return re.sub(r"\[\d+\]", "[]", field)


def grouped(findings: Iterable[Finding]) -> Iterator[tuple[str, str]]:
    """Objects and field, and the note. What is said of one field in many objects is said once."""
    groups: dict[tuple[str, str, str], dict[str, None]] = {}
    for each in findings:
        kind, _, name = each.object.partition(" ")
        field = without_indexes(show_field(each))
        groups.setdefault((kind, field, each.note), {})[name] = None
    for (kind, field, note), names in groups.items():
        subject = f"{kind} {show_names(list(names))}".strip()
        yield f"{subject}: {field}" if field else subject, note
