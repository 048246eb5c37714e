"""Nodes: which of them take new work, and how one is drained or removed."""

from msgspec.structs import replace

from apportion.core.state.state import State
from apportion.service.server.errors import RequestError
from apportion.service.server.leader import attempts, budgets
from apportion.service.server.leader.records import NodeRecord
from apportion.service.server.leader.runs import Run
from apportion.service.server.leader.server_state import ServerState
from apportion.service.wire.agent import Ending
from apportion.service.wire.nodes import NodeState
from apportion.spec.model.cluster import Node
from apportion.spec.model.constraints import CORDON
from apportion.spec.rules import preemption

HOSTNAME = "kubernetes.io/hostname"

_CAUSES = {"silent": "silent", "pressure": "under pressure"}
_UNCLAIMED = Ending(how="lost", message="no agent came for it")


def find(server: ServerState, name: str) -> NodeRecord:
    if name not in server.nodes:
        raise RequestError("not_found", f"there is no node {name}")
    return server.nodes[name]


def state_of(server: ServerState, name: str) -> NodeState:
    node = server.nodes[name]
    if node.draining and not server.hosted[name]:
        return "drained"
    if node.silent or node.left:
        return "silent"
    if node.cordoned:
        return "draining" if node.draining else "cordoned"
    return "ready" if node.pressure is None else "pressure"


def labels_of(name: str, node: NodeRecord) -> dict[str, str]:
    return {HOSTNAME: name, **node.labels}


def update(server: ServerState, name: str, node: NodeRecord) -> None:
    """A node that is not ready has the taint of a cordon. Its value gives any other cause."""
    if server.nodes.get(name) == node:
        return
    server.nodes[name] = node
    state = state_of(server, name)
    taints = () if state == "ready" else (replace(CORDON, value=_CAUSES.get(state, "")),)
    facts = Node(name, node.resources, labels_of(name, node), taints)
    if server.books.cluster_of({}).nodes.get(name) != facts:
        server.leader.change_node(server.now, facts)
        server.needs_cycle = True
    if node.silent or node.left:
        _take_back(server, name)


def _take_back(server: ServerState, name: str) -> None:
    """What no agent has been told to start cannot be running, so it need not wait out a lease."""
    for task, (run, rank) in list(server.hosted[name].items()):
        if task in server.hosted[name] and not run.progress.attempts[-1].members[rank].instance:
            attempts.end_member(server, run, rank, _UNCLAIMED)


def close(server: ServerState, name: str, *, cordoned: bool, draining: bool | None) -> None:
    """None leaves a drain as it is."""
    node = find(server, name)
    draining = node.draining if draining is None else draining
    update(server, name, replace(node, cordoned=cordoned, draining=draining))
    if draining:
        _drain(server, name)


def remove(server: ServerState, name: str) -> None:
    node = find(server, name)
    if not (node.silent or node.left):
        message = f"the agent of {name} is alive, and would join again; drain it and stop the agent"
        raise RequestError("conflict", message)
    server.leader.lose_node(server.now, name)
    del server.nodes[name], server.agent_status[name]
    server.needs_cycle = True


def tick(server: ServerState) -> None:
    for name, node in list(server.nodes.items()):
        if not node.silent and server.now - server.agent_status[name].heard > server.silence:
            update(server, name, replace(node, silent=True))
        if node.draining:
            _drain(server, name)


def _drain(server: ServerState, name: str) -> None:
    holdups = []
    for run in dict.fromkeys(run for run, _ in server.hosted[name].values()):
        if run.state != "running":
            continue
        if cause := _protection(server, run):
            holdups.append(f"{run.name} {cause}")
        else:
            attempts.evict(server, run, attempts.DRAIN)
    more = f", and {len(holdups) - 1} more must wait" if holdups[1:] else ""
    server.agent_status[name].drain_blocker = holdups[0] + more if holdups else ""


def _protection(server: ServerState, run: Run) -> str | None:
    """A drain may stop what the scheduler could evict, if it can run again."""
    if run.budget:
        budgets.refresh(server)
    books = server.books
    cluster = replace(books.cluster_of(books.unit(run.task(0))), promises={})
    state = State(cluster, books.policy, server.now)
    work = state.works[run.task(0)]
    if not work.preemptible:
        return "is not preemptible"
    if not work.repeatable:
        return "is not safe to repeat"
    if not state.is_evictable(work):
        return "has not had its minimum runtime"
    if run.budget and not preemption.may_disrupt(run.submission.tasks, cluster.budgets[run.budget]):
        return f"is held by the disruption budget {run.budget}"
    return None
