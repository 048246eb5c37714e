"""Seeded runs of a machine, and the failure that they end in."""

from collections.abc import Callable
from typing import Any

from hypothesis import HealthCheck, Phase, Verbosity, seed, settings
from hypothesis.stateful import RuleBasedStateMachine, run_state_machine_as_test

ROUND = 10  # Runs for each seed. Later ones are mostly small changes of earlier ones.

_STEPS = 16


class StoryError(AssertionError):
    def __init__(self, ending: str, story: str) -> None:
        super().__init__(f"{ending}\n\n{story}")


def run(
    machine: Callable[[], RuleBasedStateMachine], runs: int, number: str, *, shrink: bool
) -> None:
    """Whatever Hypothesis profile is loaded, the same `number` gives the same runs."""
    repeatable = settings(
        max_examples=runs + 1,  # The first is always the simplest there is.
        stateful_step_count=_STEPS,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
        report_multiple_bugs=False,
        print_blob=False,
        verbosity=Verbosity.quiet,
        suppress_health_check=list(HealthCheck),
    )
    # Hypothesis documents that any function will do, though its annotation asks for a class.
    seeded: Any = seed(number)(lambda: machine())
    run_state_machine_as_test(seeded, settings=repeatable)
