"""Maintenance windows as people type them."""

import json

import pytest
from jsonschema import Draft7Validator

from apportion.adapters.policy.load import policy_schema
from apportion.spec.errors import InputError
from apportion.spec.output.units import show_time
from support.build import policy

SCHEMA = Draft7Validator(json.loads(policy_schema()))


def is_valid(**window):
    return SCHEMA.is_valid({"version": 1, "maintenance": [window]})


@pytest.mark.parametrize(
    "time",
    [
        "2027-07-03T06:00:00Z",
        "2027-07-03t06:00:00.000z",
        "2027-07-03 06:00 UTC",
        "2027-7-3 8:00 +02:00",
        "2027-07-03T08:00+0200",
        "2027-07-03 01:00:00 -5",
        "2027-07-03 11:30 UTC+5:30",
        "2027-07-03 08:00 Europe/Berlin",
    ],
)
def test_one_instant_in_many_spellings(time):
    (window,) = policy(f"maintenance:\n- start: {time}\n  duration: 90m").maintenance
    assert show_time(window.start) == "2027-07-03T06:00:00Z"
    assert window.end - window.start == 5400
    assert is_valid(start=time, duration="90m")


@pytest.mark.parametrize(
    ("time", "words"),
    [
        ("2027-07-03 08:00", "has no time zone"),
        ("2027-07-03", "is not a time"),
        ("1800000000", "is not a time"),
        ("2027-02-30 08:00Z", "day is out of range"),
        ("2027-07-03 08:00 CST", "does not name one time zone"),
        ("2027-07-03 08:00 pm", "does not name one time zone"),
        ("2027-07-03 08:00 Etc/GMT+1", "does not name one time zone"),
        ("2027-07-03 08:00 Europe/Berlim", "knows no time zone"),
        ("2027-07-03 08:00 America/Argentina", "knows no time zone"),
        ("2027-10-31 02:30 Europe/Berlin", "comes twice"),
        ("2027-03-28 02:30 Europe/Berlin", "is skipped"),
        ("0001-01-01 00:00 +05", "is not in the years"),
    ],
)
def test_an_unclear_time_is_refused_at_its_line(time, words):
    with pytest.raises(InputError, match=rf":4: maintenance\[0\].start: .*{words}"):
        policy(f"maintenance:\n- duration: 1h\n  start: {time}")


START = "2027-07-03 08:00Z"


@pytest.mark.parametrize(
    ("keys", "words", "schema_knows"),
    [
        ({"duration": "1h"}, "has no start", True),
        ({"start": START}, "has no end", True),
        ({"start": START, "end": START, "duration": 1}, "both an end and a duration", True),
        ({"start": START, "end": START}, "not after its start", False),
        ({"start": START, "duration": 1, "pool": "p", "nodes": ["n"]}, "both pool and nodes", True),
        ({"start": START, "duration": 1, "nodes": []}, "its nodes are empty", False),
        ({"start": START, "duration": 1, "pool": "q"}, "there is no pool", False),
    ],
)
def test_an_ill_formed_window_is_refused(keys, words, schema_knows):
    with pytest.raises(InputError, match=words):
        policy(f"pools: {{p: {{}}}}\nmaintenance: [{json.dumps(keys)}]")
    assert is_valid(**keys) != schema_knows
