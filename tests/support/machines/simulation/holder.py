"""One attempt at a task, as its node sees it: a process, a watchdog and a drifting clock."""

from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction

from msgspec.structs import replace

from apportion.spec.rules import invariants
from apportion.spec.rules.invariants import Permit
from apportion.spec.rules.leases import LeaseTerms


@dataclass(frozen=True)
class Clock:
    rate: Fraction
    offset: int

    def read(self, now: int) -> int:
        return self.offset + now * self.rate.numerator // self.rate.denominator


def clock_rates() -> tuple[Fraction, ...]:
    """The slowest that the bound on drift allows, a true one and a fast one."""
    rates = (Fraction(n, 110) for n in range(1, 111))
    slowest = next(
        rate
        for rate in rates
        if all(invariants.drift_is_bounded(span, int(span * rate)) for span in range(1000))
    )
    return slowest, Fraction(1), Fraction(5, 4)


class Ending(Enum):
    SUCCEEDED = auto()
    FAILED = auto()
    KILLED = auto()


@dataclass(eq=False)
class Holder:
    """The times that it is given are true ones. Only its own clock bears on its lease."""

    task: str
    node: str
    fence: int
    terms: LeaseTerms
    clock: Clock
    runs_for: int | None  # None: until it is stopped.
    result: Ending
    informed: bool = False  # The order to start has arrived.
    permit: Permit | None = None
    ending: Ending | None = None
    speaks_at: int = 0
    _exit: tuple[int, Ending] | None = None

    @property
    def alive(self) -> bool:
        return self.permit is not None and self.ending is None

    def granted(self, now: int, asked_at: int) -> None:
        """Only this starts the process. An answer that is too old to be of use is ignored."""
        permit = Permit(self.fence, asked_at, given_up=self.ending is not None)
        if not invariants.may_be_alive(permit, self.clock.read(now), self.terms):
            return
        if self.permit is None and self.runs_for is not None:
            self.exit_by(now + self.runs_for, self.result)
        if self.permit is None or asked_at > self.permit.asked_at:
            self.permit = permit

    def exit_by(self, instant: int, ending: Ending) -> None:
        if self._exit is None or instant < self._exit[0]:
            self._exit = instant, ending

    def live(self, now: int) -> None:
        """What happens even while the node's agent is paused: an exit, or the watchdog's kill."""
        if self.ending:
            return
        if self._exit and now >= self._exit[0]:
            self.ending = self._exit[1] if self.permit else Ending.KILLED
        elif self.permit and not invariants.may_be_alive(
            self.permit, self.clock.read(now), self.terms
        ):
            self.ending = Ending.KILLED
        if self.ending:
            self.speaks_at = now
            self.permit = self.permit and replace(self.permit, given_up=True)
