"""What the state of the nodes means for one job. The kernel sees only their taints."""

from collections import defaultdict

from apportion.service.server.leader import nodes
from apportion.service.server.leader.runs import Run
from apportion.service.server.leader.server_state import ServerState
from apportion.spec.output.units import show_duration, show_names

_REMEDIES = {
    "silent": "bring back the agent of {}",
    "cordoned": "uncordon {}",
    "pressure": "wait for the pressure on {} to pass",
}


def silence(server: ServerState, run: Run) -> str:
    """Empty unless a task that may be alive is on a silent node."""
    members = run.attempt.members if run.attempt else ()
    hosts = dict.fromkeys(member.node for member in members if not member.ending)
    silent = [name for name in hosts if name in server.nodes and _is_silent(server, name)]
    if not silent:
        return ""
    gap = show_duration(server.now - max(server.agent_status[name].heard for name in silent))
    verb = "have" if silent[1:] else "has"
    return (
        f"{show_names(silent)} {verb} been silent for {gap}, so it may no longer run, "
        "and is given up when its lease expires"
    )


def remedy(server: ServerState, run: Run) -> str | None:
    """For a job that the ready nodes could never hold, though all the nodes could."""
    places = {name: count for name in server.nodes if (count := _places(server, run, name))}
    ready = {name for name in places if nodes.state_of(server, name) == "ready"}
    if not sum(places[name] for name in ready) < run.submission.tasks <= sum(places.values()):
        return None
    closed: dict[str, list[str]] = defaultdict(list)
    for name in sorted(places.keys() - ready):
        node = server.nodes[name]
        if _is_silent(server, name):
            closed["silent"].append(name)
        elif node.pressure is not None:
            closed["pressure"].append(name)
        if node.cordoned:
            closed["cordoned"].append(name)
    return "; ".join(_REMEDIES[cause].format(show_names(names)) for cause, names in closed.items())


def _is_silent(server: ServerState, name: str) -> bool:
    return server.nodes[name].silent or server.nodes[name].left


def _places(server: ServerState, run: Run, name: str) -> int:
    """How many of its tasks the node could hold, if it were empty."""
    node = server.nodes[name]
    if not run.submission.node_selector.items() <= nodes.labels_of(name, node).items():
        return 0
    fits = (node.resources.get(key, 0) // amount for key, amount in run.record.request.items())
    return min(fits, default=run.submission.tasks)
