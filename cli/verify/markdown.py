"""The verdicts of `apportion verify`, as a comment on a pull request."""

import sys
from collections.abc import Iterator, Sequence

from apportion.cli.verify import mends
from apportion.cli.verify.digest import Digest, outcome
from apportion.cli.verify.markup import cell, code, fenced, prose
from apportion.spec.output.units import show_names
from apportion.spec.output.verification import Result, name_of

MOST_BYTES = 60_000  # GitHub refuses a comment of more than 65,536 characters.

_CUT = "The rest is too long for a comment; see `--all` or `--output json`."


def markdown(digest: Digest, *, everything: bool = False) -> str:
    """Whole blocks are dropped to make it fit, so that none is left open."""
    if everything:
        return "\n\n".join(_blocks(digest, sys.maxsize))
    kept, room, is_cut = [], MOST_BYTES, False
    for block in _blocks(digest, 10):
        if (size := len(block.encode()) + 2) > room:
            is_cut = True
        else:
            kept.append(block)
            room -= size
    return "\n\n".join([*kept, _CUT] if is_cut else kept)


def _blocks(digest: Digest, most: int) -> Iterator[str]:
    verification = digest.verification
    yield f"## Policy {verification.verdict}: {digest.tally}"
    yield from map(prose, (digest.subject, *digest.caveats))
    for result in digest.failures[:most]:
        yield from _failure(digest, result)
    for mend in mends.distinct(verification.results):
        edit = fenced(mends.lines(mend), "diff" if mend.diff else "text")
        yield f"### Least edit found\n\n{prose(mends.summary(mend, max(3, most // 3)))}\n\n{edit}"
    sections = {
        "Also not proved": [_line(each) for each in digest.failures[most:]],
        "Warnings": [prose(each) for each in verification.warnings],
        "Accepted": [_line(each) for each in digest.accepted],
        "Proved": [
            f"{code(name)}: {prose(show_names(subjects, max(3, most // 3)))}"
            for name, subjects in digest.proved_by_property().items()
        ],
    }
    for title, lines in sections.items():
        if lines:
            yield f"### {title}\n\n{_bullets(lines, 3 * most)}"
    if table := _bounds(digest, most):
        yield f"### Longest waits\n\n{table}"
    for title, notes in (("Notes", digest.notes), ("Assumes", verification.assumes)):
        if notes:
            yield _folded(title, _bullets([prose(each) for each in notes], 3 * most))
    yield from map(prose, digest.hints)


def _line(result: Result) -> str:
    return f"{code(name_of(result))} is {result.verdict}: {prose(result.message)}"


def _failure(digest: Digest, result: Result) -> Iterator[str]:
    parts = [f"### {outcome(result).capitalize()}: {code(name_of(result))}", prose(result.message)]
    if (case := result.counterexample) is not None:
        parts.append("\n".join(f"{n}. {prose(step)}" for n, step in enumerate(case.story, 1)))
    if result.fix:
        parts.append(f"**Fix:** {prose(result.fix)}")
    yield "\n\n".join(parts)
    if case is not None and len(case.workload) < MOST_BYTES // 20:
        replay = [fenced([digest.replays[result]], "sh")] if result in digest.replays else []
        workload = fenced(case.workload.splitlines(), "csv")
        yield _folded("The workload that shows it", "\n\n".join([workload, *replay]))


def _bullets(lines: Sequence[str], most: int) -> str:
    more = [f"and {len(lines) - most:,} more"] if lines[most:] else []
    return "\n".join(f"- {line}" for line in (*lines[:most], *more))


def _bounds(digest: Digest, most: int) -> str:
    bounds = digest.bounds(max(3, most // 3))
    rows = [f"| {cell(b.subjects)} | {b.wait} | {b.per_job_ahead} |" for b in bounds[:most]]
    if bounds[most:]:
        rows.append(f"| {len(bounds) - most:,} more rows | no longer | |")
    header = ["| Who | At most | Per job ahead |", "| --- | ---: | ---: |"]
    return "\n".join(header + rows) if rows else ""


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"
