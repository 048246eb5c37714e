"""Calls a team's invariants and proposer, and words what they get wrong."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import isawaitable, isgenerator

from apportion.proofs.machines.team.view import Invariant, Proposer, Start, View
from apportion.spec.model.proposal import Proposal
from apportion.spec.output.units import show_names


class FaultError(Exception):
    """The last line of a story. Its cause, if any, is the team's own exception."""


def describe(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    if isinstance(error, AssertionError) and first_line:
        return first_line
    return f"{type(error).__name__}: {first_line}".removesuffix(": ")


@dataclass(frozen=True)
class Judge:
    checks: Sequence[Invariant] = ()
    proposer: Proposer | None = None

    def invariants(self, look: Callable[[], View]) -> None:
        if not self.checks:
            return
        view = look()
        for check in self.checks:
            name = getattr(check, "__name__", "<lambda>").replace("<lambda>", "The invariant")
            try:
                verdict = check(view)
            except Exception as error:
                verb = "does not hold:" if isinstance(error, AssertionError) else "raises"
                raise FaultError(f"{name} {verb} {describe(error)}") from error
            if isgenerator(verdict) or isawaitable(verdict):
                raise FaultError(
                    f"{name} returns a {type(verdict).__name__}, so it checks nothing."
                )
            if verdict is not None and not verdict:
                raise FaultError(f"{name} does not hold.")

    def proposal(self, view: View) -> Proposal:
        try:
            starts = list(self.proposer(view)) if self.proposer else []
            refusal = view.refusal(starts)
        except Exception as error:
            raise FaultError(f"The proposer raises {describe(error)}") from error
        proposal = view._proposal(starts)
        if refusal or isinstance(proposal, str):
            asked = "; ".join(map(_in_words, starts))
            raise FaultError(f"The proposer would start {asked}. The kernel refuses {refusal}.")
        return proposal


def _in_words(start: Start) -> str:
    evicting = f", evicting {show_names(list(start.victims))}" if start.victims else ""
    return f"{start.job} on {show_names(list(map(str, start.nodes))) or 'no node'}{evicting}"
