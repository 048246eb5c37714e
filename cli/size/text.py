"""The answer of `apportion size`, for a terminal."""

from apportion.cli.terminal.page import Page, Span
from apportion.spec.output.sizing import Sizing
from apportion.spec.output.units import show_amounts, show_count

_STYLES = {"found": "green", "none": "red", "unknown": "yellow"}


def write_sizing(page: Page, sizing: Sizing) -> None:
    answer = Span(f"{sizing.answer.upper()}:", f"bold {_STYLES[sizing.answer]}")
    page.paragraph(answer, _headline(sizing), depth=0)
    page.paragraph(sizing.message)
    page.paragraph(f"Each node has {show_amounts(sizing.allocatable)}.")
    if sizing.failures_at is not None:
        page.heading(f"With {show_count(sizing.failures_at, 'node')}")
    most = page.most(5)
    for each in sizing.failures[:most]:
        page.paragraph(Span(each.name, "bold"), f"is {each.verdict}: {each.message}", label="- ")
        if each.fix and sizing.nodes is None:
            page.paragraph(each.fix, label="Fix: ", depth=2)
    if sizing.failures[most:]:
        page.not_shown(f"{len(sizing.failures) - most:,} more")
    if sizing.trials:
        page.heading("Tried")
    for label, fails in (("Passed  ", False), ("Failed  ", True)):
        if counts := [str(each.nodes) for each in sizing.trials if bool(each.failing) == fails]:
            page.paragraph(", ".join(counts), label=label)
    if sizing.notes:
        page.heading("Notes")
    for note in sizing.notes:
        page.paragraph(note, label="- ")


def _headline(sizing: Sizing) -> str:
    if sizing.nodes is None:
        return f"no number of nodes like {sizing.like} has passed; today there are {sizing.today:,}"
    more = sizing.nodes - sizing.today
    change = f"{abs(more):,} {'more' if more > 0 else 'fewer'} than today" if more else "as today"
    bound = "at most " * (sizing.answer == "unknown")
    return f"{bound}{show_count(sizing.nodes, 'node')} like {sizing.like}, {change}"
