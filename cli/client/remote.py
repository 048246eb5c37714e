"""What the commands that speak to a server share: flags, the connection, and errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from apportion.cli.process import surviving_broken_connections
from apportion.cli.terminal.streams import complain
from apportion.spec.errors import InputError

if TYPE_CHECKING:
    from apportion.service.client.admin import AdminClient
    from apportion.service.client.failover import ServiceError
    from apportion.service.client.jobs import Client

_BAD_INPUT, _UNAVAILABLE, _TRY_LATER = 2, 69, 75  # The last two are from sysexits.h.

ServerFlag = Annotated[
    list[str] | None,
    Option(
        "--server",
        metavar="URL",
        help="Repeat it for standbys. [default: $APPORTION_SERVER, or http://127.0.0.1:7700]",
    ),
]
CaFlag = Annotated[
    str | None,
    Option(
        "--ca-file",
        metavar="FILE",
        help="The certificate to trust for https. [default: $APPORTION_CA_FILE]",
    ),
]
JobArgument = Annotated[
    str, Argument(metavar="JOB", help="TENANT/NAME, or a NAME that only one tenant uses.")
]
TenantFlag = Annotated[str | None, Option("--tenant", metavar="NAME", help="The job's tenant.")]
RunFlag = Annotated[
    int | None, Option("--run", min=1, metavar="N", help="An earlier job of that name.")
]


@contextmanager
def service_errors() -> Iterator[None]:
    from apportion.service.client.failover import ServiceError

    try:
        with surviving_broken_connections():
            yield
    except ServiceError as error:
        complain(f"{str(error).rstrip('.')}.")
        raise Exit(_status_of(error)) from None


@contextmanager
def connected(servers: list[str] | None, ca_file: str | None) -> Iterator["AdminClient"]:
    from apportion.service.client.admin import AdminClient

    with service_errors(), AdminClient(servers or (), ca_file=ca_file) as client:
        client.tell_of_delays(
            lambda error: complain(f"{str(error).rstrip('.')}; trying again shortly.")
        )
        yield client


def locate(client: "Client", job: str, tenant: str | None) -> tuple[str, str]:
    owner, slash, name = job.rpartition("/")
    if slash and tenant not in (None, owner):
        raise InputError("", f"{job!r} is not a job of {tenant!r}", field="--tenant")
    if slash or tenant is not None:
        return owner or tenant or "", name
    owners = [each.tenant for each in client.jobs() if each.name == name]
    if not owners:
        raise InputError("", f"there is no job {name!r}", fix="see `apportion status`")
    if len(owners) > 1:
        cause = f"{len(owners)} tenants have a job {name!r}"
        raise InputError("", cause, fix=f"name one, as in {owners[0]}/{name}")
    return owners[0], name


def _status_of(error: "ServiceError") -> int:
    if error.status is None or error.status >= 500:
        return _UNAVAILABLE
    return _TRY_LATER if error.status == 429 else _BAD_INPUT
