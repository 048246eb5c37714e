"""The pytest plugin. Every test run beside apportion loads it, so it imports nothing until used."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from apportion.api.testing import Check


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("apportion")
    group.addoption(
        "--apportion-runs", type=int, metavar="N", help="random runs for each check (default 30)"
    )
    group.addoption("--apportion-seed", type=int, metavar="N", help="their seed (default 0)")


def pytest_configure(config: pytest.Config) -> None:
    if (runs := config.getoption("apportion_runs")) is not None and runs < 1:
        raise pytest.UsageError(f"--apportion-runs must be at least 1, not {runs}")


@pytest.fixture(scope="session")
def apportion_check(pytestconfig: pytest.Config) -> "Check":
    """Checks a policy, a proposer or a store: an `apportion.api.testing.Check`."""
    from apportion.api.testing import Check

    options = {name: pytestconfig.getoption(f"apportion_{name}") for name in ("runs", "seed")}
    return Check(**{name: value for name, value in options.items() if value is not None})
