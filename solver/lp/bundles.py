"""Bundles: each mix of waiting tasks that one node could take, and the best for a given room."""

import numpy as np

from apportion.solver.problem.node_table import Ints, Mask

_MOST_BUNDLES = 60_000
_GRID_CELLS = 150_000
_SCAN_CELLS = 2_000_000


def enumerate_bundles(requests: Ints, most: Ints, largest: Ints) -> tuple[Ints, Mask]:
    """Each bundle as a count by shape, and which shapes the list includes.

    Shapes come in order of importance. One that would make the list too long is left out, which
    only relaxes the problem.
    """
    counts = np.zeros((1, len(requests)), dtype=np.int64)
    sizes = np.zeros((1, requests.shape[1]), dtype=np.int64)
    included = np.zeros(len(requests), dtype=np.bool_)
    for shape, request in enumerate(requests):
        asked = request > 0
        more = np.minimum(((largest - sizes)[:, asked] // request[asked]).min(axis=1), most[shape])
        if (more + 1).sum() <= _MOST_BUNDLES:
            source = np.repeat(np.arange(len(more)), more + 1)
            times = np.arange(len(source)) - (np.cumsum(more + 1) - more - 1)[source]
            counts, sizes = counts[source], sizes[source] + times[:, None] * request
            counts[:, shape], included[shape] = times, True
    return counts, included


class Pricer:
    """Finds the most valuable bundle for many rooms at once.

    Bundles and rooms fall into the cells of a coarse grid. The best bundle in a room's cell or
    below is an upper bound, and is the answer whenever it really fits.
    """

    def __init__(self, sizes: Ints, rooms: Ints) -> None:
        binding = sizes.max(axis=0) > rooms.min(axis=0, initial=2**62)
        binding[0] |= not binding.any()
        self._sizes = np.ascontiguousarray(sizes[:, binding].T)
        self._rooms = np.ascontiguousarray(rooms[:, binding].T)
        values = [np.unique(column) for column in self._sizes]
        cells, cuts = _GRID_CELLS, {}
        for done, axis in enumerate(sorted(range(len(values)), key=lambda a: len(values[a]))):
            steps = min(len(values[axis]), max(1, int(cells ** (1 / (len(values) - done)))))
            cuts[axis] = values[axis][np.arange(steps) * len(values[axis]) // steps]
            cells //= steps
        self._cuts = [cuts[axis] for axis in range(len(values))]
        self._grid = tuple(map(len, self._cuts))
        self._bundle_cells, self._room_cells = self._cells(self._sizes), self._cells(self._rooms)

    def _cells(self, columns: Ints) -> Ints:
        pairs = zip(self._cuts, columns, strict=True)
        coordinates = [np.searchsorted(cuts, column, side="right") - 1 for cuts, column in pairs]
        return np.asarray(np.ravel_multi_index(coordinates, self._grid), dtype=np.int64)

    def guess(self, ranking: Ints, rooms: Ints) -> Ints:
        """For each room, a bundle that none which fits is better than. `ranking` is worst first."""
        table = np.zeros(self._grid, dtype=np.int32)
        np.maximum.at(
            table.ravel(), self._bundle_cells[ranking], np.arange(len(ranking), dtype=np.int32)
        )
        for axis in range(table.ndim):
            np.maximum.accumulate(table, axis=axis, out=table)
        return ranking[table.ravel()[self._room_cells[rooms]]]

    def fit(self, bundles: Ints, rooms: Ints) -> Mask:
        fitting = np.ones(len(rooms), dtype=np.bool_)
        for size, limit in zip(self._sizes, self._rooms, strict=True):
            fitting &= size[bundles] <= limit[rooms]
        return fitting

    def best(self, ranking: Ints, rooms: Ints) -> Ints:
        """For each room, the last bundle of `ranking` that fits. The first must fit everywhere."""
        found = np.zeros(len(rooms), dtype=np.int64)
        descending = ranking[::-1]
        sizes, step = self._sizes[:, descending], max(1, _SCAN_CELLS // len(ranking))
        for begin in range(0, len(rooms), step):
            limits = self._rooms[:, rooms[begin : begin + step]]
            fitting = sizes[0] <= limits[0, :, None]
            for size, limit in zip(sizes[1:], limits[1:], strict=True):
                fitting &= size <= limit[:, None]
            found[begin : begin + step] = descending[fitting.argmax(axis=1)]
        return found
