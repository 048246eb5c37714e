"""`apportion enrol`."""

from pathlib import Path
from typing import Annotated

import typer

from apportion.cli.kube.command import parse_address


def enrol(
    tls_dir: Annotated[
        str, typer.Option(metavar="DIR", help="Holds tls.crt and tls.key, which may be renewed.")
    ],
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where the API server calls it.")
    ] = "127.0.0.1:8443",
) -> None:
    """Serve the admission webhook that gives pods the schedulerName apportion."""
    host, port = parse_address(listen)

    from apportion.cli.kube.process import until_stopped
    from apportion.service.kube.enrolment import EnrolmentServer

    with until_stopped() as stopped, EnrolmentServer(host, port, Path(tls_dir)) as server:
        server.run(stopped)
