"""`apportion simulate`."""

from contextlib import nullcontext
from typing import Annotated

from typer import Argument, Exit, Option

from apportion.cli.options import STDIN, AllFlag, Output, OutputFlag, parse_instant, parse_seconds
from apportion.cli.terminal.progress import progress
from apportion.cli.terminal.streams import print_json, print_text

_GATE_FAILED = 1


def _list_scenarios(wanted: bool) -> None:
    if wanted:
        from apportion.sim.scenarios.built_in import BUILT_IN

        width = max(map(len, BUILT_IN))
        print_text("\n".join(f"{name:{width}}  {each.summary}" for name, each in BUILT_IN.items()))
        raise Exit


def simulate(
    workload: Annotated[
        str | None,
        Argument(metavar="WORKLOAD", help="Jobs as CSV, openb pods or sacct output; - is stdin."),
    ] = None,
    cluster: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Kubernetes objects (repeatable), or an openb node list."),
    ] = None,
    new_cluster: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Judge this cluster against the first. Repeatable."),
    ] = None,
    scenario: Annotated[
        str | None, Option(metavar="NAME", help="A built-in workload, cluster and policy.")
    ] = None,
    list_scenarios: Annotated[
        bool,
        Option("--list-scenarios", callback=_list_scenarios, is_eager=True, help="List them."),
    ] = False,
    policy: Annotated[
        list[str] | None,
        Option("--policy", "-p", metavar="FILE", help="Repeatable. Of two, the second is judged."),
    ] = None,
    scheduler: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="apportion, fifo or priority. [default: apportion]"),
    ] = None,
    gate: Annotated[
        list[str] | None,
        Option(metavar="METRIC", help="Exit 1 if it regresses, as in tenant=lab:wait.p95."),
    ] = None,
    threshold: Annotated[
        str | None, Option(metavar="PERCENT", help="The regression allowed. [default: 5%]")
    ] = None,
    objective: Annotated[
        list[str] | None,
        Option(metavar="BOUND", help="Exit 1 unless it holds, as in 'wait.longest<=30s'."),
    ] = None,
    compress: Annotated[
        str | None, Option(metavar="FACTOR", help="Make jobs arrive this many times as fast.")
    ] = None,
    tenants: Annotated[
        str | None, Option(metavar="N|a=2,b=1", help="Deal the jobs out to these tenants.")
    ] = None,
    repeat: Annotated[
        int | None, Option(metavar="N", min=1, help="Play the workload N times in a row.")
    ] = None,
    nodes: Annotated[
        int | None, Option(metavar="N", min=1, help="Use a sample of N of the nodes.")
    ] = None,
    until: Annotated[
        str | None, Option(metavar="DURATION", help="Stop then. [default: when all is over]")
    ] = None,
    start: Annotated[
        str | None,
        Option(metavar="TIME", help="When the run starts, for maintenance. [default: as dumped]"),
    ] = None,
    lose: Annotated[
        list[str] | None,
        Option(metavar="NODES@TIME[+DURATION]", help="Lose a node, or those with a LABEL=VALUE."),
    ] = None,
    change: Annotated[
        list[str] | None, Option(metavar="FILE@TIME", help="Put this policy in force then.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="Seeds every random choice.")] = 0,
    time_limit: Annotated[
        str | None,
        Option(metavar="SECONDS", help="The solver's work in each cycle. [default: 0.25]"),
    ] = None,
    html: Annotated[
        str | None, Option(metavar="FILE", help="Also write one self-contained page.")
    ] = None,
    output: OutputFlag = Output.TEXT,
    everything: AllFlag = False,
) -> None:
    """Replay a workload under each policy and scheduler.

    With two policies or two clusters, exit 1 if the second is worse than the first:

    \b
      apportion simulate jobs.csv --cluster nodes.yaml -p old.yaml -p new.yaml
      apportion simulate --scenario flood --scheduler apportion --scheduler fifo
    """
    from apportion import api
    from apportion.api.simulating import check_schedulers
    from apportion.cli.simulate import flags as flags
    from apportion.cli.simulate.html_page import check_page, write_page
    from apportion.cli.simulate.setup import Setup
    from apportion.sim.objectives import read_goals

    policy, gate, objective = policy or [], gate or [], objective or []
    schedulers = list(dict.fromkeys(scheduler or ["apportion"]))
    check_schedulers(schedulers)
    read_goals(len(policy), gate, threshold, objective, two_clusters=bool(new_cluster))
    seconds = None if time_limit is None else parse_seconds("--time-limit", time_limit)
    setup = Setup(
        workload=workload,
        cluster=cluster or [],
        new_cluster=new_cluster or [],
        built_in=scenario,
        policies=policy,
        seed=seed,
        compress=None if compress is None else flags.parse_positive("--compress", compress),
        tenants=None if tenants is None else flags.parse_tenants(tenants),
        repeat=repeat,
        nodes=nodes,
        until=None if until is None else flags.parse_time("--until", until, least=1),
        start=None if start is None else int(parse_instant("--start", start).timestamp()),
        losses=[flags.parse_loss(text) for text in lose or ()],
        changes=[flags.parse_change(text) for text in change or ()],
    )
    if html is not None:
        check_page(html, setup.files)

    with nullcontext() if STDIN in setup.files else progress("Reading"):
        policies = [(name, api.load_policy(name)) for name in policy]
        other = setup.other_cluster()
        played = setup.scenario(other)
    with progress("Simulating") as advance:
        result = api.simulate(
            played,
            policies,
            new_cluster=other,
            schedulers=schedulers,
            seed=seed,
            time_limit=seconds,
            gates=gate,
            threshold=threshold,
            objectives=objective,
            progress=advance,
        )
        if html is not None:
            write_page(html, api.render_html(result))

    if output is Output.JSON:
        print_json(result)
    else:
        from apportion.cli.simulate.text import write_simulation
        from apportion.cli.terminal.page import Page

        page = Page.for_stdout(everything=everything)
        write_simulation(page, result)
        print_text(str(page))
    if result.gate and not result.gate.passed:
        raise Exit(_GATE_FAILED)
