"""Seeded Hypothesis settings, and how far a search goes.

`make test-long` sets APPORTION_LONG. APPORTION_EXAMPLES sets the length of every search.
"""

import os

import pytest
from hypothesis import HealthCheck, settings

IS_LONG = "APPORTION_LONG" in os.environ


def repeatable(examples):
    return settings(
        max_examples=int(os.environ.get("APPORTION_EXAMPLES", examples)),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )


def search(examples, *, quick):
    """For a property test that `make test` cuts short, and `make test-long` runs in full."""
    return lambda test: pytest.mark.search(repeatable(examples if IS_LONG else quick)(test))
