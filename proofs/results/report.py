"""Gives each theorem its verdict. It can only lower one that `verdicts` would give."""

import ast
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import z3
from msgspec import Struct

from apportion.proofs.prover.generator import Run
from apportion.proofs.prover.obligation import Theorem, conditions_of
from apportion.proofs.prover.search import smt2
from apportion.proofs.prover.syntax import untraceable
from apportion.proofs.prover.verdicts import Condition, unproved
from apportion.proofs.results.stories import counterexample, name_of, vacuity, where
from apportion.proofs.theorems.gate_invariants import PROOFS

Verdict = Literal["proved", "refuted", "unknown"]


class TheoremResult(Struct, frozen=True, kw_only=True):
    name: str
    verdict: Verdict
    bounded: bool = False  # No proof is for some sizes only.
    sentence: str
    assumes: tuple[str, ...]
    covers: tuple[str, ...]
    claims: int
    seconds: float
    counterexample: str | None
    obstacle: str | None  # Why the verdict is unknown.


class Fault(NamedTuple):
    verdict: Verdict
    story: str
    topic: str | None = None


class Part(NamedTuple):
    """What has come of one obligation, or of one function of the gate."""

    conditions: Sequence[Condition]
    faults: Sequence[Fault]
    covers: set[str]


def topic_of(condition: Condition) -> str | None:
    if isinstance(condition.scene[0], Run):
        return condition.words.rpartition(": ")[0] or "accounts"
    return None


def covered(conditions: Sequence[Condition]) -> set[str]:
    owner = conditions[0].scene[0]
    return (
        {name_of(each[1]) for each in owner.trail} if isinstance(owner, Run) else set(owner.covers)
    )


def examine(generate: Callable[[], Sequence[Condition]]) -> Part:
    try:
        conditions = generate()
    except Exception as error:  # Edited code can raise anything.
        return Part((), [Fault("unknown", _obstacle(error))], set())
    covers, faults = covered(conditions), list(_faults(conditions))
    is_traced = topic_of(conditions[0]) is None
    for name, fault in _untraceable().items() if is_traced else ():
        if name in covers or name.startswith("invariants."):
            faults.append(Fault("unknown", f"{name} cannot be traced faithfully: it has {fault}."))
    return Part(conditions, faults, covers)


def _faults(conditions: Sequence[Condition]) -> Iterator[Fault]:
    """Up to the first counterexample."""
    failed = False
    for each in unproved(conditions):
        failed = True
        if story := counterexample(each):
            yield Fault("refuted", story, topic_of(each))
            return
        yield Fault("unknown", f"Z3 can neither prove nor refute a claim of {where(each)}.")
    for each, answer in () if failed else vacuity(conditions):
        if answer == z3.unsat:
            story = (
                f"The premises of a claim of {where(each)} can never hold, so it proves nothing."
            )
            yield Fault("refuted", story, topic_of(each))
        else:
            yield Fault("unknown", f"The premises of a claim of {where(each)} may never hold.")


def _obstacle(error: Exception) -> str:
    """The cause, and the innermost line of the proved code that led to it."""
    place = "a theorem"
    for frame, line in traceback.walk_tb(error.__traceback__):
        run, node = frame.f_locals.get("self"), frame.f_locals.get("node")
        if isinstance(run, Run) and isinstance(node, ast.stmt) and hasattr(node, "lineno"):
            place = f"{run.function.__name__}, line {node.lineno}"
        elif frame.f_globals["__name__"].startswith("apportion.spec.rules"):
            place = f"{frame.f_code.co_name}, line {line}"
    is_foreseen = isinstance(error, NotImplementedError)
    cause = str(error) if is_foreseen else f"{type(error).__name__}: {error}"
    return f"The prover cannot read what is in {place}: {cause}."


def gate_conditions(function: Any) -> Sequence[Condition]:
    return list(PROOFS[function]().conditions)


_untraceable = cache(untraceable)


class Prover:
    """Proves the gate once, for all the theorems that rest on it."""

    def __init__(self) -> None:
        self._examine = cache(lambda make, subject: examine(partial(make, subject)))

    def _parts(self, theorem: Theorem) -> list[Part]:
        gate = [self._examine(gate_conditions, each) for each in PROOFS] if theorem.topic else []
        return gate + [self._examine(conditions_of, each) for each in theorem.obligations]

    def conditions(self, theorem: Theorem) -> list[Condition]:
        every = (each for part in self._parts(theorem) for each in part.conditions)
        return [each for each in every if topic_of(each) in (None, theorem.topic)]

    def scripts(self, theorem: Theorem) -> dict[str, str]:
        """Each claim's denial in SMT-LIB, by a name for its file."""
        return {
            f"{theorem.name}.{number}": f"; {where(each)}: {each.words}\n{smt2(each.denial())}"
            for number, each in enumerate(self.conditions(theorem), 1)
        }

    def prove(self, theorem: Theorem) -> TheoremResult:
        begin, parts = time.monotonic(), self._parts(theorem)
        faults = [fault for part in parts for fault in part.faults]
        own = [f for f in faults if f.verdict == "refuted" and f.topic in (None, theorem.topic)]
        doubts = [f.story for f in faults if f.verdict == "unknown"]
        doubts += [f"It rests on a claim that fails. {fault.story}" for fault in faults]
        return TheoremResult(
            name=theorem.name,
            verdict="refuted" if own else "unknown" if faults else "proved",
            sentence=theorem.sentence,
            assumes=tuple(theorem.assumes),
            covers=tuple(sorted({name for part in parts for name in part.covers})),
            claims=len(self.conditions(theorem)),
            seconds=round(time.monotonic() - begin, 3),
            counterexample=own[0].story if own else None,
            obstacle=doubts[0] if faults and not own else None,
        )
