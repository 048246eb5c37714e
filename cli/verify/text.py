"""The verdicts of `apportion verify`, for a terminal."""

from collections.abc import Sequence

from apportion.cli.terminal.page import Column, Page, Span
from apportion.cli.verify import mends
from apportion.cli.verify.coverage import coverage_rows, provisos
from apportion.cli.verify.digest import COVERAGE, Digest, Group, and_more, likewise, others, outcome
from apportion.spec.output.units import show_count
from apportion.spec.output.verification import name_of

_STYLES = {"proved": "green", "refuted": "red", "unknown": "yellow", "accepted": "cyan"}
_BOUND_COLUMNS = (Column("AT MOST", True), Column("PER JOB AHEAD", True), Column("WHO"))
_COVERAGE_COLUMNS = tuple(
    map(Column, ("WHO", "LARGEST TASK", "WITH EACH DEVICE", "CLASSES", "ONLY IF"))
)


def write_verification(page: Page, digest: Digest) -> None:
    style = f"bold {_STYLES.get(digest.verdict, 'yellow')}"
    page.paragraph(Span(f"{digest.verdict.upper()}:", style), digest.tally, depth=0)
    for line in (digest.subject, *digest.caveats, *digest.old_failures):
        page.paragraph(line)
    _write_list(page, "What changes", digest.changes, 12)
    most = page.most(5)
    for group in digest.failures[:most]:
        _write_failure(page, digest, group)
    _write_list(page, "Also not proved", [_line(each) for each in digest.failures[most:]])
    for mend in mends.distinct(digest.verification.results):
        page.heading("Least edit found")
        page.paragraph(mends.summary(mend, page.most(3)))
        page.verbatim(mends.lines(mend), depth=0 if mend.diff else 2)
    if how := digest.how_to_accept:
        page.blank()
        page.paragraph(how[0], depth=0)
        page.command(how[1])
    _write_list(page, "Warnings", digest.warnings)
    _write_list(page, "Accepted", [_line(each) for each in digest.accepted])
    proofs = [f"{name_of(each[0])}{and_more(each)}: {each[0].message}" for each in digest.proofs()]
    _write_list(page, "Proved", proofs, 30)
    _write_coverage(page, digest)
    _write_bounds(page, digest)
    _write_list(page, "Notes", digest.notes)
    if digest.verification.results:
        _write_list(page, "Assumes", digest.verification.assumes)
    for hint in digest.hints:
        page.blank()
        page.paragraph(Span(hint, "dim"), depth=0)


def _line(group: Group) -> str:
    first, verb = group[0], "are" if group[1:] else "is"
    return f"{name_of(first)}{and_more(group)} {verb} {first.verdict}: {first.message}"


def _write_failure(page: Page, digest: Digest, group: Group) -> None:
    result = group[0]
    page.blank()
    word = Span(outcome(result).capitalize(), _STYLES[outcome(result)])
    page.paragraph(word, Span(name_of(result), "bold"), and_more(group), depth=0)
    page.paragraph(result.message)
    for number, step in enumerate(result.counterexample.story if result.counterexample else (), 1):
        page.paragraph(step, label=f"{number}. ", depth=2)
    if result.fix:
        page.paragraph(result.fix, label="Fix: ")
    if result in digest.replays:
        page.command(digest.replays[result], label="Replay: ")
    if group[1:]:
        page.paragraph(f"{likewise(group)}: {others(group, 5)}")


def _write_list(page: Page, title: str, lines: Sequence[str], usual: int = 10) -> None:
    if lines:
        page.heading(title)
    most = page.most(usual)
    for line in lines[:most]:
        page.paragraph(line, label="- ")
    if lines[most:]:
        page.not_shown(f"{len(lines) - most:,} more")


def _write_coverage(page: Page, digest: Digest) -> None:
    if rows := coverage_rows(digest.proved, page.most(2)):
        page.heading(COVERAGE)
        most = page.most(12)
        page.table(_COVERAGE_COLUMNS, rows[:most])
        if rows[most:]:
            page.not_shown(show_count(len(rows) - most, "more row"))
        for line in provisos(digest.proved, page.most(3)):
            page.paragraph(line, label="- ")


def _write_bounds(page: Page, digest: Digest) -> None:
    if bounds := digest.bounds(page.most(2)):
        page.heading("Longest waits")
        most = page.most(12)
        page.table(_BOUND_COLUMNS, ((b.wait, b.per_job_ahead, b.subjects) for b in bounds[:most]))
        if bounds[most:]:
            page.not_shown(show_count(len(bounds) - most, "shorter bound"))
