"""`apportion agent`."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from apportion.cli.client.remote import CaFlag, ServerFlag, service_errors
from apportion.spec.errors import InputError


def agent(
    server: ServerFlag = None,
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="The node's. [default: the host's]")
    ] = None,
    resources: Annotated[
        list[str] | None,
        Option(metavar="LIST", help="In place of what is found, as in cpu=4,nvidia.com/gpu=2."),
    ] = None,
    label: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="For pools and selectors. Repeatable.")
    ] = None,
    user: Annotated[
        str | None,
        Option(metavar="NAME", help="Whom jobs run as; needs root. [default: the agent's user]"),
    ] = None,
    env: Annotated[
        list[str] | None,
        Option(metavar="NAME[=VALUE]", help="A variable for every job. Repeatable."),
    ] = None,
    state: Annotated[
        Path | None, Option(metavar="DIR", help="The agent's own folder, on a local disk.")
    ] = None,
    checkpoints: Annotated[
        Path | None, Option(metavar="DIR", help="Where jobs save; share it between nodes.")
    ] = None,
    address: Annotated[
        str | None, Option(metavar="HOST", help="At which a gang's other tasks reach this node.")
    ] = None,
    max_pressure: Annotated[
        list[str] | None,
        Option(metavar="LIST", help="Stalls, in percent. [default: memory.full=10,io.full=80]"),
    ] = None,
    ca_file: CaFlag = None,
) -> None:
    """Run a server's jobs on this machine.

    Ctrl-C stops them, and they run again elsewhere. SIGTERM leaves them running, for the next
    agent of the same name to adopt before their leases lapse.
    """
    if sys.platform != "linux":
        raise InputError("", "the agent runs only on Linux")

    from apportion.cli.client import remote_flags as flags
    from apportion.cli.terminal.log_lines import log_to_stderr
    from apportion.service.agent.setup import Settings, assemble

    settings = Settings(
        servers=server or [],
        ca_file=ca_file,
        name=os.uname().nodename if name is None else name,
        resources=flags.amounts(flags.pairs("--resources", resources)),
        labels=flags.pairs("--label", label),
        user=user,
        variables=flags.variables(env, os.environ),
        state=state,
        checkpoints=checkpoints,
        address=address,
        max_pressure=flags.pairs("--max-pressure", max_pressure),
    )
    log_to_stderr()
    with service_errors():
        running = assemble(settings)
        signal.signal(signal.SIGINT, lambda *_: running.leave())
        signal.signal(signal.SIGTERM, lambda *_: running.detach())
        running.run()
