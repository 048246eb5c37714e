import math
from contextlib import suppress
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from apportion.adapters.duration import parse_duration
from apportion.adapters.fields import FieldError
from apportion.adapters.quantity import parse_amount

quick = settings(derandomize=True, deadline=None, max_examples=150, database=None)


@pytest.mark.parametrize(
    ("resource", "text", "amount"),
    [
        ("cpu", "0.1", 100),
        ("cpu", "1.", 1000),
        ("cpu", ".5", 500),
        ("cpu", "+250m", 250),
        ("cpu", "1n", 1),
        ("cpu", "1500u", 2),
        ("cpu", 2, 2000),
        ("cpu", "-0", 0),
        ("memory", "100m", 1),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "1E", 10**18),
        ("memory", "1E3", 1000),
        ("memory", "1Ei", 2**60),
        ("memory", "9Ei", 2**63 - 1),
        ("memory", "9007199254740993", 2**53 + 1),
        ("memory", "1e30", 10**30),
        ("nvidia.com/gpu", "2000m", 2),
    ],
)
def test_quantities_are_exact(resource, text, amount):
    assert parse_amount(resource, text) == amount


@pytest.mark.parametrize(
    "value",
    ["1K", "1GB", "1e1.5", "", ".", "Gi", "-1", "1,5", "0x10", "\u0661", "1e101", "9" * 101, True],
)
def test_bad_quantities_are_refused(value):
    with pytest.raises(FieldError):
        parse_amount("memory", value)


def test_a_device_cannot_be_split():
    with pytest.raises(FieldError, match=r"'0\.5' is not a whole number"):
        parse_amount("nvidia.com/gpu", "0.5")


@quick
@given(
    st.from_regex(r"[0-9]{1,6}\.[0-9]{0,12}", fullmatch=True),
    st.sampled_from([("", 1), ("m", Fraction(1, 1000)), ("Mi", 2**20), ("e-2", Fraction(1, 100))]),
)
def test_quantities_agree_with_rational_arithmetic(number, unit):
    exact = Fraction(number) * unit[1]
    assert parse_amount("cpu", number + unit[0]) == math.ceil(exact * 1000)
    assert parse_amount("memory", number + unit[0]) == math.ceil(exact)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("10m", 600), ("1h30m", 5400), ("2d", 172_800), ("45", 45), ("1.5h", 5400)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "h", "-5m", "10M", "1h30", "30m1h", "12:30", "1e3", "500ms", "0.5s", "99999d"]
)
def test_bad_durations_are_refused(text):
    with pytest.raises(FieldError):
        parse_duration(text)


@quick
@given(st.text("0123456789.+-eEmkKiGdhs \n", max_size=12))
def test_any_text_is_parsed_or_refused(text):
    with suppress(FieldError):
        assert parse_amount("cpu", text) >= 0
    with suppress(FieldError):
        assert parse_duration(text) >= 0
