"""The results of `verify` that are named as intended, by `accept`."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from apportion.core.explain.idle_keys import did_you_mean
from apportion.spec.model.policy import Policy
from apportion.spec.output.claims import OF_A_CHANGE
from apportion.spec.output.verification import Result, is_out_of_time, name_of

_MOST_NAMES = 5  # Of one property. More get a wildcard.


class Acceptance:
    def __init__(self, old: Policy | None, new: Policy, given: Sequence[str]) -> None:
        self._is_change = old is not None
        # What a change accepted is spent once it is in force, or it would excuse the next one too.
        self._spent = set(old.accept).difference(given) if old else set()
        self._patterns = {
            name: re.compile(".*".join(map(re.escape, name.split("*"))))
            for name in (*given, *new.accept)
        }
        self._used: set[str] = set()

    def judge(self, result: Result) -> Result:
        """A wildcard stands only for what is refuted."""
        if result.verdict == "proved":
            return result
        matching = {
            name
            for name, pattern in self._patterns.items()
            if result.verdict == "refuted" or name.rstrip("*") == name_of(result).rstrip("*")
            if pattern.fullmatch(name_of(result))
            and not (name in self._spent and result.property in OF_A_CHANGE)
        }
        self._used |= matching
        return replace(result, accepted=bool(matching))

    def warnings(self, results: Sequence[Result]) -> Iterator[str]:
        """Of the names that no result has used."""
        failing = [name_of(r) for r in results if r.verdict != "proved" and not r.accepted]
        for name in (name for name in self._patterns if name not in self._used):
            of_a_change = name.partition(":")[0] in OF_A_CHANGE
            if of_a_change and name in self._spent:
                yield (
                    f"accept: {name} was accepted for an earlier change, and does not count for "
                    "this one."
                )
            elif any(map(self._patterns[name].fullmatch, failing)):
                yield f"accept: {name} matches what is unknown, which needs its exact name."
            elif self._is_change or not of_a_change:
                advice = did_you_mean(name, failing) or " It can go."
                yield f"accept: {name} names nothing that is refuted.{advice}"


def names_to_accept(results: Sequence[Result], spent: Collection[str] = ()) -> tuple[str, ...]:
    """Names that accept all that fails, where `spent` is the old policy's `accept`.

    What ran out of time is left out: nobody can intend a result that was not found.
    """
    failing = [each for each in results if each.verdict != "proved" and not each.accepted]
    refuted = defaultdict(list)
    for each in failing:
        if each.verdict == "refuted":
            refuted[each.property].append(each.subject)
    named = [(kind, subject) for kind, own in refuted.items() for subject in _patterns(own)]
    doubts = (each for each in failing if each.verdict == "unknown" and not is_out_of_time(each))
    named += [(each.property, each.subject) for each in doubts]

    def unspent(kind: str, subject: str) -> str:
        name = f"{kind}:{subject}"
        while name in spent and kind in OF_A_CHANGE:
            name += "*"
        return name

    return tuple(unspent(*each) for each in named)


def _patterns(subjects: list[str]) -> list[str]:
    """As narrow as a few can be, so that they let little else pass."""
    parts = [subject.rpartition("/") for subject in subjects]
    choices = [subjects]
    if all(tenant for tenant, _, _ in parts):
        by_class = sorted({f"*/{name}" for _, _, name in parts})
        choices += sorted([by_class, sorted({f"{name}/*" for name, _, _ in parts})], key=len)
    return next((each for each in choices if len(each) <= _MOST_NAMES), ["*"])
