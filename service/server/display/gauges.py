"""The server's metrics: those of the loop, and its own."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import prometheus_client
from prometheus_client.core import GaugeMetricFamily

from apportion.service.metrics import Metrics
from apportion.service.server.display.summary import count_jobs
from apportion.service.server.display.views import diagnosis_of
from apportion.service.server.leader import nodes
from apportion.service.server.leader.server_state import ServerState
from apportion.spec.model.policy import Policy
from apportion.spec.model.tenants import TenantTree
from apportion.spec.output.plan import PendingReason


@dataclass
class Counts:
    """A cycle sees only the front of a long queue, so the whole is counted here."""

    policy: Policy = field(default_factory=Policy)
    jobs: Counter[tuple[str, str]] = field(default_factory=Counter)
    waiting: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    nodes: Counter[str] = field(default_factory=Counter)
    version: int = 0


def take_census(server: ServerState) -> Counts:
    counts = Counts(server.books.policy, version=server.version.version)
    counts.jobs.update(count_jobs(server))
    counts.nodes.update(nodes.state_of(server, name) for name in server.nodes)
    for run in server.runs.live.values():
        if not run.attempt:
            job, why = run.submission, diagnosis_of(server, run)
            reason = why.reason if why else PendingReason.DEFERRED
            counts.waiting[run.tenant, server.class_of(run), reason.value] += job.tasks
    return counts


class ServerMetrics(Metrics):
    def __init__(self) -> None:
        self.counts = Counts()
        super().__init__()

        def counter(name: str, text: str, *labels: str) -> prometheus_client.Counter:
            return prometheus_client.Counter(
                f"apportion_{name}", text, labels, registry=self.registry
            )

        self.refusals = counter("requests_refused", "Requests answered with an error.", "reason")
        self.duplicates = counter("duplicate_executions", "Attempts seen after a later one began.")
        self.rollbacks = counter("policy_rollbacks", "Policies that a guard has rolled back.")

    def collect(self) -> Iterator[GaugeMetricFamily]:
        counts = self.counts
        tree, classes = TenantTree(counts.policy, ()), counts.policy.classes

        def tenant(owner: str) -> str:
            name = tree.find((owner, owner, None)).name
            return self._tenant(name, named=name in counts.policy.tenants)

        values: dict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
        for (owner, state), count in counts.jobs.items():
            values["jobs"][tenant(owner), state] += count
        for (owner, name, reason), count in counts.waiting.items():
            labels = tenant(owner), self._class(name, named=name in classes), reason
            values["waiting_tasks"][labels] += count
        values["nodes"].update({(state,): count for state, count in counts.nodes.items()})
        values["policy_version"][()] = counts.version
        yield from (each for each in super().collect() if each.name != "apportion_waiting_tasks")
        for name, (text, *names) in _GAUGES.items():
            family = GaugeMetricFamily(f"apportion_{name}", text, labels=names)
            for key, value in sorted(values[name].items()):
                family.add_metric(key, value)
            yield family


_GAUGES = {
    "waiting_tasks": ("Tasks that wait.", "tenant", "class", "reason"),
    "jobs": ("Jobs, by the state of their latest run.", "tenant", "state"),
    "nodes": ("Nodes, by state.", "state"),
    "policy_version": ("The version of the policy.",),
}
