"""The routes of nodes, and of their agents."""

import asyncio
from functools import partial

from apportion.service.server.display.views import Viewer
from apportion.service.server.errors import RequestError
from apportion.service.server.http.routing import ADMIN, AGENTS, USERS, Call, Routes
from apportion.service.server.leader import agents, nodes
from apportion.service.server.leader.server_state import ServerState
from apportion.service.wire.agent import LogReceipt, LogUpload, Orders, Sync
from apportion.service.wire.nodes import NodeList, NodeView

routes = Routes()


@routes.add("GET /v1/nodes", USERS, NodeList)
async def list_nodes(call: Call) -> NodeList:
    """List the nodes."""
    return await call.ask(lambda server: NodeList(nodes=Viewer(server, call.tenant).nodes()))


async def _close(call: Call, *, cordoned: bool, draining: bool | None) -> NodeView:
    def close(server: ServerState) -> NodeView:
        nodes.close(server, call.path["name"], cordoned=cordoned, draining=draining)
        return Viewer(server, None).node(call.path["name"])

    return await call.ask(close)


@routes.add("POST /v1/nodes/{name}/cordon", ADMIN, NodeView)
async def cordon_node(call: Call) -> NodeView:
    """Give a node no new work."""
    return await _close(call, cordoned=True, draining=None)


@routes.add("POST /v1/nodes/{name}/uncordon", ADMIN, NodeView)
async def uncordon_node(call: Call) -> NodeView:
    """End a cordon or a drain."""
    return await _close(call, cordoned=False, draining=False)


@routes.add("POST /v1/nodes/{name}/drain", ADMIN, NodeView)
async def drain_node(call: Call) -> NodeView:
    """Cordon a node, and stop its jobs as far and as soon as their classes and budgets allow."""
    return await _close(call, cordoned=True, draining=True)


@routes.add("DELETE /v1/nodes/{name}", ADMIN, statuses=(204,), refusals=("conflict",))
async def remove_node(call: Call) -> None:
    """Forget a node whose agent is gone."""
    await call.ask(lambda server: nodes.remove(server, call.path["name"]))


@routes.add("POST /v1/agent/sync", AGENTS, Orders, body=Sync, refusals=("node_taken",))
async def sync_agent(call: Call) -> Orders:
    """Report a node and its attempts, and get leases and orders."""
    sync: Sync = call.body
    backend, caller = call.backend, f"node {sync.node.name}"
    call.speak_for(sync.node.name)
    agents.check(sync)
    backend.long_polls.notify(
        [sync.node.name]
    )  # An older Sync looks again, behind this one, and so ends.
    with backend.long_polls.listening(
        sync.node.name, min(sync.wait, backend.leader_thread.leading().longest_hold)
    ) as wait:
        orders, urgent = await backend.ask(caller, lambda server: agents.hear(server, sync))
        while not urgent and await wait.again():
            orders, urgent = await backend.ask(
                caller, lambda server: agents.orders_for(server, sync)
            )
    return orders


@routes.add("POST /v1/agent/logs", AGENTS, LogReceipt, body=LogUpload, refusals=("not_found",))
async def upload_log(call: Call) -> LogReceipt:
    """Add to the log of an attempt on the caller's node."""
    upload: LogUpload = call.body
    call.speak_for(upload.node)
    name, place = await call.ask(partial(_log_place, upload))
    receipt = await asyncio.to_thread(call.backend.logs.append, *place, upload.offset, upload.data)
    call.backend.long_polls.notify([name])
    return receipt


def _log_place(upload: LogUpload, server: ServerState) -> tuple[str, tuple[str, int, int]]:
    if found := server.runs.of_task(upload.task):
        run, rank = found
        for attempt in run.progress.attempts:
            if (attempt.fence, attempt.members[rank].node) == (upload.fence, upload.node):
                return run.name, (run.key, attempt.number, rank)
    raise RequestError("not_found", f"{upload.node} has had no such attempt")
