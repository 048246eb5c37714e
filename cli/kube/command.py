"""`apportion kube`."""

import re
from typing import Annotated

import typer

from apportion.cli.options import STDIN, parse_seconds
from apportion.spec.errors import InputError

_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9.-]+)):([0-9]{1,5})")
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_NAMESPACE = "apportion-system"
_ADDRESSES = ("127.0.0.1", 9090), ("127.0.0.1", 0)


def kube(
    kubeconfig: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="How to reach the cluster. Not needed inside it."),
    ] = None,
    context: Annotated[
        str | None, typer.Option(metavar="NAME", help="A context other than the current one.")
    ] = None,
    policy: Annotated[
        str | None, typer.Option(metavar="FILE", help="The policy. It is reloaded on change.")
    ] = None,
    policy_configmap: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Or a ConfigMap that holds it, as policy.yaml."),
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help=f"Where the Lease and the state are kept: the pod's own, or else {_NAMESPACE}.",
        ),
    ] = None,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="For /healthz, /readyz and /metrics: 127.0.0.1:9090, or else a free port.",
        ),
    ] = None,
    time_limit: Annotated[
        str, typer.Option(metavar="SECONDS", help="How long the solver may search in a cycle.")
    ] = "1",
    shadow: Annotated[
        bool,
        typer.Option(
            "--shadow",
            help="Write nothing. Report what apportion would have done with every pod, at /shadow.",
        ),
    ] = False,
    show_pods: Annotated[
        bool,
        typer.Option(
            "--show-pods",
            help="Name pods to whoever reaches --listen: in a status page at /, or in /shadow.",
        ),
    ] = False,
) -> None:
    """Schedule the pods of a Kubernetes cluster whose schedulerName is apportion."""
    addresses = _ADDRESSES if listen is None else (parse_address(listen),)
    seconds = parse_seconds("--time-limit", time_limit)
    for flag, name in (("--namespace", namespace), ("--policy-configmap", policy_configmap)):
        if name is not None and not _NAME.fullmatch(name):
            raise InputError("", f"{name!r} is not a Kubernetes name", field=flag)
    if policy is not None and policy_configmap is not None:
        raise InputError("", "a ConfigMap is named too", field="--policy", fix="give one of them")
    if policy == STDIN:
        raise InputError("", "stdin cannot be read again", field="--policy", fix="name a file")
    if context is not None and kubeconfig is None:
        raise InputError("", "it needs --kubeconfig", field="--context")

    from apportion.adapters.kubeapi import Client
    from apportion.cli.kube.process import until_stopped
    from apportion.service.kube import policies
    from apportion.service.kube.scheduler import Scheduler
    from apportion.service.kube.shadow.process import Shadow

    if kubeconfig is None:
        client = Client.in_cluster(read_only=shadow)
        namespace = namespace or client.namespace
    else:
        client = Client.from_kubeconfig(kubeconfig, context, read_only=shadow)
    namespace = namespace or _NAMESPACE
    source = policies.NO_SOURCE if policy is None else policies.from_file(policy)
    if policy_configmap is not None:
        source = policies.from_config_map(client, namespace, policy_configmap)
    with until_stopped() as stopped:
        if shadow:
            Shadow(client, source, seconds, show_pods=show_pods).run(addresses, stopped)
        else:
            scheduler = Scheduler(client, namespace, source, seconds, show_pods=show_pods)
            scheduler.run(addresses, stopped)


def parse_address(text: str) -> tuple[str, int]:
    if not (match := _ADDRESS.fullmatch(text)) or int(match[3]) > 65535:
        fix = "write HOST:PORT, as in 127.0.0.1:9090"
        raise InputError("", f"{text!r} is not an address", field="--listen", fix=fix)
    return match[1] or match[2], int(match[3])
