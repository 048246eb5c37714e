"""For each refuted result about amounts, an edit that Z3 proposes and the verifier confirms."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from apportion.proofs.policy.analysis import Side
from apportion.proofs.policy.mending.conditions import Conditions
from apportion.proofs.policy.mending.demands import Demands
from apportion.proofs.policy.mending.numbers import Numbers, edited
from apportion.proofs.policy.mending.optimiser import Optimiser
from apportion.proofs.policy.model.policy_model import PolicyModel
from apportion.proofs.policy.model.smt import Deadline, SmtSession, UndecidedError
from apportion.proofs.policy.properties.fit import FitCheck, Loss
from apportion.spec.model.policy import Policy
from apportion.spec.output.claims import OF_A_CHANGE, Claim
from apportion.spec.output.mend import Edit, Mend
from apportion.spec.output.verification import Result, name_of

Recheck = Callable[[Policy], Sequence[Result]]
"""The results under another new policy: before any replay, and with what is accepted marked."""

_MOST_SEARCHES = 10
_MOST_TRIES = 5  # In one search.
_MOST_RECHECKS = 15  # In all.


class Mender:
    def __init__(
        self,
        model: PolicyModel,
        before: Side | None,
        survive: Loss,
        clock: Deadline,
        recheck: Recheck,
    ) -> None:
        self._model, self._old = model, before.policy if before else None
        fit = FitCheck(model, SmtSession(clock), survive)
        self._capacity = lambda key: fit.capacity(key)[0]
        self._clock, self._recheck = clock, recheck
        self._demands = Demands(model, before)
        self._as_it_is = Conditions(model, Numbers(model.policy, {}), self._capacity)
        self._rechecked: dict[tuple[Edit, ...], Sequence[Result]] = {}

    def mended(self, results: Sequence[Result]) -> tuple[Result, ...]:
        """A result that an earlier one's edit proves too shares that edit."""
        mends: dict[str, Mend] = {}
        searches = 0
        with suppress(UndecidedError):
            for result in filter(_is_refuted, results):
                if name_of(result) not in mends and searches < _MOST_SEARCHES:
                    optimiser = self._optimiser(result)
                    searches += optimiser is not None
                    if mend := optimiser and self._search(optimiser, result, results):
                        mends = dict.fromkeys(mend.proves, mend) | mends
        return tuple(replace(r, mend=mends.get(name_of(r))) if _fails(r) else r for r in results)

    def _optimiser(self, target: Result) -> Optimiser | None:
        self._clock.left()
        demands = self._demands.of(target)
        if not (failing := [each for each in demands if not each.holds(self._as_it_is)]):
            return None
        optimiser = Optimiser(self._model, self._old, self._capacity, failing)
        optimiser.require(demands)
        return optimiser

    def _search(self, optimiser: Optimiser, target: Result, was: Sequence[Result]) -> Mend | None:
        """What an edit would break is required of the next, or else that edit is ruled out."""
        required = {name_of(target)}
        for _ in range(_MOST_TRIES):
            edits = optimiser.least(self._clock)
            if not edits or (now := self._results_with(edits)) is None:
                return None
            broken = _broken(target, was, now)
            if not (faults := [each for each in broken if _is_fault(each, target)]):
                return _mend(edits, target, was, now, broken)
            learnt = [each for each in faults if name_of(each) not in required]
            required.update(map(name_of, learnt))
            demands = [demand for each in learnt for demand in self._demands.of(each)]
            # A condition that fails of a proved result is too strict to be of use.
            if demands := [each for each in demands if each.holds(self._as_it_is)]:
                optimiser.require(demands)
            else:
                optimiser.rule_out(edits)
        return None

    def _results_with(self, edits: tuple[Edit, ...]) -> Sequence[Result] | None:
        if edits not in self._rechecked and len(self._rechecked) < _MOST_RECHECKS:
            self._rechecked[edits] = self._recheck(edited(self._model.policy, edits))
            self._clock.left()  # Or some of those results were cut short.
        return self._rechecked.get(edits)


def _fails(result: Result) -> bool:
    return result.verdict != "proved" and not result.accepted


def _is_refuted(result: Result) -> bool:
    return result.verdict == "refuted" and not result.accepted


def _is_fault(result: Result, target: Result) -> bool:
    """Any other can be accepted as part of the change."""
    return result.property not in OF_A_CHANGE or name_of(result) == name_of(target)


def _broken(target: Result, was: Sequence[Result], now: Sequence[Result]) -> list[Result]:
    """The target if it is not proved, and what fails now and did not."""
    failed = {name_of(each) for each in was if each.verdict != "proved"} - {name_of(target)}
    broken = [
        each
        for each in now
        if each.verdict != "proved" and name_of(each) not in failed
        if not (each.accepted and each.property in OF_A_CHANGE)
    ]
    # A guarantee that is cut to nothing has no result, but is lost all the same.
    known = failed.union(map(name_of, now))
    return broken + [r for r in was if r.property == Claim.RECLAIMABLE and name_of(r) not in known]


def _mend(
    edits: tuple[Edit, ...],
    target: Result,
    was: Sequence[Result],
    now: Sequence[Result],
    broken: Sequence[Result],
) -> Mend:
    verdicts = {name_of(each): each.verdict for each in now}
    # Running work has a result for a tenant only while it is outside a limit.
    proves = (
        name_of(each)
        for each in (target, *filter(_fails, was))
        if verdicts.get(name_of(each), "proved" * (each.property == Claim.RUNNING_WORK)) == "proved"
    )
    return Mend(
        edits=edits, proves=tuple(dict.fromkeys(proves)), needs_accept=tuple(map(name_of, broken))
    )
