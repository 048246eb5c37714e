"""A simulation for people: the verdict, the runs side by side, who got what, and notes."""

from collections.abc import Iterator, Sequence

from apportion.cli.simulate.groups import hours_of, write_classes, write_tenants
from apportion.cli.terminal.page import Column, Page, Span
from apportion.sim.metrics.catalogue import METRICS, median_tenant_wait
from apportion.sim.report import Gate, Run, Simulation, title_of
from apportion.spec.output.units import show_count, show_duration

_MOST_CHECKS = 12
_MOST_NOTES = 10


def write_simulation(page: Page, simulation: Simulation) -> None:
    runs = simulation.runs
    labels = [str(number) if len(runs) > 1 else "" for number in range(1, len(runs) + 1)]
    if simulation.gate:
        _write_gate(page, simulation.gate, runs)
    size = f"{show_count(runs[0].overall.jobs, 'job')} on {show_count(len(runs[0].nodes), 'node')}"
    if runs[-1].cluster:
        size += f" and then on {len(runs[-1].nodes):,}"
    page.heading(f"Simulated {size}, with seed {simulation.seed}")
    for label, run in zip(labels, runs, strict=True):
        page.paragraph(f"{title_of(run)}: {_outcome(run)}", label=label and f"Run {label}  ")
        for setback in _setbacks(run):
            page.paragraph(setback, label="  - ")
    page.blank()
    columns = [Column(f"RUN {label}" if label else "VALUE", numeric=True) for label in labels]
    page.table([Column("METRIC"), *columns], _rows(runs))
    write_tenants(page, runs, labels)
    write_classes(page, runs, labels)
    _write_notes(page, simulation.notes)


def _write_gate(page: Page, gate: Gate, runs: Sequence[Run]) -> None:
    failed = sum(not check.passed for check in gate.checks)
    checks = show_count(len(gate.checks), "check")
    verdict = Span("Passed", "bold green") if gate.passed else Span("Failed", "bold red")
    against = ""
    if gate.against is not None:
        first = runs[gate.against]
        where = first.cluster and f"the {first.cluster} cluster"
        against = f", against {' on '.join(filter(None, (first.policy, where)))}"
    page.paragraph(
        verdict,
        Span(checks if gate.passed else f"{failed:,} of {checks}", "bold"),
        f"for {title_of(runs[gate.judged])}{against}",
        depth=0,
    )
    shown = sorted(gate.checks, key=lambda check: check.passed)[: page.most(_MOST_CHECKS)]
    for check in shown:
        subject = "" if check.subject == "cluster" else f"{check.subject}:"
        label = Span("ok    ", "green") if check.passed else Span("FAIL  ", "bold red")
        page.paragraph(f"{subject}{check.metric}: {check.message}", label=label)
    if hidden := len(gate.checks) - len(shown):
        page.not_shown(show_count(hidden, "more check"))


def _outcome(run: Run) -> str:
    jobs = run.overall
    counts = {
        "failed": jobs.failed,
        "refused": jobs.refused,
        "unfinished": jobs.unfinished - jobs.never_started,
        "never started": jobs.never_started,
    }
    rest = "".join(f", {count:,} {what}" for what, count in counts.items() if count)
    return f"{jobs.succeeded:,} succeeded{rest} in {show_duration(run.seconds)}"


def _setbacks(run: Run) -> Iterator[str]:
    """The first job of each state that has a cause."""
    firsts = {job.state: job for job in reversed(run.jobs) if job.cause}
    for state, job in firsts.items():
        yield f"The first {state} job, {job.name}: {job.cause}"


def _rows(runs: Sequence[Run]) -> Iterator[list[str]]:
    """By the names that a gate takes."""
    resource = runs[0].resource
    titles = {
        "utilisation": f"utilisation ({resource})",
        "lost_work": f"lost_work ({hours_of(resource)})",
    }
    for name in (
        *("utilisation", "fragmentation", "fairness_index", "long_run_fairness_index"),
        *("wait.p50", "wait.p95", "wait.longest", "completion.p95"),
        *("preemptions", "lost_work", "recovery.p95"),
    ):
        metric = METRICS[name]
        yield [titles.get(name, name), *(metric.show(metric.read(r, r.overall)) for r in runs)]
        if name == "wait.p95" and any(medians := [median_tenant_wait(run) for run in runs]):
            yield [f"{name} (median tenant)", *map(metric.show, medians)]
    if any(run.promises.made for run in runs):
        for name in ("made", "kept", "moved", "withdrawn", "missed"):
            yield [f"promises.{name}", *(f"{getattr(run.promises, name):,}" for run in runs)]


def _write_notes(page: Page, notes: Sequence[str]) -> None:
    if notes:
        page.heading("Notes")
    shown = notes[: page.most(_MOST_NOTES)]
    for note in shown:
        page.paragraph(note, label="- ")
    if hidden := len(notes) - len(shown):
        page.not_shown(show_count(hidden, "more note"))
