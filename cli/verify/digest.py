"""A verification in the order that people want it, whatever it is then written as."""

import json
import shlex
from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from apportion.adapters.source import source_name
from apportion.api.verifying import OF_AN_IMPORT
from apportion.core.explain.start_times import rounded_up
from apportion.sim.verification.alike import FEW, equal_results, equally_worded, merged_remarks
from apportion.spec.output.units import show_count, show_names
from apportion.spec.output.verification import (
    CLAIMS_NOTHING,
    Result,
    Verification,
    is_out_of_time,
    name_of,
)

_WORST_FIRST = ("refuted", "unknown", "accepted", "proved")
_MOST_TO_ACCEPT = 10
_SEE_TABLE = "for the tasks in the table below"

HOW_TO_REPLAY = "`--counterexamples DIR` writes each story as a workload that `simulate` replays."
COVERAGE = "Guarantees hold for equal tasks of 1, 2, 4, ... up to the largest"

Group = Sequence[Result]
"""Results that say the same. The first speaks for all."""


class Bound(NamedTuple):
    subjects: str
    wait: str
    per_job_ahead: str


class Inputs(NamedTuple):
    """What was verified."""

    policies: Sequence[str]
    nodes: int
    names: Collection[str] = ()  # Of its tenants, classes and pools.
    new_cluster: Sequence[str] = ()


def outcome(result: Result) -> str:
    return "accepted" if result.accepted else result.verdict


def others(group: Group, most: int = 3) -> str:
    return show_names([each.subject for each in group[1:]], most)


def likewise(group: Group) -> str:
    return "Likewise, with other names or figures" if equal_results(group)[1:] else "Likewise"


def and_more(group: Group) -> str:
    return f" and {len(group) - 1:,} more" * (len(group) > 1)


class Digest:
    def __init__(
        self,
        verification: Verification,
        inputs: Inputs,
        replays: Mapping[Result, str],
        *,
        everything: bool = False,
    ) -> None:
        """With `everything`, nothing is merged."""
        self.verification, self.replays, self.everything = verification, replays, everything
        self._names = inputs.names
        self._of = {
            word: [each for each in verification.results if outcome(each) == word]
            for word in _WORST_FIRST
        }
        self.failures = [*self._groups("refuted"), *self._groups("unknown")]
        self.accepted, self.proved = self._groups("accepted"), self._of["proved"]
        self.verdict = verification.verdict if verification.results else "nothing to prove"
        counts = [f"{len(own):,} {word}" for word, own in self._of.items() if own]
        self.tally = ", ".join(counts) or CLAIMS_NOTHING
        if verification.warnings:
            self.tally += f"; {show_count(len(verification.warnings), 'warning')}"
        self.subject = _subject(inputs)
        self.caveats = [note for note in verification.notes if note == OF_AN_IMPORT]
        self.warnings = self._merged(verification.warnings)
        self.notes = self._merged([note for note in verification.notes if note != OF_AN_IMPORT])
        # An import has no `accept`, and that of a policy which stays counts for no change.
        self._takes_flags = bool(self.caveats or (inputs.new_cluster and not inputs.policies[1:]))

    def _groups(self, word: str) -> Sequence[Group]:
        if self.everything:
            return [[each] for each in self._of[word]]
        equal = equal_results(self._of[word])
        return equally_worded(chain(*equal), self._names) if equal[FEW:] else equal

    def _merged(self, remarks: Sequence[str]) -> Sequence[str]:
        return remarks if self.everything else merged_remarks(remarks, self._names)

    @property
    def changes(self) -> list[str]:
        if (changes := self.verification.changes) is None:
            return []
        lines = [
            f"{each.message} ({', '.join(each.subjects)})"
            if self.everything and each.subjects[3:]
            else each.message
            for each in changes
        ]
        return lines or [
            "It changes nothing" + " in the imported policy" * bool(self.caveats) + "."
        ]

    @property
    def old_failures(self) -> list[str]:
        """So that the change is not blamed for them."""
        results = (each for group in self.failures for each in group)
        names = [name_of(each) for each in results if each.failed_before]
        return [f"Not proved before the change either: {show_names(names)}."] * bool(names)

    @property
    def how_to_accept(self) -> tuple[str, str] | None:
        """A sentence, and the text to paste."""
        if not (names := self.verification.to_accept):
            return None
        is_whole = not any(is_out_of_time(group[0]) for group in self.failures)
        lead = f"If all {'of this' if is_whole else 'that was found in time'} is intended"
        if names[_MOST_TO_ACCEPT:] and not self.everything:
            lead, names = "To accept a part of this (`--all` names the rest)", names[:3]
        if self._takes_flags:
            return f"{lead}, add:", shlex.join(word for n in names for word in ("--accept", n))
        return f"{lead}, add to the policy:", f"accept: {json.dumps(names, ensure_ascii=False)}"

    @property
    def hints(self) -> list[str]:
        has_stories = any(group[0].counterexample for group in self.failures)
        return [HOW_TO_REPLAY] if has_stories and not self.replays else []

    def proofs(self) -> list[Group]:
        """A message may carry a condition, so each wording is shown. So is each expectation."""
        if self.everything:
            return [[each] for each in self.proved]
        # The table has the conditions of those that it covers.
        told = [replace(each, message=_SEE_TABLE) if each.covers else each for each in self.proved]
        general = [each for each in told if each.property != "expect"]
        own = [[each] for each in told if each.property == "expect"]
        return [*equally_worded(general, self._names), *own]

    def bounds(self, most_names: int) -> list[Bound]:
        """The longest first, with those that are equal in one row."""
        rows: dict[tuple[int, int | None], list[str]] = {}
        for each in self.proved:
            if each.bound is not None and each.property != "no-longer-wait":  # That repeats them.
                name = each.subject if each.property == "bounded-wait" else name_of(each)
                rows.setdefault((each.bound, each.per_job_ahead), []).append(name)
        return [
            Bound(show_names(names, most_names), rounded_up(wait), rounded_up(more) if more else "")
            for (wait, more), names in sorted(rows.items(), key=lambda row: -row[0][0])
        ]


def _subject(inputs: Inputs) -> str:
    policies = " to ".join(map(source_name, inputs.policies))
    nodes = show_count(inputs.nodes, "node")
    if inputs.new_cluster:
        nodes = f"the new cluster {', '.join(map(source_name, inputs.new_cluster))}, of {nodes}"
    what = "The change from" if inputs.policies[1:] else "The policy"
    return f"{what} {policies} on {nodes}."
