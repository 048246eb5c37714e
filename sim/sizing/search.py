"""The search over numbers of nodes.

Some demands need enough nodes, some hold only with few, and some do not depend on them. What fails
even with ample nodes ends the search, unless fewer could mend it. Bisection finds where the rest
begins to pass. A verdict need not be monotone, so smaller numbers are then tried one by one.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import isqrt
from typing import Protocol

from apportion.proofs.policy.model.smt import UndecidedError
from apportion.spec.output.sizing import Failure


@dataclass(frozen=True)
class Outcome:
    """Of one number of nodes."""

    failing: tuple[str, ...]
    explain: Callable[[Collection[str]], Sequence[Failure]]  # Costly, so only the last is asked.
    rules_out_fewer: bool = False
    fewer_may_help: bool = True  # With all that fails.
    notes: tuple[str, ...] = ()


class Judge(Protocol):
    ample: int  # A number of nodes that is well beyond all that is asked.
    patience: int  # How many failures in a row end the look at smaller numbers.

    def outcome(self, nodes: int) -> Outcome:
        """Raises UndecidedError at the time limit."""


class Search:
    def __init__(self, judge: Judge, least: int, today: int, most: int) -> None:
        self._judge, self._least = judge, least
        self.top = min(most, max(judge.ample, today, least))
        self._today = max(least, min(today, self.top))
        self.outcomes: dict[int, Outcome] = {}
        self.nearest: int | None = None  # Where it ended, unless the time limit ended it.
        with suppress(UndecidedError):
            self._run()

    @property
    def best(self) -> int | None:
        return min((n for n, each in self.outcomes.items() if not each.failing), default=None)

    @property
    def is_fewest(self) -> bool:
        return self.best is not None and not self._open_below(self.best)

    def _run(self) -> None:
        high = self.top if self._failing(self._today) else self._today
        beyond_help, low = self._failing(high), self._least - 1
        if not self.outcomes[high].fewer_may_help:
            self.nearest = self._today if beyond_help <= self._failing(self._today) else high
            return
        probe = self._today
        while high - low > 1:
            if not low < probe < high:  # An ample number can be many times too large.
                probe = isqrt(low * high) if 0 < 4 * low < high else (low + high) // 2
            low, high = (low, probe) if self._failing(probe) <= beyond_help else (probe, high)
        self.nearest, misses = high, 0
        while self.best is not None and misses < self._judge.patience:
            if not (untried := self._open_below(self.best)):
                break
            misses = misses + 1 if self._failing(untried[-1]) else 0

    def _failing(self, nodes: int) -> set[str]:
        if nodes not in self.outcomes:
            self.outcomes[nodes] = self._judge.outcome(nodes)
        return set(self.outcomes[nodes].failing)

    def _open_below(self, nodes: int) -> list[int]:
        short = (n + 1 for n, each in self.outcomes.items() if each.rules_out_fewer)
        return [n for n in range(max(short, default=self._least), nodes) if n not in self.outcomes]
