"""`apportion submit`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from apportion.cli.client.remote import CaFlag, ServerFlag, connected
from apportion.cli.options import Output, OutputFlag, check_stdin
from apportion.cli.terminal.streams import complain, print_json, print_text, printable
from apportion.spec.errors import InputError

if TYPE_CHECKING:
    from apportion.service.client.jobs import Client
    from apportion.service.wire.jobs import Job, Submission


def submit(
    command: Annotated[
        list[str] | None,
        Argument(metavar="-- COMMAND", help="A program and its arguments; no shell."),
    ] = None,
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="With the same content, the same job.")
    ] = None,
    tenant: Annotated[
        str | None, Option(metavar="NAME", help="A tenant's token implies it.")
    ] = None,
    class_name: Annotated[
        str | None, Option("--class", metavar="NAME", help="A class of the policy.")
    ] = None,
    resources: Annotated[
        list[str] | None,
        Option(metavar="LIST", help="Of each task, as in cpu=4,memory=8Gi,nvidia.com/gpu=1."),
    ] = None,
    tasks: Annotated[
        int | None, Option(metavar="N", help="A gang of that many, started together.")
    ] = None,
    max_runtime: Annotated[
        str | None, Option(metavar="DURATION", help="It is stopped after this.")
    ] = None,
    grace: Annotated[
        str | None, Option(metavar="DURATION", help="From SIGTERM to SIGKILL. [default: 30s]")
    ] = None,
    env: Annotated[
        list[str] | None,
        Option(metavar="NAME[=VALUE]", help="A variable, by default as it is here. Repeatable."),
    ] = None,
    directory: Annotated[
        str | None, Option(metavar="DIR", help="Where it runs. [default: where the agent does]")
    ] = None,
    selector: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="A label that its nodes must have.")
    ] = None,
    file: Annotated[
        str | None,
        Option("--file", "-f", metavar="FILE", help="The job as YAML or JSON; flags override it."),
    ] = None,
    again: Annotated[
        bool, Option("--again", help="Run it again if the same job has ended.")
    ] = False,
    wait: Annotated[bool, Option("--wait", help="Wait, and exit as the job does.")] = False,
    server: ServerFlag = None,
    ca_file: CaFlag = None,
    output: OutputFlag = Output.TEXT,
) -> None:
    """Run a command on the cluster.

    \b
      apportion submit --tenant lab --name train --resources nvidia.com/gpu=2 -- python train.py
    """
    from apportion.cli.client import remote_flags as flags
    from apportion.service.wire.jobs import ENDED, Submission

    fields = {} if file is None else _read(file)
    quantities = flags.pairs("--resources", resources)
    flags.amounts(quantities)
    for key, more in (
        ("resources", quantities),
        ("environment", flags.variables(env, os.environ)),
        ("node_selector", flags.pairs("--selector", selector)),
    ):
        fields[key] = fields.get(key, {}) | more
    given = {
        "name": name,
        "tenant": tenant,
        "class": class_name,
        "command": command or None,
        "tasks": tasks,
        "max_runtime": flags.duration("--max-runtime", max_runtime),
        "grace": flags.duration("--grace", grace),
        "directory": None if directory is None else str(Path(directory).absolute()),
    }
    fields |= {key: value for key, value in given.items() if value is not None}
    for key, fix in (("name", "give --name"), ("command", "end the line with -- COMMAND")):
        if not fields.get(key):
            raise InputError(file or "", f"the job has no {key}", fix=fix)
    submission = flags.body(Submission, fields, file or "")

    with connected(server, ca_file) as client:
        job = client.submit(_next_run(client, submission) if again else submission)
        if job.warning and submission.tenant:
            complain(f"{job.warning}.")
        if job.state in ENDED:
            complain("the same job has already ended; --again runs it once more.")
        elif wait:
            complain(f"waiting for {job.tenant}/{job.name}; Ctrl-C leaves it be.")
            job = client.wait(job.tenant, job.name, run=job.run)

    from apportion.cli.client.job_words import in_a_line

    if output is Output.JSON:
        print_json(job)
    else:
        print_text(printable(in_a_line(job)))
    if wait:
        raise Exit(_exit_status(job))


def _read(file: str) -> dict[str, Any]:
    from apportion.adapters.job_file import load_job

    check_stdin([file])
    return load_job(file)


def _next_run(client: "Client", submission: "Submission") -> "Submission":
    from msgspec.structs import replace

    from apportion.service.wire.jobs import ENDED

    for job in client.jobs(tenant=submission.tenant, states=ENDED):
        if job.name == submission.name:
            return replace(submission, run=job.run + 1)
    return submission


def _exit_status(job: "Job") -> int:
    if job.state == "succeeded":
        return 0
    code = (job.state == "failed" and job.exit_code) or 1
    return code if code > 0 else 128 - code
