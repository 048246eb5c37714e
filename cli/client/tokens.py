"""`apportion token`."""

from typing import Annotated

from typer import Argument, Option, Typer

from apportion.cli.client.remote import CaFlag, ServerFlag, connected
from apportion.cli.options import Output, OutputFlag
from apportion.cli.terminal.streams import complain, print_json, print_text, printable
from apportion.spec.errors import InputError

token = Typer(no_args_is_help=True, help="Create, list and revoke a server's tokens.")


@token.command()
def create(
    tenant: Annotated[str | None, Option(metavar="NAME", help="For this tenant's jobs.")] = None,
    node: Annotated[str | None, Option(metavar="NAME", help="For this node's agent.")] = None,
    admin: Annotated[bool, Option("--admin", help="For everything.")] = False,
    note: Annotated[str, Option(metavar="TEXT", help="Whose it is.")] = "",
    server: ServerFlag = None,
    ca_file: CaFlag = None,
    output: OutputFlag = Output.TEXT,
) -> None:
    """Print a new token. It is never shown again.

    \b
      APPORTION_TOKEN=$(apportion token create --tenant lab)
    """
    from apportion.cli.client.remote_flags import body
    from apportion.service.wire.tokens import TokenRequest

    chosen = {"tenant": tenant is not None, "agent": node is not None, "admin": admin}
    roles = [role for role, is_chosen in chosen.items() if is_chosen]
    if len(roles) != 1:
        raise InputError("", "a token has one role", fix="give one of --tenant, --node and --admin")
    subject = node if tenant is None else tenant
    request = body(TokenRequest, {"role": roles[0], "subject": subject, "note": note})
    with connected(server, ca_file) as client:
        made = client.create_token(request)
    if made.warning:
        complain(f"{made.warning}.")
    if output is Output.JSON:
        print_json(made)
    else:
        print_text(printable(made.secret))
        complain(f"its id is {made.id}; the token itself is not shown again.")


@token.command("list")
def list_(
    server: ServerFlag = None, ca_file: CaFlag = None, output: OutputFlag = Output.TEXT
) -> None:
    """Show whom each token is for."""
    with connected(server, ca_file) as client:
        found = client.tokens()
    if output is Output.JSON:
        print_json(found)
        return

    from apportion.cli.terminal.page import Column, Page

    page = Page.for_stdout(everything=True)
    page.table(
        [Column(title) for title in ("id", "role", "for", "created", "note")],
        ((t.id, t.role, t.subject or "", t.created, t.note) for t in found.tokens),
    )
    print_text(str(page) or "There are no tokens.")


@token.command()
def revoke(
    token_id: Annotated[str, Argument(metavar="ID", help="As `token list` shows it.")],
    server: ServerFlag = None,
    ca_file: CaFlag = None,
    output: OutputFlag = Output.TEXT,
) -> None:
    """Make a token useless, at once."""
    with connected(server, ca_file) as client:
        client.revoke_token(token_id)
    if output is Output.JSON:
        print_json({"revoked": token_id})
    else:
        print_text(printable(f"{token_id} revoked"))
