"""A short history with known figures: a borrows all 8 GPUs, b reclaims 4, and a resumes."""

from support.ledger import Story

POLICY = """
classes: {batch: {priority: 1}, urgent: {priority: 7}}
tenants: {a: {guarantee: {GPU: 4}}, b: {guarantee: {GPU: 4}}}
"""


def loan_story(borrower="a/train"):
    story = Story(POLICY)
    story.start(borrower, 8, "batch", priority=None)
    story.submit("a/never", 16, "batch", priority=None)
    story.leader.checkpoint(3000, borrower, 1)
    pair = story.at(3600).submit_gang("b/pair", 2, 2, "urgent", priority=None)
    story.tick()
    story.at(3630).settle()
    story.at(5430).finish(*pair)
    story.tick()
    story.at(8430).finish(borrower)
    return story.store.read()
