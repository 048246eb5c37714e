"""A timeline beside a plain list of bookings, which is summed afresh for every instant."""

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from apportion.core.reservations.timeline import Timeline
from apportion.proofs.machines.subject import require

_NOW, _LAST = 3, 14
_INSTANTS, _LENGTHS, _AMOUNTS = st.integers(_NOW, _LAST), st.integers(0, 8), st.integers(1, 9)


class TimelineMachine(RuleBasedStateMachine):
    @initialize(running=st.lists(st.tuples(st.integers(0, _LAST), _AMOUNTS), max_size=4))
    def begin(self, running: list[tuple[int, int]]) -> None:
        self._timeline = Timeline(_NOW, running)
        self._bookings = [(_NOW, until, amount) for until, amount in running]
        self._compare()

    @rule(begin=_INSTANTS, length=_LENGTHS, amount=_AMOUNTS)
    def book(self, begin: int, length: int, amount: int) -> None:
        self._timeline.book(begin, begin + length, amount)
        self._bookings.append((begin, begin + length, amount))
        self._compare()

    @precondition(lambda self: self._bookings)
    @rule(pick=st.integers(0, 20))
    def take_back(self, pick: int) -> None:
        begin, until, amount = self._bookings.pop(pick % len(self._bookings))
        self._timeline.book(begin, until, -amount)
        self._compare()

    def _compare(self) -> None:
        levels = [
            sum(amount for begin, until, amount in self._bookings if begin <= instant < until)
            for instant in range(2 * _LAST)
        ]
        for begin in range(_NOW, len(levels)):
            require(
                self._timeline.level(begin) == levels[begin], "timeline-matches-reference", begin
            )
            for until in range(begin + 1, len(levels) + 1):
                same = self._timeline.peak(begin, until) == max(levels[begin:until])
                require(same, "timeline-matches-reference", begin, until)
