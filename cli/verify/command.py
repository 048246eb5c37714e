"""`apportion verify`."""

import time
from contextlib import nullcontext
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from apportion.cli.cluster_source import ClusterSource, Context, Kubeconfig
from apportion.cli.options import STDIN, check_stdin, parse_seconds, time_left
from apportion.cli.terminal.progress import progress
from apportion.cli.terminal.streams import print_aside, print_json, print_text, printable
from apportion.spec.errors import InputError

if TYPE_CHECKING:
    from apportion.cli.verify.digest import Digest

_STATUS = {"proved": 0, "refuted": 1, "unknown": 3}


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    JUNIT = "junit"
    MARKDOWN = "markdown"


class Loss(StrEnum):
    NODE = "node"
    ZONE = "zone"


def verify(
    policy_file: Annotated[
        str,
        Argument(metavar="POLICY", help="A policy, or Kueue's or Volcano's queues; - is stdin."),
    ],
    new_file: Annotated[
        str | None, Argument(metavar="NEW_POLICY", help="Verify the change to this one.")
    ] = None,
    cluster_files: Annotated[
        list[str] | None,
        Option("--cluster", metavar="FILE", help="Kubernetes objects. Repeatable."),
    ] = None,
    new_cluster_files: Annotated[
        list[str] | None,
        Option("--new-cluster", metavar="FILE", help="Verify the change to this one. Repeatable."),
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    survive: Annotated[
        Loss | None, Option(help="Guarantees must still fit after losing any one.")
    ] = None,
    accept: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="An intended result; * stands for anything. Repeatable."),
    ] = None,
    time_limit: Annotated[
        str | None, Option(metavar="SECONDS", help="After this the rest is unknown. [default: 60]")
    ] = None,
    counterexamples: Annotated[
        Path | None, Option(metavar="DIR", help="Write each one's workload, for simulate.")
    ] = None,
    output: Annotated[
        Format, Option("--output", "-o", help="For people, programs, CI or a pull request.")
    ] = Format.TEXT,
    everything: Annotated[
        bool, Option("--all", help="List every result, however long the text gets.")
    ] = False,
) -> None:
    """Prove or refute a policy, or a change of it, for every workload.

    Exit 0 if all is proved or accepted, 1 if anything is refuted, and otherwise 3.

    \b
      apportion verify policy.yaml --cluster nodes.yaml --survive node
      apportion verify old.yaml new.yaml --kubeconfig ~/.kube/config -o markdown
    """
    began = time.monotonic()
    seconds = None if time_limit is None else parse_seconds("--time-limit", time_limit)
    policy_files = [policy_file] if new_file is None else [policy_file, new_file]
    source = ClusterSource(cluster_files or [], kubeconfig, context)
    source.check("verify on", "--cluster FILE")
    new_source = ClusterSource(new_cluster_files or [], None, None)
    files = [*policy_files, *source.files, *new_source.files]
    check_stdin(files)

    with nullcontext() if source.may_prompt or STDIN in files else progress("Reading"):
        from apportion import api
        from apportion.adapters.importing import load_policy_or_objects
        from apportion.api.verifying import DEFAULT_TIME_LIMIT
        from apportion.cli.verify.digest import Digest, Inputs
        from apportion.cli.verify.mends import with_diffs
        from apportion.cli.verify.replays import write_replays
        from apportion.sim.verification.alike import names_in

        import_module("apportion.sim.verification.verify")  # Loading Z3 counts as reading.

        loaded = [load_policy_or_objects(file) for file in policy_files]
        cluster = source.read()
        new_cluster = new_source.read() if new_source.files else None
    if not cluster.nodes and kubeconfig is not None:
        raise InputError(kubeconfig, "its cluster has no node", fix="add some with --cluster")
    for flag, where, read in (
        ("--cluster", source, cluster),
        ("--new-cluster", new_source, new_cluster),
    ):
        if read is not None and not read.nodes:
            fix = "add the output of `kubectl get nodes -o json`"
            raise InputError(", ".join(where.files), "holds no node", field=flag, fix=fix)

    limit = DEFAULT_TIME_LIMIT if seconds is None else seconds
    left = time_left(limit, began)
    with progress("Verifying"):
        result = api.verify(
            cluster,
            *(imported or policy for policy, imported in loaded),
            new_cluster=new_cluster,
            survive=None if survive is None else survive.value,
            accept=accept or (),
            time_limit=left,
        )
    result = with_diffs(result, policy_files[-1], loaded[-1][0])
    replays = {}
    if counterexamples is not None:
        replayed_on = new_source if new_cluster else source
        kept = [*source.files, kubeconfig or STDIN]
        replays = write_replays(
            counterexamples, result, policy_files, loaded[-1], replayed_on, kept
        )

    if output is Format.JSON:
        print_json(result)
        for command in replays.values():
            print_aside(printable(command))
    else:
        judged = new_cluster or cluster
        names = names_in(judged, *(policy for policy, _ in loaded))
        inputs = Inputs(policy_files, len(judged.nodes), names, new_source.files)
        print_text(_written(Digest(result, inputs, replays, everything=everything), output))
    raise Exit(_STATUS[result.verdict])


def _written(digest: "Digest", output: Format) -> str:
    from apportion.cli.terminal.page import Page
    from apportion.cli.verify.junit import junit
    from apportion.cli.verify.markdown import markdown
    from apportion.cli.verify.text import write_verification

    if output is Format.JUNIT:
        return junit(digest)
    if output is Format.MARKDOWN:
        return markdown(digest)
    page = Page.for_stdout(everything=digest.everything)
    write_verification(page, digest)
    return str(page)
