"""Who held each node over time. A large cluster is drawn in groups of nodes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from apportion.sim.metrics.steps import Floats, Steps, Stretch, Times
from apportion.sim.page.axes import TimeAxis, edges
from apportion.sim.page.shapes import Layer, area, stack
from apportion.sim.page.tenants import TenantColours
from apportion.sim.report import Run
from apportion.spec.model.amounts import CPU, Amounts

_HEIGHT = 32  # Of a row, in the units of its paths.
_MOST_SINGLY = 64  # Up to so many nodes have a row each.
_GROUPS = 24
_MOST_STEPS = 160
# Over all the rows and runs, which bounds the size of the page.
_STEPS_IN_ALL = 14_000
_HINTS_IN_ALL = 2_000
_MOST_NAMED = 3  # In one hint.
_WHOLE = 10**6  # Steps add integers, so a part of a node is counted in millionths.
_PART = "part"


class Hint(Struct, frozen=True):
    since: int
    until: int
    held: float
    lost: float
    named: list[tuple[str, float]]  # Those of the coloured tenants that held most.


class Row(Struct, frozen=True):
    nodes: list[str]
    layers: list[Layer]
    lost: str
    held: float  # Over the whole run.
    hints: list[Hint]


class NodeChart(Struct, frozen=True):
    step: int
    span: float  # The whole axis, in steps.
    nodes: int
    nodes_in_row: int
    by_cpu: int  # Nodes that have none of the headline resource.
    panels: list[list[Row]]
    height: int = _HEIGHT


def timeline(runs: Sequence[Run], tenants: TenantColours, time: TimeAxis) -> NodeChart:
    sizes = {name: size for run in runs for name, size in run.nodes.items()}
    resource = runs[0].resource if runs else CPU
    names = sorted(sizes, key=lambda name: -sizes[name].get(resource, 0))
    in_row = 1 if len(names) <= _MOST_SINGLY else -(-len(names) // _GROUPS)
    groups = [names[first : first + in_row] for first in range(0, len(names), in_row)]
    rows = max(len(groups) * len(runs), 1)
    step = time.step(min(_MOST_STEPS, -(-_STEPS_IN_ALL // rows)))
    hint_step = step * -(-time.end * rows // (step * _HINTS_IN_ALL))
    panels = []
    for run in runs:
        held, lost = _held(run, groups, {**sizes, **run.nodes}, tenants), _lost(run, names)
        panels.append(
            [
                _row(run, _Group(nodes, layers, lost), tenants, step, hint_step)
                for nodes, layers in zip(groups, held, strict=True)
            ]
        )
    by_cpu = sum(_measure(size, resource) != resource for size in sizes.values())
    return NodeChart(step, time.end / step, len(names), in_row, by_cpu, panels)


class _Group:
    """The parts of some nodes that each layer held, and that were lost, as means between edges."""

    def __init__(self, nodes: list[str], layers: list[Steps], lost: Mapping[str, Steps]) -> None:
        self.nodes, self._layers = nodes, layers
        self._lost = [lost[node] for node in nodes if node in lost]

    def held(self, between: Times) -> Floats:
        parts = np.array([layer.means(between)[:, 0] for layer in self._layers])
        return parts / (_WHOLE * len(self.nodes))

    def lost(self, between: Times) -> Floats:
        none = np.zeros(len(between) - 1)
        return sum((each.means(between)[:, 0] for each in self._lost), none) / len(self.nodes)


def _measure(size: Amounts, resource: str) -> str:
    return resource if size.get(resource) else CPU


def _held(
    run: Run, groups: Sequence[list[str]], sizes: Mapping[str, Amounts], tenants: TenantColours
) -> list[list[Steps]]:
    stretches: list[list[list[Stretch]]] = [[[] for _ in tenants.colours] for _ in groups]
    places = {
        node: (layers, _measure(sizes[node], run.resource))
        for nodes, layers in zip(groups, stretches, strict=True)
        for node in nodes
    }
    for job in run.jobs:
        layer = tenants.layer(job.tenant)
        requests = [job.request] * job.tasks
        requests += [role.request for role in job.roles for _ in range(role.tasks)]
        for attempt in job.attempts:
            for node, request in zip(attempt.nodes, requests, strict=True):
                layers, resource = places[node]
                if amount := request.get(resource):
                    part = {_PART: _WHOLE * amount // sizes[node][resource]}
                    layers[layer].append((attempt.start, attempt.end, part))
    return [[Steps.summing(layer, [_PART]) for layer in layers] for layers in stretches]


def _lost(run: Run, nodes: Sequence[str]) -> dict[str, Steps]:
    """One while the node is lost, however many outages overlap, or is only in another run."""
    outages: dict[str, list[Stretch]] = defaultdict(list)
    for node in nodes:
        if node not in run.nodes:
            outages[node].append((0, run.seconds, {_PART: 1}))
    for incident in run.incidents:
        until = run.seconds if incident.until is None else incident.until
        for node in incident.nodes:
            outages[node].append((incident.at, until, {_PART: 1}))
    sums = {node: Steps.summing(stretches, [_PART]) for node, stretches in outages.items()}
    return {node: Steps(each.times, np.minimum(each.values, 1)) for node, each in sums.items()}


def _row(run: Run, group: _Group, tenants: TenantColours, step: int, hint_step: int) -> Row:
    between, width = edges(run, step), run.seconds / step
    held = group.held(between)
    return Row(
        group.nodes,
        layers=stack(tenants.colours, held * _HEIGHT, width),
        lost=area(group.lost(between) * _HEIGHT, width),
        held=float(np.average(held.sum(axis=0), weights=np.diff(between))),
        hints=_hints(group, tenants, edges(run, hint_step)),
    )


def _hints(group: _Group, tenants: TenantColours, between: Times) -> list[Hint]:
    times, lost = between.tolist(), group.lost(between).tolist()
    hints = []
    for index, parts in enumerate(group.held(between).T.tolist()):
        named = [each for each in zip(tenants.coloured, parts, strict=False) if each[1]]
        named.sort(key=lambda each: -each[1])
        since, until = times[index : index + 2]
        hints.append(Hint(since, until, sum(parts), lost[index], named[:_MOST_NAMED]))
    return hints
