"""The fairness index: (max - min) / mean of the weighted shares of the tenants that wait."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from apportion.sim.metrics.steps import Flags, Floats, Times, ratio, rounded
from apportion.sim.metrics.tree import Branch, grow, reigns
from apportion.sim.metrics.usage import Usage
from apportion.sim.record import Record
from apportion.spec.model.policy import Policy


def fairness(
    record: Record, usage: Mapping[str, Usage], instants: Times
) -> tuple[float | None, float | None]:
    """By the instant, and in the long run. Nothing changes between two of the instants."""
    queues = np.zeros(len(instants) - 1)
    for each in usage.values():
        queues += each.passed_over.at(instants[:-1]) > 0
    contended = queues >= 2
    if not contended.any():
        return None, None
    starts, lengths = instants[:-1][contended], np.diff(instants)[contended]

    unfairness = 0.0
    areas: dict[str, float] = defaultdict(float)
    waited: dict[str, int] = defaultdict(int)
    for since, until, root in reigns(record, usage):
        within = (since <= starts) & (starts < until)
        times, seconds = starts[within], lengths[within]
        waits = {name: each.passed_over.at(times) > 0 for name, each in usage.items()}
        highest, lowest = np.zeros(len(times)), np.full(len(times), np.inf)
        summed = np.zeros(len(times))
        for name, weight in _weights(root, np.ones(len(times)), waits):
            weighted = ratio(usage[name].share.at(times), weight)
            np.maximum(highest, weighted, out=highest)
            np.minimum(lowest, weighted, out=lowest, where=waits[name])
            summed += weighted
            areas[name] += float((weighted * seconds).sum())
            waited[name] += int(seconds[waits[name]].sum())
        index = ratio(highest - lowest, summed / queues[contended][within])
        unfairness += float((index * seconds).sum())

    means = np.array([areas[name] / waited[name] for name in usage if waited[name]])
    return rounded(unfairness / lengths.sum()), _spread(means)


def fairness_now(policy: Policy, shares: Mapping[str, float]) -> float:
    """At one instant, from the dominant shares of the tenants that wait."""
    if len(shares) < 2:
        return 0.0
    waits = dict.fromkeys(shares, np.ones(1, dtype=np.bool_))
    weights = _weights(grow(policy, shares), np.ones(1), waits)
    return _spread(np.array([shares[name] / weight[0] for name, weight in weights]))


def _spread(weighted: Floats) -> float:
    return rounded(np.ptp(weighted) / weighted.mean() if weighted.any() else 0.0)


def _weights(
    branch: Branch, weight: Floats, waits: Mapping[str, Flags]
) -> Iterator[tuple[str, Floats]]:
    """Each tenant's part of `weight`, which is divided at each level among those that wait."""
    if branch.tenant is not None:
        yield branch.tenant, weight
        return
    unit = ratio(weight, np.asarray(sum(_claim(child, waits) for child in branch.children)))
    for child in branch.children:
        yield from _weights(child, unit * _claim(child, waits), waits)


def _claim(branch: Branch, waits: Mapping[str, Flags]) -> Floats:
    below = [waits[each.tenant] for each in branch.walk() if each.tenant is not None]
    return np.where(np.any(below, axis=0), float(branch.vertex.weight), 0.0)
