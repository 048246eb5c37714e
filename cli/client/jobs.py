"""`apportion status`, `explain` and `cancel`."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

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
from apportion.cli.terminal.streams import print_json, print_text, printable


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    STOPPING = "stopping"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


def status(
    job: Annotated[
        str | None, Argument(metavar="[JOB]", help="Only this job, with its attempts.")
    ] = None,
    tenant: Annotated[str | None, Option(metavar="NAME", help="Only this tenant's jobs.")] = None,
    state: Annotated[list[State] | None, Option(help="Only jobs in it. Repeatable.")] = None,
    everything: Annotated[
        bool, Option("--all", help="List every job, however long the text gets.")
    ] = False,
    server: ServerFlag = None,
    ca_file: CaFlag = None,
    output: OutputFlag = Output.TEXT,
) -> None:
    """List jobs, and what each tenant holds."""
    with connected(server, ca_file) as client:
        if job is None:
            jobs = list(client.jobs(tenant=tenant, states=[each.value for each in state or ()]))
        else:
            jobs = [client.job(*locate(client, job, tenant))]
        summary = client.status() if job is None and output is Output.TEXT else None
    if output is Output.JSON:
        print_json({"jobs": jobs})
        return

    from apportion.cli.client.jobs_text import write_job, write_status
    from apportion.cli.terminal.page import Page

    page = Page.for_stdout(everything=everything)
    if summary:
        write_status(page, summary, jobs)
    else:
        write_job(page, jobs[0])
    print_text(str(page))


def explain(
    job: JobArgument,
    tenant: TenantFlag = None,
    server: ServerFlag = None,
    ca_file: CaFlag = None,
    output: OutputFlag = Output.TEXT,
) -> None:
    """Say why a job waits, runs or was stopped."""
    with connected(server, ca_file) as client:
        explanation = client.explain(*locate(client, job, tenant))
    if output is Output.JSON:
        print_json(explanation)
        return

    from apportion.cli.client.jobs_text import write_explanation
    from apportion.cli.terminal.page import Page

    page = Page.for_stdout(everything=False)
    write_explanation(page, explanation)
    print_text(str(page))


def cancel(
    job: JobArgument,
    tenant: TenantFlag = None,
    run: RunFlag = None,
    wait: Annotated[bool, Option("--wait", help="Return once its processes are gone.")] = False,
    server: ServerFlag = None,
    ca_file: CaFlag = None,
    output: OutputFlag = Output.TEXT,
) -> None:
    """Stop a job for good: SIGTERM, its grace, then SIGKILL."""
    from apportion.cli.client.job_words import in_a_line

    with connected(server, ca_file) as client:
        found = client.cancel(*locate(client, job, tenant), run=run)
        if wait:
            found = client.wait(found.tenant, found.name, run=found.run)
    if output is Output.JSON:
        print_json(found)
    else:
        print_text(printable(in_a_line(found)))
