"""From `simulate`'s flags to a scenario."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from msgspec.structs import replace

from apportion import api
from apportion.adapters import workloads
from apportion.adapters.fields import show, suggest
from apportion.cli.options import check_stdin
from apportion.cli.simulate.flags import Change, Loss
from apportion.spec.errors import InputError
from apportion.spec.output.units import show_duration


@dataclass(frozen=True, kw_only=True)
class Setup:
    workload: str | None
    cluster: Sequence[str]
    new_cluster: Sequence[str]
    built_in: str | None
    policies: Sequence[str]
    seed: int
    compress: Fraction | None
    tenants: dict[str, Fraction] | None
    repeat: int | None
    nodes: int | None
    until: int | None
    start: int | None
    losses: Sequence[Loss]
    changes: Sequence[Change]

    def __post_init__(self) -> None:
        if self.built_in is not None and (self.workload is not None or self.cluster):
            cause = "cannot go with a workload or --cluster, since it brings its own"
            raise InputError("", cause, field="--scenario", fix="drop one")
        if self.built_in is None and self.workload is None:
            fix = "name a file and its --cluster, or a --scenario from --list-scenarios"
            raise InputError("", "no workload is given", fix=fix)
        if self.built_in is None and not self.cluster:
            raise InputError("", "is required", field="--cluster", fix="name a file of nodes")
        if self.new_cluster and self.nodes is not None:
            cause = "cannot go with --new-cluster, since two samples would not compare"
            raise InputError("", cause, field="--nodes", fix="drop one")
        check_stdin(self.files)

    @property
    def files(self) -> list[str]:
        workload = () if self.workload is None else (self.workload,)
        changes = (each.file for each in self.changes)
        return [*workload, *self.cluster, *self.new_cluster, *self.policies, *changes]

    def other_cluster(self) -> api.Cluster | None:
        return _read_cluster(self.new_cluster, "--new-cluster") if self.new_cluster else None

    def scenario(self, other: api.Cluster | None) -> api.Scenario:
        """A loss may name nodes that only the `other` cluster has."""
        base = self._read()
        workload, cluster = base.workload, base.cluster
        if self.repeat is not None:
            workload = workloads.repeat(workload, self.repeat)
        if self.compress is not None:
            workload = workloads.compress_arrivals(workload, self.compress)
        if self.tenants is not None:
            workload = workloads.assign_tenants(workload, self.tenants, self.seed)
        if self.nodes is not None:
            cluster = workloads.sample_nodes(cluster, self.nodes, self.seed)
        both = replace(cluster, nodes={**other.nodes, **cluster.nodes}) if other else cluster
        outages = (api.Outage(at, _lost(both, what), span) for what, at, span in self.losses)
        changes = (api.PolicyChange(at, api.load_policy(file)) for file, at in self.changes)
        scenario = replace(
            base,
            workload=workload,
            cluster=cluster,
            outages=(*_within(base.outages, cluster), *outages),
            changes=tuple(sorted((*base.changes, *changes), key=lambda change: change.at)),
            until=self.until or base.until,
            start=self.start,
        )
        self._check_times(scenario)
        return scenario

    def _read(self) -> api.Scenario:
        if self.workload is None:
            return api.built_in_scenario(self.built_in or "", self.seed)
        cluster = _read_cluster(self.cluster, "--cluster")
        return api.Scenario(workload=api.load_workload(self.workload), cluster=cluster)

    def _check_times(self, scenario: api.Scenario) -> None:
        times = [change.at for change in scenario.changes]
        for flag, events in (("--lose", self.losses), ("--change", self.changes)):
            for event in events:
                if scenario.until is not None and event.at >= scenario.until:
                    end = show_duration(scenario.until)
                    cause = f"{show_duration(event.at)} is not before the end, at {end}"
                    raise InputError("", cause, field=flag, fix="give a later --until")
        for change in self.changes:
            if times.count(change.at) > 1:
                cause = f"the policy changes twice at {show_duration(change.at)}"
                raise InputError("", cause, field="--change", fix="give another time")


def _read_cluster(files: Sequence[str], flag: str) -> api.Cluster:
    lists = [file for file in files if workloads.is_node_list(file)]
    if lists and len(files) > 1:
        cause = "a node list cannot go with other files"
        raise InputError(lists[0], cause, field=flag, fix="give it alone")
    cluster = workloads.load_nodes(lists[0]) if lists else api.load_cluster(files)
    if not cluster.nodes:
        fix = "add the output of `kubectl get nodes -o json`"
        raise InputError(", ".join(files), "holds no node", field=flag, fix=fix)
    return cluster


def _within(outages: Sequence[api.Outage], cluster: api.Cluster) -> list[api.Outage]:
    """A sample of the nodes loses only its own."""
    kept = (replace(o, nodes=tuple(n for n in o.nodes if n in cluster.nodes)) for o in outages)
    return [outage for outage in kept if outage.nodes]


def _lost(cluster: api.Cluster, target: str) -> tuple[str, ...]:
    if "=" not in target:
        if target in cluster.nodes:
            return (target,)
        cause = f"no node is named {show(target)}"
        raise InputError("", cause, field="--lose", fix=suggest(target, cluster.nodes))
    key, _, value = target.partition("=")
    if nodes := [name for name, node in cluster.nodes.items() if node.labels.get(key) == value]:
        return tuple(sorted(nodes))
    labels = {f"{k}={v}" for node in cluster.nodes.values() for k, v in node.labels.items()}
    alike = [label for label in labels if label.startswith(f"{key}=")]
    cause = f"no node has the label {show(target)}"
    raise InputError("", cause, field="--lose", fix=suggest(target, sorted(alike or labels)))
