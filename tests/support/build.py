"""Short ways to write clusters for tests. Times are seconds before NOW."""

from datetime import UTC, datetime

from apportion import api
from apportion.core.state.state import State
from apportion.spec.model.cluster import Cluster, Node, Task
from apportion.spec.model.constraints import (
    AffinityTerm,
    Constraints,
    NodeFilter,
    Requirement,
    Spread,
    TaskSelector,
)
from apportion.spec.model.proposal import Proposal, ProposedStart

GPU = "nvidia.com/gpu"
HOST = "kubernetes.io/hostname"
NOW = 1_000_000


def node(name, gpus=0, cpus=64, taints=(), **labels):
    room = {"cpu": cpus * 1000, "pods": 110} | ({GPU: gpus} if gpus else {})
    return Node(name, room, {HOST: name, **labels}, tuple(taints))


def pod(name, gpus=0, *, cpus=1, on=None, age=0, priority=0, rules=None, **fields):
    request = {key: n for key, n in (("cpu", cpus * 1000), (GPU, gpus), ("pods", 1)) if n}
    return Task(
        name=name,
        namespace=name.partition("/")[0],
        request=request,
        node=on,
        priority=priority,
        created=NOW - age,
        started=NOW - age if on else None,
        constraints=Constraints(**rules or {}),
        **fields,
    )


def cluster(*objects, **fields):
    return Cluster(
        nodes={each.name: each for each in objects if isinstance(each, Node)},
        tasks={each.name: each for each in objects if isinstance(each, Task)},
        observed=NOW,
        **fields,
    )


def policy(text=""):
    return api.parse_policy("version: 1\n" + text.replace("GPU", GPU))


def state(facts, text="", now=None):
    return State(facts, policy(text), facts.observed if now is None else now)


def plan(facts, text="", now=None, **options):
    instant = None if now is None else datetime.fromtimestamp(now, UTC)
    result = api.plan(facts, policy(text), now=instant, **{"time_limit": 60, **options})
    assert result.solver.refusals == 0, result.warnings
    return result


def placed(result):
    return {entry.task: entry.node for entry in result.placements}


def waits(result):
    return {entry.task: set(entry.after) for entry in result.placements}


def victims(result):
    return {entry.victim for entry in result.preemptions}


def reasons(result):
    return {entry.task: entry.reason for entry in result.pending}


def start(nodes, *evicted):
    return ProposedStart.on(nodes, evicted)


def proposal(*starts):
    return Proposal(starts)


def _app(name):
    return TaskSelector(None, (Requirement("app", "In", (name,)),))


def term(app, key=HOST):
    return AffinityTerm(_app(app), key)


def spread(app, key="zone", **fields):
    return Spread(_app(app), key, **fields)


def having(**labels):
    return tuple(Requirement(key, "In", (value,)) for key, value in labels.items())


def selector(**labels):
    return {"node_filters": (NodeFilter("nodeSelector", (having(**labels),)),)}
