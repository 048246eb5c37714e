"""`apportion plan`."""

from contextlib import nullcontext
from datetime import UTC, datetime
from typing import Annotated, Literal

from typer import Argument, Option

from apportion.cli.cluster_source import ClusterSource, Context, Kubeconfig
from apportion.cli.options import (
    STDIN,
    AllFlag,
    Output,
    OutputFlag,
    check_stdin,
    parse_instant,
    parse_seconds,
)
from apportion.cli.process import stop_collecting_cycles
from apportion.cli.terminal.progress import progress
from apportion.cli.terminal.streams import complain, print_json, print_text
from apportion.spec.errors import InputError


def plan(
    files: Annotated[
        list[str] | None,
        Argument(metavar="FILE", help="Kubernetes objects as JSON or YAML; - is stdin."),
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    policy_file: Annotated[
        str | None,
        Option(
            "--policy",
            "-p",
            metavar="FILE",
            help="Tenants, guarantees, limits and classes."
            " [default: with --kubeconfig, the one in force]",
        ),
    ] = None,
    now: Annotated[
        str | None,
        Option(metavar="RFC3339", help="The time to plan at. [default: the input's latest]"),
    ] = None,
    time_limit: Annotated[
        str | None, Option(metavar="SECONDS", help="How long the solver may search. [default: 5]")
    ] = None,
    output: OutputFlag = Output.TEXT,
    explain: Annotated[
        str | None,
        Option(metavar="NAMESPACE/POD", help="Tell one pod's story instead of the whole plan."),
    ] = None,
    defragment: Annotated[
        bool, Option("--defragment", help="Name the moves that would start fragmented jobs.")
    ] = False,
    scope: Annotated[
        Literal["own", "all"] | None,
        Option(
            help="Place and evict only apportion's own pods, as `kube` does, or all pods."
            " [default: own, if any pod names apportion]"
        ),
    ] = None,
    everything: AllFlag = False,
) -> None:
    """Show what would start, be evicted or wait, and why.

    Nothing is changed. To plan a live cluster:

    \b
      apportion plan --kubeconfig ~/.kube/config
      kubectl get nodes,pods,jobs,priorityclasses,pdb,resourcequotas -A -o json |
        apportion plan -
    """
    instant = None if now is None else parse_instant("--now", now)
    seconds = None if time_limit is None else parse_seconds("--time-limit", time_limit)
    source = ClusterSource(files or [], kubeconfig, context)
    source.check("plan", "a FILE, - for stdin")
    piped = "kubectl get nodes,pods -A -o json | apportion plan -" if STDIN in source.files else ""
    check_stdin([*set(source.files), policy_file], piped)
    if defragment and explain is not None:
        raise InputError("", "cannot go with --explain", field="--defragment", fix="drop one")
    stop_collecting_cycles()

    with nullcontext() if source.may_prompt or policy_file == STDIN else progress("Reading"):
        from apportion import api
        from apportion.api.planning import DEFAULT_TIME_LIMIT

        policy = api.Policy() if policy_file is None else api.load_policy(policy_file)
        cluster = source.read()
    live = None
    if kubeconfig is not None and policy_file is None:
        from apportion.cli.plan.live_policy import read_live_policy

        live = read_live_policy(kubeconfig, context)
        policy = live.policy
    if instant is None and kubeconfig is not None:
        instant = datetime.now(UTC)

    seconds = DEFAULT_TIME_LIMIT if seconds is None else seconds
    with progress("Planning"):
        result = (
            api.plan(
                cluster, policy, now=instant, time_limit=seconds, defragment=defragment, scope=scope
            )
            if explain is None
            else api.explain(cluster, explain, policy, now=instant, time_limit=seconds, scope=scope)
        )

    if output is Output.JSON:
        if live and live.is_doubtful:
            from msgspec.structs import replace

            result = replace(result, warnings=(f"policy: {live.origin}", *result.warnings))
        if live:
            complain(f"policy: {live.origin}")
        print_json(result)
        return

    from apportion.cli.plan.story_text import write_story
    from apportion.cli.plan.text import write_plan
    from apportion.cli.terminal.page import Page

    page = Page.for_stdout(everything=everything)
    origin = live.origin if live else policy_file if kubeconfig else None
    if isinstance(result, api.Story):
        write_story(page, result, origin)
    else:
        write_plan(page, result, policy, origin)
    print_text(str(page))
