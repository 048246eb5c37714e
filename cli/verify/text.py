"""The verdicts of `apportion verify`, for a terminal."""

from collections.abc import Sequence

from apportion.cli.terminal.page import Column, Page, Span
from apportion.cli.verify import mends
from apportion.cli.verify.digest import Digest, outcome
from apportion.spec.output.units import show_count, show_names
from apportion.spec.output.verification import Result, name_of

_STYLES = {"proved": "green", "refuted": "red", "unknown": "yellow", "accepted": "cyan"}
_BOUND_COLUMNS = (Column("AT MOST", True), Column("PER JOB AHEAD", True), Column("WHO"))


def write_verification(page: Page, digest: Digest) -> None:
    verification = digest.verification
    verdict = Span(f"{verification.verdict.upper()}:", f"bold {_STYLES[verification.verdict]}")
    page.paragraph(verdict, digest.tally, depth=0)
    for line in (digest.subject, *digest.caveats):
        page.paragraph(line)
    most = page.most(10)
    for result in digest.failures[:most]:
        _write_failure(page, digest, result)
    _write_list(page, "Also not proved", [_line(each) for each in digest.failures[most:]])
    for mend in mends.distinct(verification.results):
        page.heading("Least edit found")
        page.paragraph(mends.summary(mend, page.most(3)))
        page.verbatim(mends.lines(mend), depth=0 if mend.diff else 2)
    _write_list(page, "Warnings", verification.warnings)
    _write_list(page, "Accepted", [_line(each) for each in digest.accepted])
    _write_proved(page, digest)
    _write_bounds(page, digest)
    _write_list(page, "Notes", digest.notes)
    _write_list(page, "Assumes", verification.assumes)
    if digest.hints:
        page.blank()
    for hint in digest.hints:
        page.paragraph(Span(hint, "dim"), depth=0)


def _line(result: Result) -> str:
    return f"{name_of(result)} is {result.verdict}: {result.message}"


def _write_failure(page: Page, digest: Digest, result: Result) -> None:
    page.blank()
    word = Span(outcome(result).capitalize(), _STYLES[outcome(result)])
    page.paragraph(word, Span(name_of(result), "bold"), depth=0)
    page.paragraph(result.message)
    for number, step in enumerate(result.counterexample.story if result.counterexample else (), 1):
        page.paragraph(step, label=f"{number}. ", depth=2)
    if result.fix:
        page.paragraph(result.fix, label="Fix: ")
    if result in digest.replays:
        page.command(digest.replays[result], label="Replay: ")


def _write_list(page: Page, title: str, lines: Sequence[str]) -> None:
    if lines:
        page.heading(title)
    most = page.most(20)
    for line in lines[:most]:
        page.paragraph(line, label="- ")
    if lines[most:]:
        page.not_shown(f"{len(lines) - most:,} more")


def _write_proved(page: Page, digest: Digest) -> None:
    if page.everything:
        _write_list(page, "Proved", [f"{name_of(each)}: {each.message}" for each in digest.proved])
    elif subjects := digest.proved_by_property():
        page.heading("Proved")
        width = max(map(len, subjects)) + 2
        for name, own in subjects.items():
            page.paragraph(show_names(own), label=name.ljust(width))


def _write_bounds(page: Page, digest: Digest) -> None:
    if bounds := digest.bounds(page.most(2)):
        page.heading("Longest waits")
        most = page.most(12)
        page.table(_BOUND_COLUMNS, ((b.wait, b.per_job_ahead, b.subjects) for b in bounds[:most]))
        if bounds[most:]:
            page.not_shown(show_count(len(bounds) - most, "shorter bound"))
