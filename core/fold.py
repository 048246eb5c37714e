"""The next cluster, from the last one and the events since."""

from collections.abc import Iterable

from msgspec.structs import replace

from apportion.spec.cluster import Cluster
from apportion.spec.events import Event, Evicted, Placed, Released


def fold(cluster: Cluster, events: Iterable[Event]) -> Cluster:
    tasks, budgets, observed = dict(cluster.tasks), dict(cluster.budgets), cluster.observed
    for event in events:
        task, observed = tasks[event.task], max(observed, event.at)
        match event:
            case Evicted():
                tasks[task.name] = replace(task, terminating=True)
                for budget in task.budgets:
                    budgets[budget] -= 1
            case Placed(after=()):
                tasks[task.name] = replace(task, node=event.node, started=event.at, nominated=None)
            case Placed():
                tasks[task.name] = replace(task, nominated=event.node)
            case Released():
                del tasks[task.name]
    return replace(cluster, tasks=tasks, budgets=budgets, observed=observed)
