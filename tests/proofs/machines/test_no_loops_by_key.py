"""A random search for preemption loops under every pair of policy keys, in which time passes.

A real leader and solver run a closed workload until it comes to rest. A run also fails if a job
evicts and then does not start.
"""

from collections import Counter
from itertools import combinations

import pytest

from apportion.spec.model.events import EvictionReason
from support.examples import IS_LONG
from support.loops import mutants
from support.loops.policies import BEARING, IDLE, KEYS, keys_in
from support.loops.run import EvictedInVainError, LoopError, play

# Each run has the keys of two blocks. The long search gives each pair a run of its own.
BLOCK = 1 if IS_LONG else 5
MOST_SEEDS = 40


def test_every_key_of_the_format_is_searched_or_has_a_reason_not_to_be():
    assert sorted([*BEARING, *IDLE]) == sorted(KEYS)


def first_that_evicts(keys):
    """A run without a victim says nothing about its keys."""
    runs = (play(keys, seed) for seed in range(MOST_SEEDS))
    run = next((run for run in runs if run.reasons), None)
    assert run, f"nothing is evicted under {keys}"
    return run


@pytest.mark.search
def test_evictions_come_to_an_end_under_every_pair_of_keys():
    keys, covered, reasons = list(BEARING), set(), Counter()
    count = -(-len(keys) // BLOCK)
    for one, other in combinations([keys[at::count] for at in range(count)], 2):
        run = first_that_evicts((*one, *other))
        covered.update(combinations(sorted(keys_in(run.document)), 2))
        reasons += run.reasons
    assert covered >= set(combinations(sorted(keys), 2))
    assert reasons.keys() == set(EvictionReason)


@pytest.mark.parametrize(
    ("mutant", "keys", "error"),
    [
        (mutants.an_expired_loan_turns_a_nominee_away, ("borrow_for",), EvictedInVainError),
        (mutants.standing_ignores_shares, ("evict_for_share",), LoopError),
        (mutants.any_equal_counts_as_newer, ("tenants.preempts_own",), LoopError),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_it_finds_a_planted_fault(mutant, keys, error, monkeypatch):
    mutant(monkeypatch)
    with pytest.raises(error):
        for seed in range(500):
            play(keys, seed)
