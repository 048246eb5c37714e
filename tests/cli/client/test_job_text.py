"""Each cause is told once."""

import pytest

from apportion.cli.client.jobs_text import _attempt_row
from apportion.service.wire.jobs import Attempt, TaskAttempt

LOST = "it was lost on n1: its lease lapsed"


@pytest.mark.parametrize(
    ("outcome", "message", "endings", "told"),
    [
        ("lost", LOST, [(-15, "its lease lapsed")], LOST),
        ("failed", "task 1 exited with 7", [(-15, ""), (7, "")], "task 1 exited with 7"),
        ("failed", "task 0 exited with 7", [(7, ""), (-9, "oom")], "task 0 exited with 7; oom"),
        ("cancelled", "it was cancelled", [(-15, "")], "signal 15"),
        ("evicted", "its node is drained", [(-9, "")], "its node is drained; signal 9"),
    ],
)
def test_an_attempt_says_nothing_twice(outcome, message, endings, told):
    tasks = tuple(
        TaskAttempt(rank=rank, node="n1", exit_code=code, message=said)
        for rank, (code, said) in enumerate(endings)
    )
    attempt = Attempt(number=1, fence=1, started="", outcome=outcome, message=message, tasks=tasks)
    assert _attempt_row(attempt)[-1] == told
