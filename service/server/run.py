"""Starts a server's parts, and stops them in order."""

import asyncio
import gc
import ipaddress
import logging
import signal
import socket
import ssl
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from apportion.adapters.ledger import Ledger
from apportion.service.server import access, first_policy
from apportion.service.server.application import Application
from apportion.service.server.backend import Backend, Settings
from apportion.service.server.http.connections import IDLE_SECONDS, bounded_protocol
from apportion.service.server.leader.leader_thread import PATIENCE
from apportion.spec.errors import InputError

Tls = tuple[str, str | None]
"""The files of a certificate and of its key."""

_SWITCH_SECONDS = 0.001  # So that the solver's thread gives way to a request soon.
_YOUNG_OBJECTS = 50_000  # Most of a server's objects live long, so collecting often frees little.
_log = logging.getLogger(__name__)


def listen(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, type=socket.SOCK_STREAM
        )[0]
        # Only if the protocol is named does asyncio turn Nagle's algorithm off.
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        cause = f"cannot listen on {host}:{port}: {getattr(error, 'strerror', error)}"
        raise InputError("", cause, field="--listen", fix="choose another address") from None
    return listener


def check_tls(tls: Tls) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*tls, password="")
    except OSError as error:
        wrong = "it is not a PEM certificate with its unencrypted key"
        cause = wrong if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(
            " and ".join(filter(None, tls)), f"cannot be used for TLS: {cause}"
        ) from None


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Its own would raise the signal again as it ends, before the ledger is closed."""
        yield


def serve(
    ledger: Ledger, identity: str, listener: socket.socket, tls: Tls | None, settings: Settings
) -> None:
    """Returns on SIGTERM or SIGINT. `identity` is the same for every server of the ledger."""
    host, port = listener.getsockname()[:2]
    token, file = access.first_token(identity, port)
    if file:
        _log.info("the administrator's token is in %s", file)
    if not tls and not ipaddress.ip_address(host).is_loopback:
        _log.warning("without --tls-cert, tokens and commands cross the network in the clear")
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.set_threshold(_YOUNG_OBJECTS)
    url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
    asyncio.run(_serve(ledger, token, listener, url, tls, settings))


async def _serve(
    ledger: Ledger,
    token: str,
    listener: socket.socket,
    url: str,
    tls: Tls | None,
    settings: Settings,
) -> None:
    backend = Backend(ledger, settings, token)
    config = uvicorn.Config(
        Application(backend),
        http=bounded_protocol(),  # Of h11, which limits the size of a request's head.
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=3,
        ssl_certfile=tls[0] if tls else None,
        ssl_keyfile=tls[1] if tls else None,
    )
    http = _Server(config)
    failures: list[BaseException] = []

    def stop() -> None:
        http.should_exit = True
        backend.long_polls.end_all()
        backend.workers.stop()

    def lead() -> None:
        try:
            backend.leader_thread.run()
        except BaseException as error:
            failures.append(error)
            http.should_exit = True

    for each in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(each, stop)
    leader_thread = threading.Thread(target=lead, name="leader", daemon=True)
    leader_thread.start()
    threading.Thread(target=backend.loop.run, name="loop", daemon=True).start()
    threading.Thread(target=backend.reasons.run, name="reasons", daemon=True).start()
    verifying = settings.policy and asyncio.create_task(first_policy.watch(backend))
    try:
        await asyncio.to_thread(backend.leader_thread.settled.wait)
        if not failures:
            listener.listen()
            _log.info(
                "listening on %s%s", url, "" if backend.leader_thread.server else ", as a standby"
            )
            await http.serve([listener])
    finally:
        if verifying:
            verifying.cancel()
        backend.loop.stop()
        backend.leader_thread.stop()
        backend.workers.stop()
        await asyncio.to_thread(leader_thread.join, PATIENCE)
    if failures:
        raise failures[0]
