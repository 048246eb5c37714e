"""One pod's story as text."""

from apportion.cli.page import Page, Span
from apportion.spec.plan import Story

_OUTCOMES = {
    "placed": Span("starts", "bold green"),
    "pending": Span("waits", "bold yellow"),
    "evicted": Span("is evicted", "bold red"),
    "running": Span("keeps running", "bold"),
    "terminating": Span("is terminating", "bold"),
}


def write_story(page: Page, story: Story) -> None:
    page.paragraph(Span(story.task, "bold"), _OUTCOMES[story.outcome], depth=0)
    for sentence in story.decision:
        page.paragraph(sentence)
    if story.remedy:
        page.heading("What would let it start")
        page.paragraph(f"{story.remedy[0].upper()}{story.remedy[1:]}.")
    page.heading("About it")
    for fact in story.facts:
        page.paragraph(fact)
