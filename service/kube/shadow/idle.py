"""How many GPUs are idle, and how many would be once apportion's plan was carried out."""

from collections.abc import Mapping

from apportion.core.cycle import Outcome
from apportion.core.state.nodes import is_schedulable
from apportion.service.kube.feed import Feed
from apportion.service.kube.shadow.cases import Case
from apportion.service.kube.shadow.report import Idle
from apportion.service.kube.writes import Ref
from apportion.spec.model.amounts import count_gpus
from apportion.spec.model.cluster import Task


def idle_gpus(feed: Feed, cases: Mapping[Ref, Case], outcome: Outcome) -> Idle:
    """On both sides, a pod holds its GPUs from when room is found until it is told to stop."""
    nodes = outcome.before.nodes.all
    theirs = {node.name: count_gpus(node.allocatable) for node in nodes if is_schedulable(node)}
    for task in feed.tasks.values():
        if task.node and not task.terminating:
            _add(theirs, task.node, -count_gpus(task.request))
    for case in cases.values():
        if case.cluster:
            _add(theirs, case.cluster.node, -case.gpus)
    ours, started = dict(theirs), set()
    victims: dict[str, Task] = {}
    for work, event in outcome.placed.items():
        mine = cases.get(feed.ref(work.name))
        if mine and mine.apportion and mine.result == "apportion_only":
            started.add(work.name)
            _add(ours, event.node, -mine.gpus)
            victims |= {task.name: task for task in mine.apportion.staying(feed)}
    victims |= {w.name: w.task for w, e in outcome.evicted.items() if e.for_task in started}
    for task in victims.values():
        _add(ours, task.node, count_gpus(task.request))
    return Idle(*(sum(max(0, gpus) for gpus in free.values()) for free in (theirs, ours)))


def _add(free: dict[str, int], node: str | None, gpus: int) -> None:
    if node in free:
        free[node] += gpus
