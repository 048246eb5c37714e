"""The server's side of the agent's protocol."""

from msgspec.structs import replace

from apportion.adapters.fields import blaming
from apportion.adapters.quantity import check_resource_name
from apportion.service.server.errors import RequestError, check_name
from apportion.service.server.leader import attempts, nodes
from apportion.service.server.leader.records import NodeRecord
from apportion.service.server.leader.runs import Run
from apportion.service.server.leader.server_state import AgentStatus, ServerState
from apportion.service.wire.agent import AttemptId, Ending, Grant, Held, Orders, Start, Stop, Sync
from apportion.spec.model.amounts import SLOTS

_MISSING = Ending(how="lost", message="its agent no longer holds it")
_MOST_ENTRIES = 256


def check(sync: Sync) -> None:
    check_name("node.name", sync.node.name)
    if max(len(sync.node.resources), len(sync.node.labels), len(sync.node.ports)) > _MOST_ENTRIES:
        raise RequestError(
            "invalid", f"a node has at most {_MOST_ENTRIES} resources, labels, ports"
        )
    for resource in sync.node.resources:
        with blaming("node.resources"):
            check_resource_name(resource, (SLOTS,))


def hear(server: ServerState, sync: Sync) -> tuple[Orders, bool]:
    """Take in a report. Returns the orders, and whether to send them at once."""
    name, report = sync.node.name, sync.node
    node = server.nodes.get(name)
    if node and node.instance != sync.instance:
        if sync.leaving or not (node.silent or node.left):
            _hear_attempts(server, sync)  # A result counts whoever has the name now.
            message = f"another agent speaks for {name}; stop it, or give this one another name"
            raise RequestError("node_taken", message, int(server.silence))
        del server.agent_status[name]
    agent_status = server.agent_status.setdefault(name, AgentStatus(server.now))
    if agent_status.sequence is not None and sync.sequence < agent_status.sequence:
        return Orders(), True
    # After a gap its leases are shorter than they look from here.
    overdue = (
        agent_status.sequence is None or server.now - agent_status.heard > server.longest_hold + 2
    )
    agent_status.heard, agent_status.sequence, agent_status.ports = (
        server.now,
        sync.sequence,
        report.ports,
    )
    fresh = NodeRecord(
        instance=sync.instance,
        resources=report.resources,
        labels=report.labels,
        address=report.address,
        pressure=report.pressure,
        left=sync.leaving,
    )
    if node:
        fresh = replace(fresh, cordoned=node.cordoned, draining=node.draining)
    nodes.update(server, name, fresh)
    _hear_attempts(server, sync)
    orders, urgent = orders_for(server, sync)
    return orders, urgent or overdue


def _hear_attempts(server: ServerState, sync: Sync) -> None:
    reported = {(held.task, held.fence): held for held in sync.held}
    hosted = server.hosted.get(sync.node.name, {})
    for task, (run, rank) in list(hosted.items()):
        attempt = run.progress.attempts[-1]
        member, held = attempt.members[rank], reported.get((task, attempt.fence))
        if member.instance != sync.instance or member.ending:
            continue
        if held is None:
            if member.seen is not None and sync.sequence > member.seen:
                attempts.end_member(server, run, rank, _MISSING)
        elif held.ended:
            attempts.end_member(server, run, rank, held.ended)
        elif member.seen is None or held.checkpoints > member.checkpoints:
            if held.checkpoints > member.checkpoints:
                server.leader.checkpoint(server.now, task, attempt.fence)
                server.needs_cycle = True
            member.seen = sync.sequence if member.seen is None else member.seen
            member.checkpoints = held.checkpoints
            server.runs.save(run)


def orders_for(server: ServerState, sync: Sync) -> tuple[Orders, bool]:
    name = sync.node.name
    node, agent_status = server.nodes.get(name), server.agent_status.get(name)
    if not (node and agent_status) or (node.instance, agent_status.sequence) != (
        sync.instance,
        sync.sequence,
    ):
        return Orders(), True
    unknown = {(held.task, held.fence): held for held in sync.held}
    seconds, leases, starts = server.leader.lease_seconds, [], []
    stops: list[tuple[Stop, Held | None]] = []
    for task, (run, rank) in server.hosted[name].items():
        attempt = run.progress.attempts[-1]
        member, fence = attempt.members[rank], attempt.fence
        if member.instance is None:
            member.instance = sync.instance
            server.runs.save(run)
        if member.instance != sync.instance:
            continue
        held = unknown.pop((task, fence), None)
        if attempt.outcome:
            stops.append(
                (Stop(task=task, fence=fence, grace=attempt.grace, reason=attempt.message), held)
            )
        if held and server.leader.extend(server.now, task, fence):
            leases.append(Grant(task=task, fence=fence, seconds=seconds))
        elif not attempt.outcome and server.leader.extend(server.now, task, fence):
            starts.append(_start(run, rank, seconds))
    forget = [AttemptId(task=h.task, fence=h.fence) for h in unknown.values() if h.ended]
    for held in unknown.values():
        if not held.ended:
            order = Stop(task=held.task, fence=held.fence, grace=0, reason="it has no lease")
            stops.append((order, held))
            if not held.gone and (held.task, held.fence) not in agent_status.duplicates:
                _watch_for_duplicate(server, sync, held)
    agent_status.duplicates &= unknown.keys()
    pressing = any(
        (order.task, order.fence) not in agent_status.told_to_stop or (held and not held.stopping)
        for order, held in stops
    )
    agent_status.told_to_stop = {(order.task, order.fence) for order, _ in stops}
    orders = Orders(
        leases=tuple(leases),
        start=tuple(starts),
        stop=tuple(order for order, _ in stops),
        forget=tuple(forget),
        at=server.now,
    )
    return orders, bool(starts or forget or pressing)


def _watch_for_duplicate(server: ServerState, sync: Sync, held: Held) -> None:
    """A report that was held up on its way, from before the later start, is no evidence."""
    if not (found := server.runs.of_task(held.task)):
        return
    (run, rank), node = found, sync.node.name
    history = run.progress.attempts
    was_here = any(a.fence == held.fence and a.members[rank].node == node for a in history[:-1])
    is_fresh = was_here and sync.heard >= history[-1].started
    if is_fresh and any(member.instance for member in history[-1].members):
        server.agent_status[node].duplicates.add((held.task, held.fence))
        cause = f"{node} still runs {held.task} under fence {held.fence}, after a later start"
        server.violations.append(("duplicate_execution", cause))


def _start(run: Run, rank: int, seconds: int) -> Start:
    job, attempt = run.submission, run.progress.attempts[-1]
    node = attempt.members[rank].node
    local = [each for each, member in enumerate(attempt.members) if member.node == node]
    return Start(
        task=run.task(rank),
        fence=attempt.fence,
        seconds=seconds,
        key=run.key,
        tenant=run.tenant,
        job=job.name,
        attempt=attempt.number,
        command=job.command,
        environment=job.environment,
        directory=job.directory,
        request=run.record.request,
        grace=attempt.grace,
        rank=rank,
        world_size=job.tasks,
        local_rank=local.index(rank),
        local_world_size=len(local),
        peers=attempt.peers,
        port=attempt.port,
    )
