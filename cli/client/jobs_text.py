"""Jobs and shares as text."""

import shlex
from collections.abc import Sequence

from msgspec.structs import replace

from apportion.cli.client.job_words import detail, ending, in_a_line
from apportion.cli.plan.story_text import write_story
from apportion.cli.terminal.page import Column, Page, Span
from apportion.service.wire.jobs import ENDED, Attempt, Explanation, Job
from apportion.service.wire.status import Status
from apportion.spec.model.amounts import SLOTS, Amounts
from apportion.spec.output.units import show_amounts, show_count, show_names

_STYLES = {"running": "green", "stopping": "yellow", "failed": "red", "cancelled": "dim"}


def write_status(page: Page, status: Status, jobs: Sequence[Job]) -> None:
    counts = ", ".join(f"{count:,} {state}" for state, count in status.jobs.items() if count)
    page.heading(f"{show_count(len(status.nodes), 'node')}; jobs: {counts or 'none'}")
    if not status.nodes:
        page.paragraph("Nothing can start until `apportion agent` runs on some machine.")
    if status.shares:
        page.heading("Tenants")
        numbers = [Column(title, numeric=True) for title in ("running", "waiting")]
        page.table(
            [Column("tenant"), *numbers, Column("holds"), Column("guarantee"), Column("limit")],
            (
                [each.tenant, f"{each.running:,}", f"{each.waiting:,}"]
                + [listed(amounts) for amounts in (each.held, each.guarantee, each.limit)]
                for each in status.shares
            ),
        )
    ended = sorted((job for job in jobs if job.state in ENDED), key=lambda job: job.ended or "")
    live = sorted((j for j in jobs if j.state not in ENDED), key=lambda j: j.state == "pending")
    shown = [*live[: page.most(50)], *ended[::-1][: page.most(10)]]
    if shown:
        page.heading("Jobs")
        titles = ("job", "state", "attempt", "class", "each task", "nodes", "")
        page.table(
            [Column(title, numeric=title == "attempt") for title in titles], map(_row, shown)
        )
    if len(shown) < len(jobs):
        page.not_shown(show_count(len(jobs) - len(shown), "job"))


def write_job(page: Page, job: Job) -> None:
    page.heading(in_a_line(job))
    tasks = f"{show_count(job.tasks, 'task')} of {listed(job.request) or 'no stated size'}"
    page.paragraph(f"Submitted at {job.submitted}: {tasks}.")
    if job.submission:
        page.paragraph(shlex.join(job.submission.command), label="Command: ")
    _write_attempts(page, job)


def write_explanation(page: Page, explanation: Explanation) -> None:
    job = explanation.job
    if explanation.story is None:
        write_job(page, job)
        return
    write_story(page, replace(explanation.story, task=f"{job.tenant}/{job.name} {job.state}"))
    _write_attempts(page, job)


def listed(amounts: Amounts) -> str:
    return show_amounts(amounts) if amounts.keys() - {SLOTS} else ""


def _row(job: Job) -> list[str | Span]:
    return [
        f"{job.tenant}/{job.name}",
        Span(job.state, _STYLES.get(job.state, "")),
        str(job.attempt or ""),
        job.class_name or "",
        listed(job.request) + (f" (x{job.tasks})" if job.tasks > 1 else ""),
        show_names(list(dict.fromkeys(job.nodes))),
        detail(job),
    ]


def _write_attempts(page: Page, job: Job) -> None:
    if job.attempts:
        page.heading("Attempts")
        titles = ("attempt", "started", "ended", "nodes", "outcome", "")
        page.table([Column(title) for title in titles], map(_attempt_row, job.attempts))


def _attempt_row(attempt: Attempt) -> list[str]:
    notes = [] if attempt.outcome == "cancelled" else [attempt.message]
    notes += [task.message for task in attempt.tasks if task.message not in attempt.message]
    if attempt.outcome not in ("failed", "lost"):  # Their messages say how it ended.
        notes += [ending(task.exit_code) for task in attempt.tasks if task.exit_code]
    return [
        str(attempt.number),
        attempt.started,
        attempt.ended or "",
        show_names(list(dict.fromkeys(task.node for task in attempt.tasks))),
        attempt.outcome or "",
        "; ".join(list(dict.fromkeys(filter(None, notes)))[:3]),
    ]
