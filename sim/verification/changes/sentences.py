"""Joins statements to their subjects. What is said of many is said once."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from apportion.sim.verification.changes.statements import Statement
from apportion.spec.output.units import show_names
from apportion.spec.output.verification import Change

_MOST_LINES_OF_A_STEP = 2  # More amounts that all move by one step are told as that step.
_MOST_SUMS = 3


class Fact(NamedTuple):
    noun: str  # What its subject is, such as `class`. A tenant goes by its name alone.
    name: str  # Empty, if the statement is a whole sentence.
    statement: Statement


def sentences(facts: Iterable[Fact]) -> list[Change]:
    found = list(facts)
    stated, sums = ([f for f in found if f.statement.is_sum is kind] for kind in (False, True))
    if len(_merged(sums)) > _MOST_SUMS:
        briefly = Statement("is guaranteed the sum of its children's, which changes with them")
        sums = [fact._replace(statement=briefly) for fact in sums]
    return [*_merged(stated), *_merged(sums)]


def _merged(facts: list[Fact]) -> list[Change]:
    steps = Counter((noun, said.step) for noun, said in {(f.noun, f.statement) for f in facts})
    names: dict[tuple[str, str], set[str]] = defaultdict(set)
    for noun, name, (now, before, step, _) in facts:
        is_shared = step and steps[noun, step] > _MOST_LINES_OF_A_STEP
        names[noun, step if is_shared else now + before] |= {name} - {""}
    return [
        Change(message=f"{_subject(noun, sorted(own))} {said}".lstrip(), subjects=(*sorted(own),))
        for (noun, said), own in names.items()
    ]


def _subject(noun: str, names: list[str]) -> str:
    if len(names) <= 1:
        return " ".join([f"the {noun}", *names] if noun else names)
    shown = show_names(names) if names[3:] else f"{', '.join(names[:-1])} and {names[-1]}"
    plural = f"the {noun}{'es' if noun.endswith('s') else 's'} " if noun else ""
    return f"each of {plural}{shown}"
