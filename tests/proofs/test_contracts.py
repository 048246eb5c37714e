"""The runner tells true contracts from false, empty and unfinished ones."""

import pytest

from apportion.proofs.contracts import of_core, of_spec
from apportion.proofs.contracts.runner import Verdict, check, contracts_in, report
from apportion.spec.rules import capacity

TRUE = of_spec.posting_is_allowed_exactly_when_it_is_safe


def false_at_one_value(used: int) -> bool:
    """post: _"""
    return capacity.may_post(used, 1, 987_654) or used != 987_654


def raises(divisor: int) -> bool:
    """post: _"""
    return 0 // divisor == 0


def vacuous(used: int) -> bool:
    """
    pre: used < used
    post: _
    """
    return False


def silent(used: int) -> bool:
    return False


def endless(count: int) -> bool:
    """post: _"""
    while count > 0:
        count -= 1
    return count <= 0


def test_a_true_contract_is_confirmed(capsys):
    assert report([TRUE]) == 0
    assert capsys.readouterr().out.endswith(
        "1 confirmed over all paths, 0 not refuted, 0 refuted\n"
    )


def test_a_false_contract_is_refuted_with_its_counterexample(capsys):
    assert report([false_at_one_value, TRUE]) == 1
    printed = capsys.readouterr().out
    assert "false_at_one_value(987654)" in printed
    assert printed.endswith("1 confirmed over all paths, 0 not refuted, 1 refuted\n")


@pytest.mark.parametrize("contract", [raises, vacuous, silent])
def test_a_contract_that_raises_or_says_nothing_does_not_pass(contract):
    assert check(contract).verdict is Verdict.REFUTED


def test_a_search_that_is_cut_short_confirms_nothing():
    assert check(endless, most_paths=5)[:2] == (Verdict.NOT_REFUTED, 5)


def test_loosening_the_real_rule_by_one_refutes_its_contract(monkeypatch):
    exact = capacity.may_post
    monkeypatch.setattr(capacity, "may_post", lambda used, n, ceiling: exact(used, n, ceiling + 1))
    assert check(TRUE).verdict is Verdict.REFUTED


def test_contracts_are_found_and_helpers_are_not():
    found = contracts_in(of_spec, of_core)
    assert {TRUE, of_core.taking_a_booking_back_leaves_nothing} <= set(found)
    assert [each.__name__ for each in found if "post: _" not in (each.__doc__ or "")] == []
