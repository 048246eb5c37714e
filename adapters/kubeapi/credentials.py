"""Who the client says it is: a fixed secret, files that rotate, or what a plugin prints."""

import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from apportion.adapters.kubeapi.errors import UnreachableError

REREAD_SECONDS = 60.0
_EXPIRY_MARGIN_SECONDS = 10.0
_PLUGIN_SECONDS = 60.0
_INTERACTIVE_PLUGIN_SECONDS = 600.0


class Credential(NamedTuple):
    token: str = ""
    certificate: bytes = b""
    key: bytes = b""
    expires: float = math.inf  # By the wall clock, which is what plugins speak of.

    def __repr__(self) -> str:
        return "Credential(...)"


class Credentials:
    """Keeps what `fetch` returns until it expires or the server refuses it."""

    def __init__(self, fetch: Callable[[], Credential]) -> None:
        self._fetch = fetch
        self._lock = threading.Lock()
        self._held: Credential | None = None

    def current(self) -> Credential:
        with self._lock:
            if self._held is None or time.time() >= self._held.expires:
                self._held = _checked(self._fetch())
            return self._held

    def refused(self, credential: Credential) -> None:
        """Many requests fail at once, and only the first should cause a fetch."""
        with self._lock:
            if self._held is credential:
                self._held = None


def _checked(credential: Credential) -> Credential:
    token = credential.token.strip()
    if not (token.isascii() and token.isprintable()):
        raise UnreachableError("the token holds characters that no header can carry")
    return credential._replace(token=token)


class _Issued(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct):
    status: _Issued


class Plugin(msgspec.Struct, frozen=True):
    """A client-go credential plugin, as the big clouds and OIDC logins use."""

    command: Sequence[str]
    environment: Mapping[str, str]
    api_version: str
    may_ask: bool
    cluster: Mapping[str, object] | None
    install_hint: str

    def __call__(self) -> Credential:
        try:
            issued = msgspec.json.decode(self._run(), type=_ExecCredential).status
        except (msgspec.DecodeError, UnicodeError) as error:
            raise self._failure(f"printed no ExecCredential ({error})") from None
        if not (issued.token or (issued.client_certificate_data and issued.client_key_data)):
            raise self._failure("printed neither a token nor a certificate with its key")
        expires = math.inf
        if issued.expiration_timestamp is not None:
            expires = issued.expiration_timestamp.timestamp() - _EXPIRY_MARGIN_SECONDS
        # A plugin that caches goes on printing a nearly spent token: do not run it per request.
        expires = max(expires, time.time() + 1)
        certificate, key = issued.client_certificate_data, issued.client_key_data
        return Credential(issued.token, certificate.encode(), key.encode(), expires)

    def _run(self) -> bytes:
        interactive = self.may_ask and sys.stdin is not None and sys.stdin.isatty()
        spec = {"interactive": interactive, **({"cluster": self.cluster} if self.cluster else {})}
        info = {"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec}
        extra = {**self.environment, "KUBERNETES_EXEC_INFO": msgspec.json.encode(info).decode()}
        try:
            # Its stderr stays ours: that is where a login prints its link.
            done = subprocess.run(
                self.command,
                env={**os.environ, **extra},
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                timeout=_INTERACTIVE_PLUGIN_SECONDS if interactive else _PLUGIN_SECONDS,
            )
        except subprocess.TimeoutExpired as error:
            raise self._failure(f"did not finish in {error.timeout:.0f} s") from None
        except (OSError, ValueError) as error:
            hint = f" ({' '.join(self.install_hint.split())})" if self.install_hint else ""
            cause = getattr(error, "strerror", None) or error
            raise self._failure(f"cannot be run: {cause}{hint}") from None
        if done.returncode:
            raise self._failure(f"ended with status {done.returncode}")
        return done.stdout

    def _failure(self, cause: str) -> UnreachableError:
        return UnreachableError(f"the credential plugin {self.command[0]} {cause}")
