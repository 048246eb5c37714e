"""The findings of an import, for people."""

from collections import Counter

from apportion.adapters.importing import Fidelity, Finding, Imported
from apportion.adapters.importing.findings import grouped, show_field
from apportion.cli.terminal.page import Page
from apportion.spec.output.claims import Claim
from apportion.spec.output.units import show_count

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


def _list_each(page: Page, findings: list[Finding]) -> None:
    for each in findings:
        place = each.file if each.line is None else f"{each.file}:{each.line}"
        page.paragraph(": ".join(filter(None, (place, each.object, show_field(each)))))
        page.paragraph(each.note, depth=2)
        if each.fidelity is not Fidelity.EXACT:
            page.paragraph(_bearing(each), depth=2)


def _list_grouped(page: Page, findings: list[Finding]) -> None:
    by_bearing: dict[str, list[Finding]] = {}
    for each in findings:
        by_bearing.setdefault(_bearing(each), []).append(each)
    for bearing, alike in by_bearing.items():
        for what, note in grouped(alike):
            page.paragraph(what)
            page.paragraph(note, depth=2)
            page.paragraph(bearing, depth=2)


def _bearing(finding: Finding) -> str:
    if not finding.bears_on:
        return f"No verdict depends on it: {finding.harmless_because}."
    if len(finding.bears_on) == len(Claim):
        return "Where it applies, verify proves nothing."
    return f"Where it applies, verify does not prove {', '.join(finding.bears_on)}."
