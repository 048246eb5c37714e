"""Scales that all the runs share. A place on one is a percentage of its length."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from apportion.sim.metrics.steps import Times
from apportion.sim.report import Run
from apportion.spec.output.units import show_duration

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_ROUND_TIMES = (
    *(n * unit for unit in (1, _MINUTE) for n in (1, 2, 5, 10, 15, 20, 30)),
    *(n * _HOUR for n in (1, 2, 3, 4, 6, 8, 12)),
)
_WAIT_TICKS = (10, _MINUTE, 10 * _MINUTE, _HOUR, 6 * _HOUR, _DAY, 7 * _DAY, 30 * _DAY)
_MOST_TIME_GAPS = 5
_CLOSEST_TICKS = 14  # Labels any nearer would touch on a phone.
_WAIT_KNEE = 5  # Seconds. Below it the scale is about linear, which gives zero a place.

Tick = tuple[float, str]


@dataclass(frozen=True)
class TimeAxis:
    end: int

    @staticmethod
    def over(runs: Sequence[Run]) -> "TimeAxis":
        return TimeAxis(max([1, *(run.seconds for run in runs)]))

    def place(self, seconds: int) -> float:
        return round(100 * min(seconds, self.end) / self.end, 2)

    def step(self, most: int) -> int:
        """The shortest round time of which `most` cover the axis."""
        least = -(-self.end // most)
        return next((each for each in _ROUND_TIMES if each >= least), -(-least // _DAY) * _DAY)

    @property
    def ticks(self) -> list[Tick]:
        times = range(0, self.end + 1, self.step(_MOST_TIME_GAPS))
        return [(self.place(time), show_duration(time)) for time in times]


@dataclass(frozen=True)
class WaitAxis:
    """Logarithmic, since one tenant waits for seconds while another waits for days."""

    end: int

    @staticmethod
    def over(runs: Sequence[Run]) -> "WaitAxis":
        longest = max([_MINUTE, *(run.overall.wait.longest or 0 for run in runs)])
        return WaitAxis(next((each for each in _WAIT_TICKS if each >= longest), longest))

    def place(self, seconds: int) -> float:
        return round(100 * math.log1p(seconds / _WAIT_KNEE) / math.log1p(self.end / _WAIT_KNEE), 2)

    @property
    def ticks(self) -> list[Tick]:
        ticks = [(0.0, show_duration(0))]
        for time in _WAIT_TICKS:
            place = self.place(time)
            if ticks[-1][0] + _CLOSEST_TICKS <= place <= 100 - _CLOSEST_TICKS:
                ticks.append((place, show_duration(time)))
        return [*ticks, (100, show_duration(self.end))]


def edges(run: Run, step: int) -> Times:
    """Of equal steps over the run. The last may be shorter."""
    end = max(run.seconds, 1)
    return np.append(np.arange(0, end, step), end)


def round_share(share: float) -> float:
    """The top of an axis that has room for `share`: a whole, even percentage, or else 1%."""
    percent = round(share * 100, 3)
    tops = (1, 2, 4, 6, 10, 20, 30, 40, 50, 60, 80)
    return next(top for each in (tops, count(100, 20)) for top in each if top >= percent) / 100
