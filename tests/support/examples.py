"""Seeded Hypothesis settings. APPORTION_EXAMPLES makes a run longer."""

import os

from hypothesis import HealthCheck, settings


def repeatable(examples):
    return settings(
        max_examples=int(os.environ.get("APPORTION_EXAMPLES", examples)),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
