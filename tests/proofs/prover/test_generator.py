"""The generator on a small class: what it proves, what it refutes, and what it will not read."""

import importlib.util
from functools import partial
from textwrap import indent

import pytest
from z3 import If, Implies, Not

from apportion.proofs.prover import frames
from apportion.proofs.prover.generator import Contract, Program, Run
from apportion.proofs.prover.terms import every, size, total
from apportion.proofs.results.report import examine

SOURCE = """
from collections.abc import Mapping, Sequence

def move(source: dict[str, int], target: dict[str, int], key: str) -> None:
    target[key] = source.get(key, 0)
    source.pop(key, None)

class Shelf:
    def __init__(self) -> None:
        self.stock: dict[str, int] = {{}}
        self.spare: dict[str, int] = {{}}
        self.fixed: Mapping[str, int] = {{}}

    def leak(self) -> dict[str, int]:
        return self.stock

    def keep(self, table: Mapping[str, int]) -> None:
        self.fixed = table

    def clear(self, table: dict[str, int]) -> None:
        self.stock = {{}}

    def take(self, key: str) -> int:
        self.stock.pop(key, None)
        return 0

    def work(self, names: Sequence[str], key: str) -> int:
{body}
"""
ADDS_UP = "n = 0\nfor task, amount in self.stock.items():\n    n += amount\nreturn n"
COUNTS = "n = 0\nfor name in names:\n    n += 1\nreturn n"


def summed(old, among):
    return total(lambda key: If(among(key), old.stock[key], 0))


SUM = Contract(
    lambda old, new: {"it is the sum": new.result == summed(old, old.stock.has)},
    loops=[lambda old, new, done: {"it is the sum so far": new.n == summed(old, done)}],
)
COUNT = Contract(
    lambda old, new: {"it is the length": new.result == size(old.names)},
    loops=[lambda _, new, done: {"it is the count so far": new.n == done}],
)
ANYTHING = Contract(lambda _, new: {"it returns": new.result * 0 == 0}, loops=[lambda *_: {}])


@pytest.fixture
def faults(tmp_path):
    def prove(body, contract, changes=frames.changes):
        (path := tmp_path / "shelf.py").write_text(SOURCE.format(body=indent(body, " " * 8)))
        spec = importlib.util.spec_from_file_location("shelf", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        kind = module.Shelf
        program = Program(kind, {kind.work: contract}, partial(changes, kind))
        return examine(lambda: Run(program, kind.work).conditions).faults

    return prove


@pytest.mark.parametrize(
    ("body", "contract"),
    [
        (ADDS_UP, SUM),
        (ADDS_UP.replace("    n +=", "    if amount == 0:\n        continue\n    n +="), SUM),
        (ADDS_UP.replace("n += amount", "n = n + self.stock[task]"), SUM),
        (COUNTS, COUNT),
        ("return self.stock[key] if key in self.stock else 0", ANYTHING),
        ("if key not in self.stock or self.stock[key] > 0:\n    return 1\nreturn 0", ANYTHING),
        ("move(self.stock, self.spare, key)\nreturn self.spare[key]", ANYTHING),
    ],
)
def test_right_code_is_proved(faults, body, contract):
    assert faults(body, contract) == []


@pytest.mark.parametrize(
    ("body", "contract", "words"),
    [
        (ADDS_UP.replace("amount\n", "amount\n    break\n"), SUM, "`break` at line 31"),
        (ADDS_UP.replace("amount\n", "amount\n    return n\n"), SUM, "`return` at line 31"),
        (
            ADDS_UP.replace("    n +=", "    if amount > 9:\n        continue\n    n +="),
            SUM,
            "`continue` at line 31",
        ),
        (ADDS_UP.replace("self.stock.items()", "list(self.stock.items())[:-1]"), SUM, "so far"),
        (ADDS_UP.replace("n = 0", "n = 1"), SUM, "before the loop at line 29"),
        (COUNTS.replace("names:", "names[1:]:"), COUNT, "after a turn of the loop at line 29"),
        ("return self.stock[key]", ANYTHING, "line 28, it can be false that the key is there"),
        ("del self.stock[key]\nreturn 0", ANYTHING, "the key is there"),
        ("move(self.stock, self.spare, key)\nreturn self.stock[key]", ANYTHING, "the key is there"),
    ],
)
def test_wrong_code_is_refuted_with_its_line(faults, body, contract, words):
    (fault,) = faults(body, contract)
    assert fault.verdict == "refuted"
    assert fault.story.startswith("In Shelf.work, ")
    assert words in fault.story


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("other = self.stock", "an alias of self.stock"),
        ("other = self.stock if key == '' else self.spare", "an alias of self.stock"),
        ("self.fixed = self.stock", "an alias of self.stock"),
        ("self.keep(self.stock)", "an alias of self.stock"),
        ("self.clear(self.stock)", "an alias of self.stock"),
        ("other = self.leak()", "an alias of self.stock"),
        ("move(self.stock, self.stock, key)", "an alias of self.stock"),
        ("self.stock = self.fixed", "an alias of a read-only container"),
        ("self.fixed[key] = 1", "a change to the read-only self.fixed"),
        ("self.other = 1", "an assignment to self.other"),
        ("key = 'a'", "an assignment to key"),
        ("for name in self.stock:\n    del self.stock[name]", "a change to what a loop reads"),
        ("for name in self.stock:\n    self.take(name)", "a change to what a loop reads"),
        ("n = self.stock.get(key, self.take(key))", "a change to self.stock here"),
        ("for a in names:\n    for b in names:\n        pass", "a loop with no invariant"),
        ("for a in names:\n    pass\nelse:\n    pass", "the statement For"),
        ("for a in names[::2]:\n    pass", "the expression names[::2]"),
        ("for a in names:\n    n = 1\nreturn n", "n, which may be unbound"),
        ("if self.stock:\n    pass", "which is no bool"),
        ("n = key is key", "identity"),
        ("n = sum(1 for _ in names)", "the expression"),
        ("try:\n    pass\nfinally:\n    pass", "the statement Try"),
        ("self.stock.clear()", "an alias of self.stock"),
        ("n = 1 // 2", "the expression 1 // 2"),
    ],
)
def test_what_is_outside_the_subset_is_unknown_with_its_cause(faults, body, cause):
    (fault,) = faults(f"{body}\nreturn 0", ANYTHING)
    assert fault.verdict == "unknown"
    assert cause in fault.story
    assert ", line " in fault.story


def test_a_wrong_guess_at_what_a_loop_changes_proves_nothing(faults):
    stays_zero = Contract(lambda _, new: {"it is 0": new.result == 0}, loops=[lambda *_: {}])
    (fault,) = faults(COUNTS, stays_zero, changes=lambda *_: set())
    assert (fault.verdict, "a change to n here" in fault.story) == ("unknown", True)


def test_a_wrong_invariant_proves_nothing(faults):
    (fault,) = faults(COUNTS, COUNT._replace(loops=[lambda _, new, __: {"it is 0": new.n == 0}]))
    assert fault.verdict == "refuted"


def test_premises_that_cannot_hold_prove_nothing(faults):
    def impossible(old):
        return {"it is there, and nothing is": old.stock.has(old.key) & empty(old)}

    def empty(old):
        return every(lambda key: Not(old.stock.has(key)))

    (fault,) = faults("return self.stock[key]", ANYTHING._replace(requires=impossible))
    assert "can never hold" in fault.story
    never = Contract(lambda old, new: {"": Implies(new.result > 0, empty(old))})
    assert "can never hold" in faults("return 0", never)[0].story
