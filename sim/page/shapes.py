"""Means over steps as SVG paths. A step is one unit wide, and y rises from the baseline."""

from collections.abc import Sequence

import numpy as np

from apportion.sim.metrics.steps import Floats

Layer = tuple[str, str]  # A colour's class and a path.


def area(heights: Floats, width: float) -> str:
    """Heights are rounded to whole units, which keeps the path short. Nothing draws as ''."""
    levels = np.rint(heights).astype(np.int64)
    if not levels.any():
        return ""
    turns = np.flatnonzero(np.diff(levels, prepend=0))
    outline = "".join(f"H{x}V{y}" for x, y in zip(turns, levels[turns], strict=True))
    return f"M{turns[0]} 0{outline}H{width:g}V0z"


def stack(colours: Sequence[str], heights: Floats, width: float) -> list[Layer]:
    """One row of `heights` for each colour, lowest first. Each layer paints over a taller one."""
    layers: list[Layer] = []
    for colour, tops in zip(colours, heights.cumsum(axis=0), strict=True):
        path = area(tops, width)
        if path != (layers[-1][1] if layers else ""):
            layers.append((colour, path))
    return layers[::-1]
