"""A verification in the order that people want it, whatever it is then written as."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from apportion.adapters.source import source_name
from apportion.api.verifying import OF_AN_IMPORT
from apportion.core.explain.start_times import rounded_up
from apportion.spec.output.units import show_count, show_names
from apportion.spec.output.verification import Result, Verification, name_of

_WORST_FIRST = ("refuted", "unknown", "accepted", "proved")

HOW_TO_ACCEPT = "If a result is intended, name it under `accept` in the policy, or with `--accept`."
HOW_TO_REPLAY = "`--counterexamples DIR` writes each story as a workload that `simulate` replays."


class Bound(NamedTuple):
    subjects: str
    wait: str
    per_job_ahead: str


def outcome(result: Result) -> str:
    return "accepted" if result.accepted else result.verdict


class Digest:
    def __init__(
        self,
        verification: Verification,
        policies: Sequence[str],
        nodes: int,
        replays: Mapping[Result, str],
    ) -> None:
        self.verification, self.replays = verification, replays
        ordered = sorted(verification.results, key=lambda each: _WORST_FIRST.index(outcome(each)))
        self.failures = [each for each in ordered if outcome(each) in ("refuted", "unknown")]
        self.accepted = [each for each in ordered if outcome(each) == "accepted"]
        self.proved = [each for each in ordered if outcome(each) == "proved"]
        counts = Counter(map(outcome, ordered))
        self.tally = ", ".join(f"{n:,} {word}" for word, n in counts.items()) or "nothing to prove"
        if verification.warnings:
            self.tally += f"; {show_count(len(verification.warnings), 'warning')}"
        names = " to ".join(map(source_name, policies))
        what = f"The change from {names}" if len(policies) > 1 else f"The policy {names}"
        self.subject = f"{what} on {show_count(nodes, 'node')}."
        self.caveats = [note for note in verification.notes if note == OF_AN_IMPORT]
        self.notes = [note for note in verification.notes if note != OF_AN_IMPORT]

    @property
    def hints(self) -> list[str]:
        has_stories = any(each.counterexample for each in self.failures)
        hints = [HOW_TO_REPLAY] if has_stories and not self.replays else []
        return [*hints, HOW_TO_ACCEPT] if self.failures else []

    def proved_by_property(self) -> dict[str, list[str]]:
        subjects: dict[str, list[str]] = {}
        for each in self.proved:
            subjects.setdefault(each.property, []).append(each.subject)
        return subjects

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
