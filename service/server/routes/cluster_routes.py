"""The routes of the whole server: health, status, metrics, tokens and the stateless plan."""

import asyncio

from apportion.service import metrics, status_page
from apportion.service.server import access, planning
from apportion.service.server.display.gauges import Counts, take_census
from apportion.service.server.display.summary import Summary
from apportion.service.server.errors import RequestError
from apportion.service.server.http.routing import ADMIN, USERS, Call, Created, Routes
from apportion.service.wire.common import MAX_PLAN_BODY, Health
from apportion.service.wire.status import PlanRequest, Status
from apportion.service.wire.tokens import NewToken, TokenList, TokenRequest
from apportion.spec.output.plan import Plan

PLAN_SECONDS = 90

routes = Routes()


@routes.add("GET /healthz", (), Health)
async def get_health(call: Call) -> Health:
    """200 if this server leads and its ledger answers, and otherwise 503."""
    call.backend.leader_thread.leading()
    if not call.backend.loop.alive:
        raise RequestError("unavailable", "no cycle has ended well for minutes; see the log")
    return Health()


@routes.add("GET /v1/status", USERS, Status)
async def get_status(call: Call) -> Status:
    """Shares against guarantees, the queue, the nodes and recent preemptions."""
    summary = await call.ask(lambda server: Summary(server, call.tenant))
    return await asyncio.to_thread(summary.finish)


@routes.add("GET /", USERS, str, media_type="text/html; charset=utf-8", browser=True)
async def get_page(call: Call) -> bytes:
    """The status as a page. A browser asks for a name and password: give any name, and a token."""
    return (await asyncio.to_thread(status_page.render, await get_status(call))).encode()


@routes.add("GET /metrics", ADMIN, str, media_type=metrics.CONTENT_TYPE)
async def get_metrics(call: Call) -> bytes:
    """Metrics for Prometheus. A standby gives them to the first administrator's token."""
    try:
        call.backend.metrics.counts = await call.ask(take_census)
    except RequestError:
        call.backend.metrics.counts = Counts()
        call.backend.metrics.lead(False)
    return await asyncio.to_thread(call.backend.metrics.render)


@routes.add(
    "POST /v1/plan", USERS, Plan, body=PlanRequest, decodes_itself=True, most_bytes=MAX_PLAN_BODY
)
async def plan(call: Call) -> bytes:
    """Do what `apportion plan` does, for a cluster in the request. Nothing is changed."""
    backend = call.backend
    return await backend.workers.run(
        PLAN_SECONDS, planning.answer, backend.settings.plan, call.body
    )


@routes.add("POST /v1/tokens", ADMIN, NewToken, body=TokenRequest, statuses=(201,))
async def create_token(call: Call) -> Created:
    """Make a token. Its secret is in this answer, and nowhere else."""
    return Created(await call.ask(lambda server: access.create(server, call.body)))


@routes.add("GET /v1/tokens", ADMIN, TokenList)
async def list_tokens(call: Call) -> TokenList:
    """List the tokens, but for the first administrator's."""
    return await call.ask(lambda server: TokenList(tokens=tuple(server.tokens.values())))


@routes.add("DELETE /v1/tokens/{id}", ADMIN, statuses=(204,))
async def revoke_token(call: Call) -> None:
    """Revoke a token."""
    await call.ask(lambda server: access.revoke(server, call.path["id"]))
