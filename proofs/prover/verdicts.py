"""Puts conditions to Z3. A theorem is proved only if the denial of each is unsatisfiable."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any, NamedTuple

import z3

from apportion.proofs.prover.terms import TEXTS, Term, hint_of, opaque

EFFORT = 5_000_000  # Z3's own count of steps, which a busy machine does not change.


class Condition(NamedTuple):
    words: str
    premises: Sequence[Term]
    claim: Term
    sums: Sequence[Any] = ()
    key: Term = None  # Where two sums may differ. Any name is sound.
    scene: Any = None  # What a counterexample is told from.

    def denial(self) -> list[Term]:
        """With one law: two sums that agree but for one name differ by just that name's part."""
        found, spare = [*self.premises, z3.Not(self.claim)], opaque("any", str)
        key, claim = self.key if hint_of(self.key) is str else spare, self.claim
        claimed = [s for s in self.sums if not claim.eq(z3.substitute(claim, (s[0], -s[0])))]
        for (one, f), (other, g) in product(claimed, [(0, lambda _: 0), *self.sums]):
            odd, agree = opaque(f"odd!{len(found)}", str), one - f(key) == other - g(key)
            found.append(z3.Or(agree, z3.And(odd != key, f(odd) != g(odd))))
        return [*found, z3.Distinct(spare, *TEXTS.values())]


def unproved(conditions: Iterable[Condition], seed: int = 0) -> Iterable[Condition]:
    for condition in conditions:
        solver = z3.SimpleSolver()
        solver.set(rlimit=EFFORT, random_seed=seed, ctrl_c=False, mbqi=False)
        solver.add(condition.denial())
        if solver.check() != z3.unsat:
            yield condition
