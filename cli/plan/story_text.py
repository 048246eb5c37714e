"""One pod's story as text."""

from apportion.cli.plan.summary_text import write_origin, write_warnings
from apportion.cli.terminal.page import Page
from apportion.spec.output.plan import Story


def write_story(page: Page, story: Story, origin: str | None = None) -> None:
    page.heading(story.task)
    for sentence in story.decision:
        page.paragraph(sentence)
    write_origin(page, origin)
    write_warnings(page, story.warnings)
    if story.remedy:
        page.heading("What would let it start")
        page.paragraph(f"{story.remedy[0].upper()}{story.remedy[1:]}.")
    page.heading("About it")
    for fact in story.facts:
        page.paragraph(fact)
