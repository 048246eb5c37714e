import pytest

from apportion.proofs.prover.syntax import offences, untraceable


def test_the_rules_use_nothing_that_would_bypass_the_tracer():
    assert untraceable() == {}


@pytest.mark.parametrize(
    "body",
    [
        "x is None",
        "isinstance(x, int)",
        "[y for y in x]",
        "x in (1, 2)",
        "{x: 1}",
        "hash(x)",
        "f'{x}'",
    ],
)
def test_the_check_can_fail(body):
    assert set(dict(offences(f"def rule(x):\n    return {body}"))) == {"rule"}
