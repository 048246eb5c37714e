import pytest

from apportion.spec.output.units import show_duration, show_quantity, show_time


@pytest.mark.parametrize(
    ("key", "amount", "text"),
    [
        ("cpu", 100_000, "100"),
        ("limits.cpu", 1_250, "1.25"),
        ("cpu", 0, "0"),
        ("memory@a100", 3 * 2**30, "3Gi"),
        ("memory", 18 * 10**9, "18G"),
        ("memory", 47_000 * 2**20, "45.8Gi"),
        ("memory", 5, "5"),
        ("nvidia.com/gpu", 2048, "2048"),
    ],
)
def test_quantities(key, amount, text):
    assert show_quantity(key, amount) == text


@pytest.mark.parametrize(
    ("seconds", "text"), [(0, "0s"), (90, "1m30s"), (3601, "1h"), (90_000, "1d1h")]
)
def test_durations(seconds, text):
    assert show_duration(seconds) == text


def test_times():
    assert show_time(86_400) == "1970-01-02T00:00:00Z"
