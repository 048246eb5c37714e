"""`apportion node`."""

import time
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, Typer

from apportion.cli.client.remote import CaFlag, ServerFlag, connected
from apportion.cli.options import Output, OutputFlag
from apportion.cli.terminal.streams import complain, print_json, print_text, printable
from apportion.spec.errors import InputError

if TYPE_CHECKING:
    from apportion.service.wire.nodes import NodeView

node = Typer(no_args_is_help=True, help="List, cordon, drain and remove a server's nodes.")

_Name = Annotated[str, Argument(metavar="NODE")]


@node.command("list")
def list_(
    server: ServerFlag = None, ca_file: CaFlag = None, output: OutputFlag = Output.TEXT
) -> None:
    """Show each node's state, and what is used of it."""
    with connected(server, ca_file) as client:
        found = client.nodes()
    if output is Output.JSON:
        print_json(found)
        return

    from apportion.cli.client.jobs_text import listed
    from apportion.cli.terminal.page import Column, Page

    page = Page.for_stdout(everything=True)
    titles = ("node", "state", "tasks", "used", "of", "")
    page.table(
        [Column(title, numeric=title == "tasks") for title in titles],
        (
            (n.name, n.state, str(n.tasks), listed(n.used), listed(n.resources), n.message)
            for n in found.nodes
        ),
    )
    print_text(str(page) or "No agent has joined.")


@node.command()
def cordon(
    name: _Name, server: ServerFlag = None, ca_file: CaFlag = None, output: OutputFlag = Output.TEXT
) -> None:
    """Send it no new work. What runs there goes on."""
    _mark(name, "cordon", server, ca_file, output)


@node.command()
def uncordon(
    name: _Name, server: ServerFlag = None, ca_file: CaFlag = None, output: OutputFlag = Output.TEXT
) -> None:
    """End a cordon or a drain."""
    _mark(name, "uncordon", server, ca_file, output)


@node.command()
def drain(
    name: _Name,
    wait: Annotated[bool, Option("--wait", help="Return once the drain is over.")] = False,
    server: ServerFlag = None,
    ca_file: CaFlag = None,
    output: OutputFlag = Output.TEXT,
) -> None:
    """Cordon it, and move its jobs off as their budgets allow."""
    with connected(server, ca_file) as client:
        view, said = client.mark_node(name, "drain"), ""
        while wait and view.state == "draining":
            if view.message not in ("", said):
                complain(said := view.message)
            time.sleep(0.5)
            if not (found := [each for each in client.nodes().nodes if each.name == name]):
                raise InputError("", f"the node {name!r} was removed meanwhile")
            view = found[0]
    _show(view, output)


@node.command()
def remove(
    name: _Name, server: ServerFlag = None, ca_file: CaFlag = None, output: OutputFlag = Output.TEXT
) -> None:
    """Forget a node whose agent has been stopped."""
    with connected(server, ca_file) as client:
        client.remove_node(name)
    if output is Output.JSON:
        print_json({"removed": name})
    else:
        print_text(printable(f"{name} removed"))


def _mark(
    name: str,
    verb: Literal["cordon", "uncordon"],
    server: list[str] | None,
    ca_file: str | None,
    output: Output,
) -> None:
    with connected(server, ca_file) as client:
        view = client.mark_node(name, verb)
    _show(view, output)


def _show(view: "NodeView", output: Output) -> None:
    if output is Output.JSON:
        print_json(view)
    else:
        print_text(printable(": ".join(filter(None, (f"{view.name} {view.state}", view.message)))))
