"""The findings of an import, for people."""

import re
from collections import Counter

from apportion.adapters.importing import Fidelity, Finding, Imported
from apportion.cli.page import Page
from apportion.spec.units import show_count, show_names

_WORST_FIRST = (Fidelity.UNSUPPORTED, Fidelity.APPROXIMATED, Fidelity.EXACT)


def findings_text(imported: Imported, *, everything: bool) -> str:
    page, policy = Page(), imported.policy
    counts = Counter(finding.fidelity for finding in imported.findings)
    classes = f"{len(policy.classes):,} {'class' if len(policy.classes) == 1 else 'classes'}"
    page.heading(
        f"Imported {show_count(len(policy.tenants), 'tenant')},"
        f" {show_count(len(policy.pools), 'pool')} and {classes}"
    )
    page.paragraph("Fields: " + ", ".join(f"{counts[each]:,} {each}" for each in Fidelity))
    shown = imported.findings if everything else imported.inexact
    for fidelity in _WORST_FIRST:
        if findings := [each for each in shown if each.fidelity is fidelity]:
            page.heading(fidelity.capitalize())
            (_list_each if everything else _list_grouped)(page, findings)
    if not everything:
        page.blank()
        page.not_shown("exact fields, files and lines")
    return str(page)


def _field(finding: Finding) -> str:
    return finding.field if finding.written else f"{finding.field} (not set)"


def _list_each(page: Page, findings: list[Finding]) -> None:
    for each in findings:
        place = each.file if each.line is None else f"{each.file}:{each.line}"
        page.paragraph(": ".join(filter(None, (place, each.object, _field(each)))))
        page.paragraph(each.note, depth=2)


def _list_grouped(page: Page, findings: list[Finding]) -> None:
    """What is said of one field in many objects is said once."""
    groups: dict[tuple[str, str, str], dict[str, None]] = {}
    for each in findings:
        kind, _, name = each.object.partition(" ")
        field = re.sub(r"\[\d+\]", "[]", _field(each))
        groups.setdefault((kind, field, each.note), {})[name] = None
    for (kind, field, note), names in groups.items():
        subject = f"{kind} {show_names(list(names))}".strip()
        page.paragraph(f"{subject}: {field}" if field else subject)
        page.paragraph(note, depth=2)
