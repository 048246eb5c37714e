"""`apportion import`."""

from typing import Annotated

from typer import Argument, Exit, Option

from apportion.cli.options import Output, check_stdin
from apportion.cli.terminal.streams import print_aside, print_json, print_text

_NOT_EXACT = 1


def import_(
    files: Annotated[
        list[str],
        Argument(metavar="FILE", help="Objects as JSON or YAML, or a folder of them; - is stdin."),
    ],
    output: Annotated[
        Output, Option("--output", "-o", help="A policy and a report, or one JSON document.")
    ] = Output.TEXT,
    everything: Annotated[
        bool, Option("--all", help="Report every field, exact ones too.")
    ] = False,
    strict: Annotated[bool, Option("--strict", help="Exit 1 if anything is not exact.")] = False,
) -> None:
    """Turn Kueue's, Volcano's or KAI's queues into a policy.

    ResourceQuotas and PriorityClasses are read too. The policy goes to stdout, and what could not
    be said exactly goes to stderr.

    \b
      apportion import kueue/ > policy.yaml
    """
    check_stdin([*set(files)])

    from apportion.adapters.importing import import_policy
    from apportion.adapters.policy.text import write_policy
    from apportion.cli.importing.text import findings_text

    imported = import_policy(files)
    text = write_policy(imported.policy)
    if output is Output.JSON:
        print_json({"policy": text, "findings": imported.findings})
    else:
        print_text(text.rstrip())
        print_aside(findings_text(imported, everything=everything))
    if strict and imported.inexact:
        raise Exit(_NOT_EXACT)
