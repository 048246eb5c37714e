"""Dominant shares over time: all the tenants stacked, and then each against what it was due."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from apportion.sim.metrics.steps import Floats, Steps
from apportion.sim.page.axes import TimeAxis, edges, round_share
from apportion.sim.page.shapes import Layer, area, stack
from apportion.sim.page.tenants import MOST_ROWS, TenantColours
from apportion.sim.report import Run, TenantFigures

_HEIGHT = 200  # Of the stack, in the units of its paths.
_ROW_HEIGHT = 40
_MOST_STEPS = 160
_STEPS_IN_ALL = 480  # Over all the runs, which bounds the size of the page.
_MOST_NAMED = 8  # In the hint of one step.
_MOST_ON_ONE_SCALE = 12  # Among more tenants, the small ones would be flat lines.


class Moment(Struct, frozen=True):
    since: int
    until: int
    named: list[tuple[str, float, float]]  # A tenant, its share and its waiting jobs.
    others: float  # The sum of the shares of those not named.


class Strip(Struct, frozen=True):
    name: str
    figures: TenantFigures | None  # None if the run has no such tenant.
    top: float
    peak: float
    share: str
    waiting: str  # One unit high wherever it had a job waiting.


class SharePanel(Struct, frozen=True):
    step: int
    span: float  # The whole axis, in steps.
    layers: list[Layer]
    moments: list[Moment]
    strips: list[Strip]


class ShareChart(Struct, frozen=True):
    top: float
    one_scale: bool
    panels: list[SharePanel]
    height: int = _HEIGHT
    row_height: int = _ROW_HEIGHT


class _Means:
    """A run's series over whole multiples of its own step, so that the means stay exact."""

    def __init__(self, run: Run, tenants: TenantColours, least_step: int) -> None:
        self.run = run
        self.step = run.series.step * -(-least_step // run.series.step)
        self.edges = edges(run, self.step)
        self.width = run.seconds / self.step
        self.shares = self._merged(run.series.shares, tenants)
        self.waiting = self._merged(run.series.waiting, tenants)
        self.layers = np.zeros((len(tenants.colours), len(self.edges) - 1))
        for name, values in self.shares.items():
            self.layers[tenants.layer(name)] += values

    def _merged(
        self, series: Mapping[str, list[float]], tenants: TenantColours
    ) -> dict[str, Floats]:
        merged = {}
        for name in tenants.largest_first:
            values = np.array(series.get(name) or [0.0])
            times = np.arange(len(values)) * self.run.series.step
            merged[name] = Steps(times, values).means(self.edges)
        return merged


def shares(runs: Sequence[Run], tenants: TenantColours, time: TimeAxis) -> ShareChart:
    least_step = time.step(min(_MOST_STEPS, -(-_STEPS_IN_ALL // max(len(runs), 1))))
    means = [_Means(run, tenants, least_step) for run in runs]
    top = round_share(max((each.layers.sum(axis=0).max() for each in means), default=0))
    one_scale = len(tenants.largest_first) <= _MOST_ON_ONE_SCALE
    tops = {name: _top(name, means) for name in tenants.largest_first[:MOST_ROWS]}
    if one_scale:
        tops = dict.fromkeys(sorted(tops), max(tops.values(), default=0))
    panels = [
        SharePanel(
            each.step,
            span=time.end / each.step,
            layers=stack(tenants.colours, each.layers * _HEIGHT / top, each.width),
            moments=[_moment(each, index) for index in range(len(each.edges) - 1)],
            strips=[_strip(each, name, own_top) for name, own_top in tops.items()],
        )
        for each in means
    ]
    return ShareChart(top, one_scale, panels)


def _top(name: str, means: Sequence[_Means]) -> float:
    due = (own.entitlement for each in means for own in each.run.tenants if own.name == name)
    return round_share(max([*due, *(each.shares[name].max() for each in means)]))


def _moment(means: _Means, index: int) -> Moment:
    present = [
        (name, float(values[index]), float(means.waiting[name][index]))
        for name, values in means.shares.items()
        if values[index] or means.waiting[name][index]
    ]
    present.sort(key=lambda each: -each[1])
    others = sum(share for _, share, _ in present[_MOST_NAMED:])
    since, until = means.edges[index : index + 2].tolist()
    return Moment(since, until, present[:_MOST_NAMED], others)


def _strip(means: _Means, name: str, top: float) -> Strip:
    return Strip(
        name,
        figures=next((each for each in means.run.tenants if each.name == name), None),
        top=top,
        peak=float(means.shares[name].max()),
        share=area(means.shares[name] * _ROW_HEIGHT / top, means.width),
        waiting=area(np.minimum(means.waiting[name], 1), means.width),
    )
