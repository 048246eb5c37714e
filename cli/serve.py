"""`apportion serve`."""

from pathlib import Path
from typing import Annotated

import typer

from apportion.cli.options import DEFAULT_LEDGER
from apportion.spec.errors import InputError

_EXTRA = ("starlette", "uvicorn")
_LEAST_LEASE = 2


def serve(
    state: Annotated[
        str,
        typer.Option(metavar="FILE|URL", help="The ledger: a SQLite file, or postgresql://..."),
    ] = DEFAULT_LEDGER,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to listen. Port 0 takes a free one.")
    ] = "127.0.0.1:7700",
    policy: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A policy. It is applied whenever its text is new."),
    ] = None,
    logs: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="For jobs' output. By default, beside the ledger."),
    ] = None,
    tls_cert: Annotated[
        str | None, typer.Option(metavar="FILE", help="Serve HTTPS with this PEM certificate.")
    ] = None,
    tls_key: Annotated[
        str | None, typer.Option(metavar="FILE", help="Its key, unless that is in the same file.")
    ] = None,
    lease: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a task runs on without the server.")
    ] = "70s",
    keep: Annotated[
        str, typer.Option(metavar="DURATION", help="How long ended jobs and their logs are kept.")
    ] = "30d",
    rate: Annotated[
        int, typer.Option(metavar="N", min=1, max=10**9, help="Requests a second for each token.")
    ] = 2000,
    time_limit: Annotated[
        str, typer.Option(metavar="SECONDS", help="For the solver, in each cycle.")
    ] = "0.5",
) -> None:
    """Run the scheduler for machines that run `apportion agent`."""
    from apportion.adapters.policy.load import read_policy_text
    from apportion.cli.options import parse_seconds
    from apportion.cli.terminal.log_lines import log_to_stderr

    host, port = _address(listen)
    seconds = parse_seconds("--time-limit", time_limit)
    lease_seconds, keep_seconds = (
        _duration("--lease", lease, _LEAST_LEASE),
        _duration("--keep", keep, 1),
    )
    if tls_key and not tls_cert:
        raise InputError("", "it needs --tls-cert", field="--tls-key")
    text = None if policy is None else read_policy_text(policy)
    _require_extra()

    from apportion.adapters.ledger import open_ledger
    from apportion.api import planning
    from apportion.cli.process import surviving_broken_connections
    from apportion.service.server import run
    from apportion.service.server.backend import Settings

    if tls := (tls_cert, tls_key) if tls_cert else None:
        run.check_tls(tls)
    log_to_stderr()
    with (
        surviving_broken_connections(),
        run.listen(host, port) as listener,
        open_ledger(state) as ledger,
    ):
        is_url = "://" in state
        identity = ledger.name if is_url else str(Path(state).resolve())
        settings = Settings(
            logs=_log_folder(logs, identity, is_url=is_url),
            policy=text,
            lease=lease_seconds,
            keep=keep_seconds,
            rate=rate,
            time_limit=seconds,
            plan=planning.plan,
            explain=planning.explain_in,
        )
        run.serve(ledger, identity, listener, tls, settings)


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (host and port.isascii() and port.isdecimal() and len(port) < 6 and int(port) < 2**16):
        fix = "write HOST:PORT, as in 127.0.0.1:7700"
        raise InputError("", f"{text!r} is not an address", field="--listen", fix=fix)
    return host.removeprefix("[").removesuffix("]"), int(port)


def _duration(flag: str, text: str, least: int) -> int:
    from apportion.adapters.duration import parse_duration
    from apportion.adapters.fields import blaming
    from apportion.service.wire.common import MAX_SECONDS

    with blaming(flag):
        seconds = parse_duration(text)
    if not least <= seconds <= MAX_SECONDS:
        raise InputError("", f"{text!r} is not between {least}s and ten years", field=flag)
    return seconds


def _require_extra() -> None:
    from importlib.util import find_spec

    if missing := [name for name in _EXTRA if not find_spec(name)]:
        fix = "run `pip install '.[serve]'` in apportion's checkout"
        raise InputError("", f"`serve` needs {', '.join(missing)}", fix=fix)


def _log_folder(given: str | None, identity: str, *, is_url: bool) -> Path:
    from apportion.service.server.access import digest
    from apportion.service.wire.common import token_file

    usual = (
        token_file(0).with_name(f"logs-{digest(identity)[:16]}") if is_url else f"{identity}.logs"
    )
    folder = Path(given or usual)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        cause = f"cannot keep logs here: {error.strerror}"
        raise InputError(str(folder), cause, fix="name a folder with --logs") from None
    return folder
