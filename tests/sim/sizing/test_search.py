"""The search, against judges whose every answer is known."""

from hypothesis import given, settings
from hypothesis import strategies as st

from apportion.proofs.policy.model.smt import UndecidedError
from apportion.sim.sizing.search import Outcome, Search


class Table:
    ample, patience = 40, 3

    def __init__(self, failing, trials=100):
        self.failing, self.trials = failing, trials

    def outcome(self, nodes):
        if not self.trials:
            raise UndecidedError
        self.trials -= 1
        return Outcome(tuple(self.failing(nodes)), lambda _: ())


@settings(derandomize=True, max_examples=200)
@given(st.integers(0, 40), st.integers(0, 45), st.integers(0, 50))
def test_it_finds_the_least_number_between_a_floor_and_a_ceiling(floor, ceiling, today):
    judge = Table(lambda n: ["floor"] * (n < floor) + ["ceiling"] * (n > ceiling))
    assert Search(judge, 0, today, 5000).best == (floor if floor <= ceiling else None)


@settings(derandomize=True, max_examples=200)
@given(st.sets(st.integers(1, 40)), st.integers(0, 40), st.integers(0, 30))
def test_it_claims_only_what_holds_whatever_the_verdicts(passing, today, trials):
    search = Search(Table(lambda n: ["x"] * (n not in passing), trials), 1, today, 5000)
    assert search.best is None or search.best in passing
    assert not search.is_fewest or search.best == min(passing)


def test_it_looks_below_a_number_that_fails():
    search = Search(Table(lambda n: ["x"] * (n < 20 and n not in (17, 14))), 1, 19, 5000)
    assert (search.best, search.is_fewest) == (14, False)


def test_it_tries_no_more_than_the_most():
    search = Search(Table(lambda n: ["x"] * (n < 20)), 1, 30, 12)
    assert (search.best, max(search.outcomes)) == (None, 12)
