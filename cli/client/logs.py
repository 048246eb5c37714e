"""`apportion logs`."""

import codecs
import re
import sys
from collections.abc import Callable
from typing import Annotated

from typer import Option

from apportion.cli.client.remote import (
    CaFlag,
    JobArgument,
    RunFlag,
    ServerFlag,
    TenantFlag,
    connected,
    locate,
)
from apportion.cli.options import Output, OutputFlag
from apportion.cli.terminal.streams import complain, is_terminal, print_bytes, print_json, printable
from apportion.spec.errors import InputError

_HARMLESS = re.compile(r"([\n\r\t]|\x1b\[[0-9;]{0,40}m)")  # Line ends, tabs and colours.


def logs(
    job: JobArgument,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Go on, through later attempts, until the job ends.")
    ] = False,
    task: Annotated[int, Option(min=0, metavar="RANK", help="Which task of a gang.")] = 0,
    attempt: Annotated[int | None, Option(min=1, metavar="N", help="[default: the latest]")] = None,
    tenant: TenantFlag = None,
    run: RunFlag = None,
    server: ServerFlag = None,
    ca_file: CaFlag = None,
    output: OutputFlag = Output.TEXT,
) -> None:
    """Print what a task wrote to stdout and stderr."""
    if follow and output is Output.JSON:
        raise InputError("", "cannot go with --output json", field="--follow", fix="drop one")
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
    with connected(server, ca_file) as client:
        where = locate(client, job, tenant)
        chunks = client.logs(*where, run=run, task=task, attempt=attempt, follow=follow)
        if output is Output.JSON:
            print_json({"log": decoder.decode(b"".join(each.data for each in chunks), final=True)})
            return
        shown = None
        for chunk in chunks:
            if shown not in (None, chunk.attempt):
                complain(f"attempt {chunk.attempt} follows.")
            shown = chunk.attempt
            print_foreign(chunk.data, decoder.decode)


def print_foreign(data: bytes, decode: Callable[[bytes], str] = bytes.decode) -> None:
    """Exactly as it is to a pipe or file. On a terminal, most control codes are spelt out."""
    if is_terminal(sys.stdout):
        parts = enumerate(_HARMLESS.split(decode(data)))
        text = "".join(part if index % 2 else printable(part) for index, part in parts)
        data = text.encode(sys.stdout.encoding, "backslashreplace")
    print_bytes(data)
