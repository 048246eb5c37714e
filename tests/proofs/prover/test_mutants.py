"""The proofs can fail."""

import ast
import inspect

import pytest

from apportion.core.gate import gate
from apportion.proofs.results.mutants import explain, hunt
from apportion.proofs.results.mutation import gate_functions, mutants, rule_functions
from apportion.proofs.results.report import examine, gate_conditions
from apportion.proofs.theorems.catalogue import THEOREMS
from apportion.spec.rules import capacity

LOOPS = [
    node.lineno
    for node in ast.walk(ast.parse(inspect.getsource(gate)))
    if isinstance(node, ast.For | ast.While | ast.comprehension)
]
QUICK = ("gate.add_postings", "Gate.postings", "Gate._check_starts", "Gate._post_again")


@pytest.fixture(scope="module")
def every():
    return list(mutants())


@pytest.mark.long
@pytest.mark.parametrize("how", ["stops after one turn", "skips an element"])
@pytest.mark.parametrize("line", sorted(LOOPS))
def test_cutting_any_loop_of_the_gate_short_refutes_a_theorem(every, line, how):
    (mutant,) = [each for each in every if each.change == f"the loop at line {line} {how}"]
    with mutant.applied():
        *_, fault = examine(lambda: gate_conditions(mutant.function)).faults
    assert fault.verdict == "refuted"
    assert fault.topic in {theorem.topic for theorem in THEOREMS}
    assert fault.story.startswith(f"In {mutant.rule}, ")


def test_the_loops_that_post_and_add_up_cannot_be_cut_short(every):
    cut = [each for each in every if each.rule in QUICK and each.change.startswith("the loop")]
    assert len(cut) == 18
    for mutant in cut:
        with mutant.applied():
            faults = examine(lambda f=mutant.function: gate_conditions(f)).faults
        assert [fault.verdict for fault in faults] == ["refuted"], mutant.change


def test_every_function_has_mutants_but_the_one_that_declares_the_fields(every):
    mutated = {each.rule for each in every}
    assert mutated ^ {*rule_functions(), *gate_functions()} == {"Gate.__init__"}


@pytest.mark.long
def test_the_only_mutant_of_an_account_s_rules_to_survive_is_harmless():
    report = hunt("capacity.")
    assert report.caught == report.total - 1
    assert "only on negative inputs" in report.survivors[0].explanation


@pytest.mark.long
def test_the_only_mutant_of_posting_to_survive_does_needless_work():
    (survivor,) = hunt("Gate._post").survivors
    assert survivor.change == "`node is None or row.node == node` becomes `True`"


def test_a_mutant_that_matters_is_not_explained_away(every):
    loosened = next(m for m in every if m.rule == "capacity.may_post" and "ceiling + 1" in m.change)
    assert explain(loosened) is None
    with loosened.applied():
        assert capacity.may_post(4, 1, 4)
    assert not capacity.may_post(4, 1, 4)
