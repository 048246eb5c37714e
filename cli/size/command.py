"""`apportion size`."""

import time
from contextlib import nullcontext
from typing import Annotated

from typer import Argument, Exit, Option

from apportion.cli.cluster_source import ClusterSource, Context, Kubeconfig
from apportion.cli.options import (
    STDIN,
    AllFlag,
    Output,
    OutputFlag,
    check_stdin,
    parse_seconds,
    time_left,
)
from apportion.cli.terminal.progress import progress
from apportion.cli.terminal.streams import print_json, print_text
from apportion.cli.verify.command import Loss
from apportion.spec.errors import InputError

_STATUS = {"found": 0, "none": 1, "unknown": 3}


def size(
    policy_file: Annotated[
        str | None,
        Argument(metavar="POLICY", help="A policy, or queues that import reads; - is stdin."),
    ] = None,
    cluster_files: Annotated[
        list[str] | None,
        Option("--cluster", metavar="FILE", help="Kubernetes objects. Repeatable."),
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    like: Annotated[
        str | None,
        Option(metavar="NODE|LABEL=VALUE", help="Count the nodes like this one, or with a label."),
    ] = None,
    pool: Annotated[
        str | None, Option(metavar="NAME", help="Count the nodes of this pool of the policy.")
    ] = None,
    new_node: Annotated[
        str | None, Option(metavar="FILE", help="Count copies of this Node, added to the cluster.")
    ] = None,
    workload: Annotated[
        str | None, Option(metavar="FILE", help="Size for these jobs, and not for proofs.")
    ] = None,
    objective: Annotated[
        list[str] | None,
        Option(metavar="BOUND", help="What they must meet, as in 'wait.p95<=30m'. Repeatable."),
    ] = None,
    survive: Annotated[
        Loss | None, Option(help="Guarantees must still fit after losing any one.")
    ] = None,
    accept: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A result of verify that need not be proved. Repeatable."),
    ] = None,
    most: Annotated[
        int | None, Option(metavar="N", min=1, help="Try no more nodes. [default: 5000]")
    ] = None,
    time_limit: Annotated[
        str | None, Option(metavar="SECONDS", help="For the whole command. [default: 300]")
    ] = None,
    output: OutputFlag = Output.TEXT,
    everything: AllFlag = False,
) -> None:
    """Find the fewest nodes that a policy or a workload needs.

    Exit 0 if a number is found, 1 if none will do, and otherwise 3.

    \b
      apportion size policy.yaml --cluster nodes.yaml --pool h100 --survive node
      apportion size --cluster nodes.yaml --workload jobs.csv --objective 'wait.p95<=1h'
    """
    began = time.monotonic()
    seconds = None if time_limit is None else parse_seconds("--time-limit", time_limit)
    if sum(each is not None for each in (like, pool, new_node)) > 1:
        fix = "keep one of --like, --pool and --new-node"
        raise InputError("", "the kind of node is given twice", fix=fix)
    source = ClusterSource(cluster_files or [], kubeconfig, context)
    from_nothing = new_node is not None and source == ClusterSource([], None, None)
    if not from_nothing:
        source.check("size", "--cluster FILE")
    files = [policy_file, new_node, workload, *source.files]
    check_stdin(files)

    with nullcontext() if source.may_prompt or STDIN in files else progress("Reading"):
        from apportion import api
        from apportion.adapters import workloads
        from apportion.adapters.importing import load_policy_or_objects
        from apportion.api.sizing import DEFAULT_TIME_LIMIT, MOST_NODES, check_goal

        objectives = objective or []
        check_goal(bool(policy_file), bool(workload), objectives, bool(survive or accept))
        policy, imported = load_policy_or_objects(policy_file) if policy_file else (None, None)
        if kubeconfig is None and [*map(workloads.is_node_list, source.files)] == [True]:
            cluster = workloads.load_nodes(source.files[0])
        else:
            cluster = api.Cluster() if from_nothing else source.read()
        new = None if new_node is None else api.load_cluster([new_node])
        if new is not None and not new.nodes:
            fix = "give the output of `kubectl get node NAME -o yaml`, edited as you need"
            raise InputError(new_node or "", "holds no node", field="--new-node", fix=fix)
        jobs = api.load_workload(workload) if workload else None

    with progress("Sizing"):
        result = api.size(
            cluster,
            imported or policy,
            like=new or like,
            pool=pool,
            workload=jobs,
            objectives=objectives,
            survive=None if survive is None else survive.value,
            accept=accept or (),
            most=most or MOST_NODES,
            time_limit=time_left(DEFAULT_TIME_LIMIT if seconds is None else seconds, began),
        )

    if output is Output.JSON:
        print_json(result)
    else:
        from apportion.cli.size.text import write_sizing
        from apportion.cli.terminal.page import Page

        page = Page.for_stdout(everything=everything)
        write_sizing(page, result)
        print_text(str(page))
    raise Exit(_STATUS[result.answer])
