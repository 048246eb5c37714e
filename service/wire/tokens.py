"""Tokens. The server keeps only their hashes."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from apportion.service.wire.common import Name

Role = Literal["admin", "tenant", "agent"]


class TokenRequest(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    role: Role
    subject: Name | None = None  # The tenant, or the agent's node. An administrator has none.
    note: Annotated[str, Meta(max_length=1000)] = ""


class Token(Struct, frozen=True, kw_only=True):
    id: str
    role: Role
    subject: str | None = None
    note: str = ""
    created: str


class NewToken(Token, frozen=True, kw_only=True):
    secret: str  # Shown only this once.
    warning: str | None = None


class TokenList(Struct, frozen=True, kw_only=True):
    tokens: tuple[Token, ...]
