"""The HTTP application: who asks, whether they may, and the answer's form."""

import asyncio
import logging
from base64 import b64decode
from collections import Counter
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from apportion.service.server import access
from apportion.service.server.backend import Backend
from apportion.service.server.errors import STATUS, RequestError
from apportion.service.server.http import bodies, openapi
from apportion.service.server.http.routing import JSON, Call, Created, Route, Routes
from apportion.service.server.routes import cluster_routes, job_routes, node_routes, policy_routes
from apportion.service.wire.tokens import Token
from apportion.spec.errors import InputError

MOST_OPEN = 2000  # Requests of one token at a time.
WRONG_TOKENS_A_SECOND = 20  # From one address.

_NOBODY = Token(id="", role="tenant", created="")
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
    ),
}
_log = logging.getLogger(__name__)

ROUTES = Routes(
    [*job_routes.routes, *node_routes.routes, *policy_routes.routes, *cluster_routes.routes]
)


@ROUTES.add("GET /openapi.json", ("admin", "tenant", "agent"), dict)
async def get_openapi(call: Call) -> dict[str, Any]:
    """This document."""
    return openapi.document(ROUTES)


class Application:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._routes = [(compile_path(route.path)[0], route) for route in ROUTES]
        self._limiter = access.RateLimiter(backend.settings.rate)
        self._guesses = access.RateLimiter(WRONG_TOKENS_A_SECOND)
        self._open: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        at_path = [(r, m) for pattern, r in self._routes if (m := pattern.fullmatch(scope["path"]))]
        try:
            if not at_path:
                raise RequestError("not_found", "there is no such route; see /openapi.json")
            route, match = next((p for p in at_path if p[0].method == request.method), at_path[0])
            if route.method != request.method:
                raise RequestError("method_not_allowed", f"this route takes no {request.method}")
            response = await self._answer(request, route, match.groupdict())
        except asyncio.CancelledError:  # It has outlasted the time that a stopping server gives.
            response = self._refusal(RequestError("unavailable", "this server is stopping"), [])
        except Exception as error:
            response = self._refusal(error, [route for route, _ in at_path])
        await response(scope, receive, send)

    async def _answer(self, request: Request, route: Route, path: dict[str, str]) -> Response:
        caller = self._admit(request, route) if route.roles else _NOBODY
        self._open[caller.id] += 1
        try:
            query: Any = bodies.decode_query(request, route.query)
            body: Any = await bodies.read(request, route.most_bytes) if route.body else None
            if route.body and not route.decodes_itself:
                body = bodies.decode(body, route.body)
            answer = await route.handler(Call(self._backend, caller, path, query, body))
        finally:
            self._open[caller.id] -= 1
        if answer is None:
            return Response(None, 204, _HEADERS)
        status, answer = (201, answer.value) if isinstance(answer, Created) else (200, answer)
        content = answer if isinstance(answer, bytes) else msgspec.json.encode(answer)
        return Response(content, status, _HEADERS, route.media_type)

    def _admit(self, request: Request, route: Route) -> Token:
        secret = _secret(request.headers.get("authorization", ""), browser=route.browser)
        caller: Token | None = access.FIRST
        if not access.is_first(secret, self._backend.first_digest):
            caller = self._backend.leader_thread.leading().tokens.get(access.digest(secret))
        if caller is None:
            self._guesses.spend(request.client.host if request.client else "")
            cause = "the token is unknown, or revoked" if secret else "a token is needed"
            raise RequestError("unauthenticated", f"{cause}; send `Authorization: Bearer TOKEN`")
        self._limiter.spend(caller.id)
        if caller.role not in route.roles:
            raise RequestError("forbidden", f"this needs a token of: {', '.join(route.roles)}")
        if self._open[caller.id] >= MOST_OPEN:
            raise RequestError("busy", f"this token has {MOST_OPEN:,} requests open")
        return caller

    def _refusal(self, error: Exception, routes: list[Route]) -> Response:
        if isinstance(error, InputError):
            error = RequestError("invalid", str(error))
        if not isinstance(error, RequestError):
            _log.error("a request failed; please report this", exc_info=error)
            error = RequestError("internal", "the server has a fault, which is in its log")
        problem, headers = error.problem, dict(_HEADERS)
        self._backend.metrics.refusals.labels(problem.reason).inc()
        if problem.retry_after is not None:
            headers["Retry-After"] = str(problem.retry_after)
        if problem.reason == "method_not_allowed":
            headers["Allow"] = ", ".join(route.method for route in routes)
        if problem.reason == "unauthenticated":
            scheme = "Basic" if routes[0].browser else "Bearer"
            headers["WWW-Authenticate"] = f'{scheme} realm="apportion"'
        return Response(msgspec.json.encode(problem), STATUS[problem.reason], headers, JSON)


def _secret(header: str, *, browser: bool) -> str:
    """A browser sends Basic to any route unasked, so only the read-only page takes it."""
    scheme, _, rest = header.partition(" ")
    if scheme.lower() == "basic" and browser:
        try:
            return b64decode(rest).decode().partition(":")[2].strip()
        except ValueError:
            return ""
    return rest.strip() if scheme.lower() == "bearer" else ""
