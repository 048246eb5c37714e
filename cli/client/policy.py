"""`apportion policy`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from apportion.cli.client.logs import print_foreign
from apportion.cli.client.remote import CaFlag, ServerFlag, connected
from apportion.cli.options import Output, OutputFlag, check_stdin, parse_seconds
from apportion.cli.terminal.streams import print_json, print_text
from apportion.spec.errors import InputError

if TYPE_CHECKING:
    from apportion.service.wire.policy import Rollout

policy = Typer(no_args_is_help=True, help="Apply, show and roll back a server's policy.")

_Note = Annotated[str, Option("--note", metavar="TEXT", help="Why, for the history.")]


class GuardTrigger(StrEnum):
    MISSED_PROMISE = "missed_promise"
    SHARE = "share"
    DUPLICATE_EXECUTION = "duplicate_execution"
    FAILED_RECOVERY = "failed_recovery"


@policy.command()
def apply(
    file: Annotated[str, Argument(metavar="POLICY", help="A policy file; - is stdin.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Only verify it.")] = False,
    accept: Annotated[
        list[str] | None, Option(metavar="NAME", help="An intended result, as for verify.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Apply it whatever the verdict.")] = False,
    time_limit: Annotated[
        str | None, Option(metavar="SECONDS", help="For verifying. [default: 60]")
    ] = None,
    rollback_on: Annotated[
        list[GuardTrigger] | None, Option(help="Roll back by itself if this happens. Repeatable.")
    ] = None,
    within: Annotated[
        str | None, Option(metavar="DURATION", help="How long to watch for that. [default: 1h]")
    ] = None,
    replaces: Annotated[
        int | None, Option(metavar="VERSION", help="Refuse if the current version is another.")
    ] = None,
    note: _Note = "",
    server: ServerFlag = None,
    ca_file: CaFlag = None,
    output: OutputFlag = Output.TEXT,
) -> None:
    """Verify a change against the live cluster, then make it.

    Exit 1 if it is refuted, and 3 if it is undecided; then nothing changes.
    """
    from apportion.adapters.policy.load import parse_policy, read_policy_text
    from apportion.cli.client.remote_flags import body, duration
    from apportion.service.wire.policy import Guard, PolicyChange

    check_stdin([file])
    if within and not rollback_on:
        raise InputError("", "needs --rollback-on", field="--within")
    watch = {
        "on": [each.value for each in rollback_on or ()],
        "within": duration("--within", within),
    }
    fields = {
        "text": read_policy_text(file),
        "note": note,
        "dry_run": dry_run,
        "accept": accept,
        "force": force,
        "time_limit": None if time_limit is None else parse_seconds("--time-limit", time_limit),
        "guard": body(Guard, watch) if rollback_on else None,
        "replaces": replaces,
    }
    change = body(PolicyChange, fields)
    with connected(server, ca_file) as client:
        nodes = len(client.nodes().nodes)
        rollout = client.apply_policy(change)
    if rollout.verification and output is Output.TEXT:
        from apportion.cli.terminal.page import Page
        from apportion.cli.verify.digest import Digest, Inputs
        from apportion.cli.verify.text import write_verification
        from apportion.sim.verification.alike import names_in
        from apportion.spec.model.cluster import Cluster

        page = Page.for_stdout(everything=False)
        names = names_in(Cluster(), parse_policy(change.text))
        inputs = Inputs(["the server's policy", file], nodes, names)
        write_verification(page, Digest(rollout.verification, inputs, {}))
        print_text(f"{page}\n")
    _show(rollout, output)
    verdict = rollout.verification.verdict if rollout.verification else "proved"
    if verdict != "proved" and not rollout.applied:
        raise Exit(1 if verdict == "refuted" else 3)


@policy.command()
def show(
    version: Annotated[int | None, Argument(metavar="[VERSION]", min=1)] = None,
    server: ServerFlag = None,
    ca_file: CaFlag = None,
    output: OutputFlag = Output.TEXT,
) -> None:
    """Print the current policy, or an earlier version."""
    with connected(server, ca_file) as client:
        found = client.policy(version)
    if output is Output.JSON:
        print_json(found)
    else:
        print_foreign(found.text.encode())


@policy.command()
def history(
    server: ServerFlag = None, ca_file: CaFlag = None, output: OutputFlag = Output.TEXT
) -> None:
    """List the versions, oldest first."""
    with connected(server, ca_file) as client:
        found = client.policy_history()
    if output is Output.JSON:
        print_json(found)
        return

    from apportion.cli.terminal.page import Column, Page

    page = Page.for_stdout(everything=True)
    page.table(
        [Column(title) for title in ("version", "applied", "by", "restores", "note")],
        ((str(v.version), v.applied, v.by, str(v.restores or ""), v.note) for v in found.versions),
    )
    print_text(str(page))


@policy.command()
def rollback(
    to: Annotated[
        int | None, Argument(metavar="[VERSION]", help="[default: one step further back]")
    ] = None,
    note: _Note = "",
    server: ServerFlag = None,
    ca_file: CaFlag = None,
    output: OutputFlag = Output.TEXT,
) -> None:
    """Bring an earlier version back, as a new one."""
    from apportion.cli.client.remote_flags import body
    from apportion.service.wire.policy import Rollback

    request = body(Rollback, {"to": to, "note": note})
    with connected(server, ca_file) as client:
        rollout = client.roll_back(request)
    _show(rollout, output)


def _show(rollout: "Rollout", output: Output) -> None:
    current = rollout.current
    if output is Output.JSON:
        print_json(rollout)
    elif not rollout.applied:
        print_text(f"Nothing changed: version {current.version} stays.")
    else:
        restores = f", which restores version {current.restores}" if current.restores else ""
        print_text(f"Applied as version {current.version}{restores}.")
