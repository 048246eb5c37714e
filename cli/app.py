"""The commands, gathered. Their modules import little until they run, to keep `--help` quick."""

from typing import Annotated

import typer

from apportion.cli.agent import agent
from apportion.cli.audit.command import audit
from apportion.cli.client.jobs import cancel, explain, status
from apportion.cli.client.logs import logs
from apportion.cli.client.node import node
from apportion.cli.client.policy import policy
from apportion.cli.client.submit import submit
from apportion.cli.client.tokens import token
from apportion.cli.enrol import enrol
from apportion.cli.importing.command import import_
from apportion.cli.kube.command import kube
from apportion.cli.plan.command import plan
from apportion.cli.prove.command import prove
from apportion.cli.schema import schema
from apportion.cli.serve import serve
from apportion.cli.simulate.command import simulate
from apportion.cli.size.command import size
from apportion.cli.verify.command import verify

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(plan)
app.command()(prove)
app.command()(verify)
app.command()(simulate)
app.command()(size)
app.command("import")(import_)
app.command()(schema)
app.command()(kube)
app.command()(enrol)
app.command()(serve)
app.command()(audit)
app.command()(agent)
app.command(context_settings={"allow_interspersed_args": False})(submit)
app.command()(status)
app.command()(explain)
app.command()(logs)
app.command()(cancel)
app.add_typer(policy, name="policy")
app.add_typer(node, name="node")
app.add_typer(token, name="token")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"apportion {version('apportion')}", flush=True)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """A scheduler for shared GPU and batch clusters."""
