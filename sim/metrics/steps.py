"""Quantities that change at instants. They are summed exactly, and only then become floats."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from apportion.spec.model.amounts import Amounts

Times = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

Stretch = tuple[int, int, Amounts]
"""Amounts that count over [start, end)."""


@dataclass(frozen=True)
class Steps:
    """Each row of `values` holds from its time to the next. The first time is 0."""

    times: Times
    values: Floats

    @staticmethod
    def summing(stretches: Iterable[Stretch], keys: Sequence[str]) -> "Steps":
        """With one column for each key."""
        changes: dict[int, list[int]] = defaultdict(lambda: [0] * len(keys), {0: [0] * len(keys)})
        for start, end, amounts in stretches:
            rise, fall = changes[start], changes[end]
            for column, key in enumerate(keys):
                amount = amounts.get(key, 0)
                rise[column] += amount
                fall[column] -= amount
        times = sorted(changes)
        exact = np.array([changes[time] for time in times], dtype=object).cumsum(axis=0)
        return Steps(np.array(times, dtype=np.int64), exact.astype(np.float64))

    def at(self, instants: Times) -> Floats:
        """The instants must be in order."""
        firsts = np.searchsorted(instants, self.times)
        return np.repeat(self.values, np.diff(firsts, append=len(instants)), axis=0)

    def means(self, edges: Times) -> Floats:
        """Between each edge and the next. The edges rise from 0."""
        instants = np.union1d(self.times[self.times < edges[-1]], edges)
        areas = self.at(instants[:-1]).T * np.diff(instants)
        sums = np.add.reduceat(areas, np.searchsorted(instants, edges[:-1]), axis=-1)
        return np.asarray(sums / np.diff(edges)).T

    def mean(self, end: int) -> Floats:
        return np.asarray(self.means(np.array([0, max(end, 1)]))[0])


def ratio(part: Floats, whole: Floats, otherwise: float = 0.0) -> Floats:
    quotients = np.full(np.broadcast_shapes(part.shape, whole.shape), otherwise)
    with np.errstate(over="ignore"):  # Extreme weights give a bound of infinity, which is none.
        np.divide(part, whole, out=quotients, where=whole > 0)
    return quotients


def rounded(value: float | np.floating | Floats) -> float:
    """Few enough digits that the order of a sum does not show."""
    return round(float(value), 6)
