"""What a route is. The same table drives the checks, the dispatch and the OpenAPI document."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from msgspec import Struct

from apportion.service.server.backend import Backend
from apportion.service.server.errors import RequestError
from apportion.service.server.leader.server_state import ServerState
from apportion.service.wire.common import MAX_BODY, Reason
from apportion.service.wire.tokens import Role, Token

ADMIN: tuple[Role, ...] = ("admin",)
USERS: tuple[Role, ...] = ("admin", "tenant")
AGENTS: tuple[Role, ...] = ("admin", "agent")
JSON = "application/json"

_Answer = TypeVar("_Answer")


class Query(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


@dataclass(frozen=True, slots=True)
class Call:
    backend: Backend
    caller: Token
    path: Mapping[str, str]
    query: Any
    body: Any

    @property
    def tenant(self) -> str | None:
        """The only one whose jobs the caller may see. None for an administrator."""
        return self.caller.subject if self.caller.role == "tenant" else None

    async def ask(self, operation: Callable[[ServerState], _Answer]) -> _Answer:
        return await self.backend.ask(f"token {self.caller.id}", operation)

    def speak_for(self, subject: str | None) -> None:
        if self.caller.role != "admin" and subject != self.caller.subject:
            raise RequestError("forbidden", f"this token is only for {self.caller.subject}")


@dataclass(frozen=True, slots=True)
class Created:
    """An answer with the status 201."""

    value: object


Handler = Callable[[Call], Awaitable[Any]]
_Handler = TypeVar("_Handler", bound=Handler)


@dataclass(frozen=True, kw_only=True)
class Route:
    """A handler's answer is encoded as JSON, unless it is bytes already."""

    method: str
    path: str
    roles: tuple[Role, ...]  # Empty: no token is needed.
    handler: Handler
    answer: type | None = None
    statuses: tuple[int, ...] = (200,)
    media_type: str = JSON
    query: type = Query
    body: type | None = None
    decodes_itself: bool = False
    most_bytes: int = MAX_BODY
    refusals: tuple[Reason, ...] = ()  # Beside those that any route has.
    browser: bool = False  # It takes the token as the password of HTTP Basic too.


class Routes(list[Route]):
    def add(
        self, line: str, roles: tuple[Role, ...], answer: type | None = None, **more: Any
    ) -> Callable[[_Handler], _Handler]:
        method, path = line.split()

        def register(handler: _Handler) -> _Handler:
            self.append(
                Route(method=method, path=path, roles=roles, handler=handler, answer=answer, **more)
            )
            return handler

        return register
