"""The verdicts of `apportion verify`, as a comment on a pull request."""

import sys
from collections.abc import Iterator, Sequence

from apportion.cli.verify import mends
from apportion.cli.verify.coverage import coverage_rows, provisos
from apportion.cli.verify.digest import COVERAGE, Digest, Group, and_more, likewise, others, outcome
from apportion.cli.verify.markup import cell, code, fenced, prose
from apportion.spec.output.verification import name_of

MOST_BYTES = 60_000  # GitHub refuses a comment of more than 65,536 characters.

_CUT = "The rest is too long for a comment; see `--all` or `--output json`."


def markdown(digest: Digest) -> str:
    """Whole blocks are dropped to make it fit, so that none is left open."""
    if digest.everything:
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
    title = f"Policy {digest.verdict}" if verification.results else digest.verdict.capitalize()
    yield f"## {title}: {prose(digest.tally)}"
    yield from map(prose, (digest.subject, *digest.caveats, *digest.old_failures))
    yield from _section("What changes", [prose(each) for each in digest.changes], most)
    for group in digest.failures[: most // 2]:
        yield from _failure(digest, group)
    rest = digest.failures[most // 2 :]
    yield from _section("Also not proved", [_line(each) for each in rest], most)
    for mend in mends.distinct(verification.results):
        edit = fenced(mends.lines(mend), "diff" if mend.diff else "text")
        yield f"### Least edit found\n\n{prose(mends.summary(mend, max(3, most // 3)))}\n\n{edit}"
    if how := digest.how_to_accept:
        yield f"{prose(how[0])}\n\n{fenced([how[1]], '')}"
    yield from _section("Warnings", [prose(each) for each in digest.warnings], most)
    yield from _section("Accepted", [_line(each) for each in digest.accepted], most)
    proofs = [
        f"{code(name_of(each[0]))}{and_more(each)}: {prose(each[0].message)}"
        for each in digest.proofs()
    ]
    yield from _section("Proved", proofs, 2 * most)
    if table := _coverage(digest, most):
        lines = [prose(each) for each in provisos(digest.proved, max(3, most // 3))]
        yield f"### {COVERAGE}\n\n{table}\n\n{_bullets(lines, len(lines))}".rstrip()
    if table := _bounds(digest, most):
        yield f"### Longest waits\n\n{table}"
    assumes = verification.assumes if verification.results else ()
    for title, notes in (("Notes", digest.notes), ("Assumes", assumes)):
        if notes:
            yield _folded(title, _bullets([prose(each) for each in notes], 3 * most))
    yield from map(prose, digest.hints)


def _section(title: str, lines: Sequence[str], most: int) -> Iterator[str]:
    if lines:
        yield f"### {title}\n\n{_bullets(lines, 2 * most)}"


def _line(group: Group) -> str:
    first, verb = group[0], "are" if group[1:] else "is"
    return f"{code(name_of(first))}{and_more(group)} {verb} {first.verdict}: {prose(first.message)}"


def _failure(digest: Digest, group: Group) -> Iterator[str]:
    result = group[0]
    heading = f"### {outcome(result).capitalize()}: {code(name_of(result))}{and_more(group)}"
    parts = [heading, prose(result.message)]
    if (case := result.counterexample) is not None:
        parts.append("\n".join(f"{n}. {prose(step)}" for n, step in enumerate(case.story, 1)))
    if result.fix:
        parts.append(f"**Fix:** {prose(result.fix)}")
    if group[1:]:
        parts.append(f"**{likewise(group)}:** {prose(others(group, 10))}")
    yield "\n\n".join(parts)
    if case is not None and len(case.workload) < MOST_BYTES // 20:
        replay = [fenced([digest.replays[result]], "sh")] if result in digest.replays else []
        workload = fenced(case.workload.splitlines(), "csv")
        yield _folded("The workload that shows it", "\n\n".join([workload, *replay]))


def _bullets(lines: Sequence[str], most: int) -> str:
    more = [f"and {len(lines) - most:,} more"] if lines[most:] else []
    return "\n".join(f"- {line}" for line in (*lines[:most], *more))


def _coverage(digest: Digest, most: int) -> str:
    """Empty columns are left out."""
    rows = coverage_rows(digest.proved, max(3, most // 3))
    titles = ("Who", "Largest task", "With each device", "Classes", "Only if")
    used = [at for at in range(len(titles)) if any(row[at] for row in rows)]
    grid = [[titles[at] for at in used], ["---"] * len(used)]
    grid += [[cell(row[at]) for at in used] for row in rows[: 2 * most]]
    if hidden := rows[2 * most :]:
        grid.append([f"{len(hidden):,} more rows"])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in grid) if rows else ""


def _bounds(digest: Digest, most: int) -> str:
    bounds = digest.bounds(max(3, most // 3))
    rows = [f"| {cell(b.subjects)} | {b.wait} | {b.per_job_ahead} |" for b in bounds[:most]]
    if bounds[most:]:
        rows.append(f"| {len(bounds) - most:,} more rows | no longer | |")
    header = ["| Who | At most | Per job ahead |", "| --- | ---: | ---: |"]
    return "\n".join(header + rows) if rows else ""


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"
