"""The theorems as they stand, and how a claim of a rule gets its verdict."""

import re
from itertools import product
from pathlib import Path
from random import Random

import cvc5
import pytest
import z3

from apportion import core
from apportion.proofs.prover import search, verdicts
from apportion.proofs.prover.obligation import Theorem, conditions_of
from apportion.proofs.prover.search import smt2
from apportion.proofs.prover.terms import is_a, members
from apportion.proofs.results.mutation import gate_functions, rule_functions
from apportion.proofs.results.report import Prover, gate_conditions
from apportion.proofs.results.stories import antecedent
from apportion.proofs.theorems.catalogue import THEOREMS
from apportion.proofs.theorems.gate_invariants import PROOFS
from apportion.spec.rules import capacity

OBLIGATIONS = list(dict.fromkeys(each for theorem in THEOREMS for each in theorem.obligations))
NAMED = {
    "quota-never-exceeded",
    "capacity-never-exceeded",
    "single-lease-holder",
    "bounded-wait",
    "no-preemption-cycle",
}


@pytest.mark.parametrize("function", PROOFS, ids=lambda each: each.__name__)
def test_each_function_of_the_gate_is_proved(function):
    assert [each.words for each in verdicts.unproved(gate_conditions(function))] == []


@pytest.mark.parametrize("obligation", OBLIGATIONS, ids=lambda each: each.__name__)
def test_each_claim_of_the_rules_is_proved(obligation):
    assert verdict(obligation).verdict == "proved"


@pytest.mark.long
def test_every_theorem_is_proved_for_all_sizes_and_all_the_code_is_covered():
    prover = Prover()
    results = {theorem.name: prover.prove(theorem) for theorem in THEOREMS}
    assert results.keys() >= NAMED
    assert {(result.verdict, result.bounded) for result in results.values()} == {("proved", False)}
    assert set(results["quota-never-exceeded"].covers) >= {*gate_functions(), "capacity.may_post"}
    covered = {name for result in results.values() for name in result.covers}
    # Any claim about this one would only repeat it.
    assert covered ^ {*rule_functions(), *gate_functions()} == {"rates.loan_has_expired"}


@pytest.mark.long
@pytest.mark.parametrize("seed", range(1, 6))
def test_the_proofs_need_no_lucky_seed_and_half_their_budget(seed, monkeypatch):
    monkeypatch.setattr(verdicts, "EFFORT", verdicts.EFFORT // 2)
    for conditions in (*map(gate_conditions, PROOFS), *map(conditions_of, OBLIGATIONS)):
        assert [each.words for each in verdicts.unproved(conditions, seed)] == []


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
    for condition in (each for obligation in OBLIGATIONS for each in conditions_of(obligation)):
        assert "{" not in condition.words.format_map(dict.fromkeys(condition.scene[0].named, 1))


def second_opinion(script, **options):
    solver = cvc5.Solver(cvc5.TermManager())
    solver.setLogic("ALL")
    for option, value in {"arrays_exp": "true", "tlimit_per": "200000", **options}.items():
        solver.setOption(option.replace("_", "-"), value)
    parser = cvc5.InputParser(solver)
    parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, script, "claim")
    output = ""
    while not (command := parser.nextCommand()).isNull():
        output += command.invoke(solver, parser.getSymbolManager())
    return output.strip()


@pytest.mark.parametrize("obligation", OBLIGATIONS, ids=lambda each: each.__name__)
def test_cvc5_confirms_each_claim_of_the_rules_and_that_its_premises_can_hold(obligation):
    for each in conditions_of(obligation):
        assert second_opinion(smt2(each.denial())) == "unsat", each.words
        assert second_opinion(smt2([*each.premises, antecedent(each)])) == "sat", each.words


def cases(condition):
    """The denial, split by the kind of event."""
    event = getattr(condition.scene[0].old, "event", None)
    kinds = [] if event is None else [is_a(event, kind) for kind in members(event.hint)]
    return [*kinds, z3.Not(z3.Or(False, *kinds))]


def needed(condition, case, seed):
    """Only the formulas that Z3 needed for a case. If those cannot hold together, nor can all."""
    premises, *rest = condition.denial()
    formulas = [*premises.children(), *rest]
    Random(seed).shuffle(formulas)
    marks = {z3.Bool(f"mark{n}"): each for n, each in enumerate(formulas)}
    (solver := z3.SimpleSolver()).set(mbqi=False, random_seed=seed)
    solver.add(case, *(z3.Implies(mark, each) for mark, each in marks.items()))
    assert solver.check(*marks) == z3.unsat
    return smt2([case, *(marks[mark] for mark in solver.unsat_core())])


def is_confirmed(script, effort):
    options = {"cegqi": "false", "enum_inst": "true", "ee_mode": "central"}
    return second_opinion(script, rlimit_per=str(effort), **options) == "unsat"


@pytest.mark.long
@pytest.mark.parametrize("function", PROOFS, ids=lambda each: each.__name__)
def test_cvc5_confirms_each_condition_of_the_gate(function):
    """Which formulas Z3 needs varies from run to run, and cvc5 is lost in some such sets."""
    tries = list(product((200_000, 2_000_000, 20_000_000), range(6)))
    for each in gate_conditions(function):
        for case in () if is_confirmed(smt2(each.denial()), 50_000) else cases(each):
            answers = (is_confirmed(needed(each, case, seed), effort) for effort, seed in tries)
            assert any(answers), (each.words, each.scene[1:3])


def verdict(obligation):
    return Prover().prove(Theorem("test", "", (), (obligation,)))


def test_a_false_claim_is_refuted_with_a_story():
    def always_admits(case):
        used, ceiling = case.ints("used ceiling", least=0)
        case.given(ceiling == 4, used <= 4)
        case.then(case(capacity.may_post, used, 1, ceiling), "{used} of {ceiling} is in use.")

    result = verdict(always_admits)
    assert (result.verdict, result.counterexample) == (
        "refuted",
        "4 of 4 is in use. (always_admits)",
    )


def test_a_claim_under_impossible_premises_is_no_proof():
    def vacuous(case):
        (x,) = case.ints("x", least=0)
        case.when(x < 0, x == 7, "")

    assert "can never hold" in verdict(vacuous).counterexample


def test_a_claim_that_is_too_hard_is_unknown(monkeypatch):
    def cubes(case):
        x, y, z = case.ints("x y z", least=1)
        case.then(z3.Not(x * x * x + y * y * y == z * z * z), "")

    monkeypatch.setattr(verdicts, "EFFORT", 100)
    monkeypatch.setattr(search, "EFFORT", 100)
    assert verdict(cubes).verdict == "unknown"
