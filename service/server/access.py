"""Tokens: making them, knowing them, and limiting how fast each may ask."""

import hmac
import math
import os
import secrets
import tempfile
import time
from hashlib import sha256
from pathlib import Path

from msgspec.structs import asdict

from apportion.service.server.errors import RequestError, check_name
from apportion.service.server.leader import policies
from apportion.service.server.leader.server_state import ServerState
from apportion.service.wire.common import TOKEN_VARIABLE, token_file
from apportion.service.wire.tokens import NewToken, Token, TokenRequest
from apportion.spec.errors import InputError
from apportion.spec.output.units import show_time

FIRST = Token(id="admin", role="admin", created="")

_MOST_BUCKETS = 10_000


def digest(secret: str) -> str:
    """No slow hash is needed: a stored token is 256 random bits."""
    return sha256(secret.encode()).hexdigest()


def _new_secret() -> str:
    return f"apn_{secrets.token_urlsafe(32)}"


def create(server: ServerState, request: TokenRequest) -> NewToken:
    if (request.subject is None) != (request.role == "admin"):
        rule = "give a tenant's token its tenant, an agent's its node, and an administrator's none"
        raise RequestError("invalid", f"subject: {rule}")
    if request.subject is not None:
        check_name("subject", request.subject)
    token = Token(id=secrets.token_hex(6), created=show_time(server.now), **asdict(request))
    server.tokens[digest(secret := _new_secret())] = token
    tenant = request.subject if request.role == "tenant" else None
    warning = tenant and policies.unknown_tenant(server, tenant)
    return NewToken(secret=secret, warning=warning, **asdict(token))


def revoke(server: ServerState, token_id: str) -> None:
    key = next((key for key, token in server.tokens.items() if token.id == token_id), None)
    if key is None:
        raise RequestError("not_found", f"there is no token {token_id}")
    del server.tokens[key]


def is_first(secret: str, first_digest: str) -> bool:
    return hmac.compare_digest(digest(secret), first_digest)


def first_token(ledger: str, port: int) -> tuple[str, Path | None]:
    """From the environment, or else a file: the same for each server of one ledger on a machine."""
    if secret := os.environ.get(TOKEN_VARIABLE, "").strip():
        if not (secret.isascii() and secret.isprintable()):
            raise InputError("", "a token is printable ASCII", field=TOKEN_VARIABLE)
        return secret, None
    shown = token_file(port)
    kept = shown.with_name(f"ledger-{digest(ledger)[:16]}.token")
    try:
        shown.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _write_privately(kept, _new_secret(), replace=False)
        if kept.stat().st_mode & 0o077 or not (secret := kept.read_text().strip()):
            raise InputError(str(kept), "is empty, or open to other users", fix="delete it")
        _write_privately(shown, secret, replace=True)
    except OSError as error:
        cause = f"cannot keep the first token: {error.strerror}"
        raise InputError(str(shown), cause, fix=f"set {TOKEN_VARIABLE}") from None
    return secret, shown


def _write_privately(path: Path, secret: str, *, replace: bool) -> None:
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        file.write(f"{secret}\n")
    draft = Path(file.name)
    try:
        draft.replace(path) if replace else path.hardlink_to(draft)
    except FileExistsError:
        pass
    finally:
        draft.unlink(missing_ok=True)


class RateLimiter:
    """A bucket for each caller, which holds one second's worth."""

    def __init__(self, per_second: int) -> None:
        self._rate = per_second
        self._buckets: dict[str, tuple[float, float]] = {}

    def spend(self, caller: str) -> None:
        now = time.monotonic()
        left, then = self._buckets.pop(caller, (self._rate, now))
        left = min(self._rate, left + (now - then) * self._rate)
        self._buckets[caller] = (left - 1 if left >= 1 else left, now)
        if len(self._buckets) > _MOST_BUCKETS:
            del self._buckets[next(iter(self._buckets))]
        if left < 1:
            message = f"the limit is {self._rate:,} requests a second"
            raise RequestError("request_rate", message, math.ceil((1 - left) / self._rate))
