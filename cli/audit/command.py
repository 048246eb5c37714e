"""`apportion audit`."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from apportion.cli.options import DEFAULT_LEDGER, AllFlag, Output, OutputFlag, parse_instant
from apportion.cli.terminal.progress import progress
from apportion.cli.terminal.streams import complain, print_json, print_text
from apportion.spec.errors import InputError

_VIOLATED = 1


def audit(
    state: Annotated[
        str, Option(metavar="FILE_OR_URL", help="The ledger, as given to serve. It is only read.")
    ] = DEFAULT_LEDGER,
    since: Annotated[
        str | None, Option(metavar="TIME", help="Report from then: a time, a date, or as in 7d.")
    ] = None,
    until: Annotated[
        str | None, Option(metavar="TIME", help="Report until then. [default: the last event]")
    ] = None,
    workload: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the jobs as CSV, for simulate.")
    ] = None,
    nodes: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the nodes, for simulate and verify.")
    ] = None,
    output: OutputFlag = Output.TEXT,
    everything: AllFlag = False,
) -> None:
    """Replay a ledger through the kernel, and report its use.

    Says who used which priority, who borrowed, and who was evicted and why. Exits 1 if any
    recorded decision breaks a rule.
    """
    now = int(time.time())
    begin, end = _instant("--since", since, now), _instant("--until", until, now)
    if begin is not None and end is not None and begin >= end:
        raise InputError("", "it is not before --until", field="--since")
    for flag, target in (("--workload", workload), ("--nodes", nodes)):
        if target:
            _spare_the_ledger(flag, target, state)
    if workload and nodes and os.path.realpath(workload) == os.path.realpath(nodes):
        raise InputError(str(nodes), "it is also the --workload", field="--nodes")
    with progress("Auditing"):
        from apportion.adapters.ledger import open_ledger
        from apportion.adapters.workloads import write_workload
        from apportion.cli.audit.text import audit_text
        from apportion.service.audit.replay import Auditor
        from apportion.service.audit.usage import Window

        with open_ledger(state, read_only=True) as ledger:
            auditor = Auditor(ledger, Window(begin, end), keep_jobs=workload is not None)
            report = auditor.run(now)

    if workload:
        history = auditor.workload()
        _write("--workload", workload, write_workload(history))
        for note in history.notes:
            complain(f"{workload}: {note}.")
    if nodes:
        _write("--nodes", nodes, auditor.fleet.text())
        if not auditor.fleet.nodes:
            complain(f"{nodes}: there were no nodes.")
    if output is Output.JSON:
        print_json(report)
    else:
        print_text(audit_text(report, everything=everything))
    if report.violations:
        raise Exit(_VIOLATED)


def _instant(flag: str, text: str | None, now: int) -> int | None:
    from apportion.adapters.duration import parse_duration
    from apportion.adapters.fields import blaming

    if text is None:
        return None
    if re.fullmatch(r"[0-9.dhms]*[dhms]", text):
        with blaming(flag):
            return now - parse_duration(text)
    whole = f"{text}T00:00:00Z" if re.fullmatch(r"\d{4}-\d\d-\d\d", text) else text
    return int(parse_instant(flag, whole).timestamp())


def _spare_the_ledger(flag: str, target: Path, state: str) -> None:
    for ending in ("", "-wal", "-shm", ".lock"):
        with suppress(OSError):
            if target.samefile(os.path.realpath(state) + ending):
                cause = "that would overwrite the ledger"
                raise InputError(str(target), cause, field=flag, fix="name another file")


def _write(flag: str, target: Path, text: str) -> None:
    try:
        target.write_text(text, "utf-8")
    except OSError as error:
        cause = f"cannot write there: {error.strerror}"
        raise InputError(str(target), cause, field=flag) from None
