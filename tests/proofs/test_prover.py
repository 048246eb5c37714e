import re
from pathlib import Path

import cvc5
import pytest
import z3

from apportion import core
from apportion.proofs.prover import verdicts
from apportion.proofs.prover.mutants import explain, hunt
from apportion.proofs.prover.mutation import mutants, rule_functions
from apportion.proofs.prover.obligation import Theorem
from apportion.spec.rules import capacity

NAMED = {
    "quota-never-exceeded",
    "capacity-never-exceeded",
    "single-lease-holder",
    "bounded-wait",
    "no-preemption-cycle",
}


@pytest.fixture(scope="module")
def results():
    return {theorem.name: verdicts.prove(theorem) for theorem in verdicts.THEOREMS}


def test_every_theorem_is_proved_for_all_integers(results):
    assert results.keys() >= NAMED
    assert {(result.verdict, result.bounded) for result in results.values()} == {("proved", False)}


def test_every_rule_is_covered_by_a_theorem(results):
    assert {
        rule for result in results.values() for rule in result.covers
    } == rule_functions().keys()


def test_every_rule_is_one_that_the_kernel_runs():
    source = "".join(path.read_text() for path in Path(core.__file__).parent.rglob("*.py"))
    functions = rule_functions()
    reached = set(re.findall(r"\b\w+\.\w+(?=\()", source)) & functions.keys()
    for _ in functions:
        called = {name for rule in reached for name in functions[rule].__code__.co_names}
        reached |= {rule for rule in functions if rule.partition(".")[2] in called}
    # The deadline is what the theorem says of the kernel, not something that the kernel computes.
    assert functions.keys() - reached == {"reservations.latest_start"}


def test_every_story_can_be_told():
    for theorem in verdicts.THEOREMS:
        for query in verdicts.theorem_queries(theorem):
            assert "{" not in query.story.format_map(dict.fromkeys(query.case.named, 1))


def second_opinion(script):
    solver = cvc5.Solver(cvc5.TermManager())
    solver.setLogic("QF_NIA")
    parser = cvc5.InputParser(solver)
    parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, script, "claim")
    output = ""
    while not (command := parser.nextCommand()).isNull():
        output += command.invoke(solver, parser.getSymbolManager())
    return output.strip()


@pytest.mark.parametrize("theorem", verdicts.THEOREMS, ids=lambda theorem: theorem.name)
def test_cvc5_confirms_each_claim_and_that_its_premises_can_hold(theorem):
    for query in verdicts.theorem_queries(theorem):
        assert second_opinion(query.smt2()) == "unsat", query.name
        assert second_opinion(query.solver().to_smt2()) == "sat", query.name


def verdict(obligation):
    return verdicts.prove(Theorem("test", "", (), (obligation,)))


def test_a_false_claim_is_refuted_with_a_story():
    def always_admits(case):
        used, ceiling = case.ints("used ceiling", least=0)
        case.given(ceiling == 4, used <= 4)
        case.then(case(capacity.may_post, used, 1, ceiling), "{used} of {ceiling} is in use.")

    result = verdict(always_admits)
    assert (result.verdict, result.counterexample) == (
        "refuted",
        "4 of 4 is in use. (always_admits-1)",
    )


def test_a_claim_under_impossible_premises_is_no_proof():
    def vacuous(case):
        (x,) = case.ints("x", least=0)
        case.when(x < 0, x == 7, "")

    assert "can never hold" in verdict(vacuous).counterexample


def test_a_time_out_is_unknown(monkeypatch):
    def cubes(case):
        x, y, z = case.ints("x y z", least=1)
        case.then(z3.Not(x * x * x + y * y * y == z * z * z), "")

    monkeypatch.setattr(verdicts, "_MILLISECONDS_A_QUERY", 100)
    assert verdict(cubes).verdict == "unknown"


def test_nearly_every_mutant_is_caught_and_the_rest_are_explained():
    report = hunt()
    assert {mutant.rule for mutant in mutants()} == rule_functions().keys()
    assert report.caught >= 0.95 * report.total
    assert [survivor for survivor in report.survivors if not survivor.explanation] == []


def test_a_mutant_that_matters_is_not_explained_away():
    loosened = next(
        m for m in mutants() if m.rule == "rules.may_post" and "ceiling + 1" in m.change
    )
    assert explain(loosened) is None
    with loosened.applied():
        assert capacity.may_post(4, 1, 4)
    assert not capacity.may_post(4, 1, 4)
