"""The shadow's report as Prometheus metrics. None of them names a pod."""

from collections.abc import Callable, Iterator

from msgspec.structs import asdict
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from apportion.service.kube.shadow.report import Report

_PREFIX = "apportion_shadow_"
_WHOSE = ("tenant", "result")
_COSTS = {
    "wait_seconds": "How long settled pods waited for room.",
    "victims": "Pods evicted for settled pods.",
    "victim_gpus": "The GPUs of those victims.",
    "lost_gpu_seconds": "The GPUs of those victims, times how long they had run.",
}


class ShadowCollector(Collector):
    def __init__(self, report: Callable[[], Report | None]) -> None:
        self._report = report

    def collect(self) -> Iterator[Metric]:
        if report := self._report():
            yield from _of_pods(report)
            yield from _of_the_cluster(report)


def _of_pods(report: Report) -> Iterator[Metric]:
    pods = CounterMetricFamily(f"{_PREFIX}pods", "Judged pods, bound or gone.", labels=_WHOSE)
    waiting = GaugeMetricFamily(f"{_PREFIX}waiting_pods", "Judged pods that wait.", labels=_WHOSE)
    costs = {
        name: CounterMetricFamily(_PREFIX + name, text, labels=(*_WHOSE, "by"))
        for name, text in _COSTS.items()
    }
    for tenant, tallies in report.tenants.items():
        for result, tally in tallies.settled.items():
            pods.add_metric((tenant, result), tally.pods)
            waiting.add_metric((tenant, result), tallies.waiting[result].pods)
            for side, cost in (("cluster", tally.cluster), ("apportion", tally.apportion)):
                for name, family in costs.items():
                    family.add_metric((tenant, result, side), getattr(cost, name))
    yield from (pods, waiting, *costs.values())


def _of_the_cluster(report: Report) -> Iterator[Metric]:
    now = GaugeMetricFamily(f"{_PREFIX}idle_gpus", "GPUs that no pod holds.", labels=("by",))
    so_far = CounterMetricFamily(f"{_PREFIX}idle_gpu_seconds", "Their sum in time.", labels=("by",))
    for side, gpus in asdict(report.idle_gpus).items():
        now.add_metric((side,), gpus)
        so_far.add_metric((side,), getattr(report.idle_gpu_seconds, side))
    yield from (now, so_far)
    for name, text, value in (
        ("unjudged", "Pods that could not be judged.", report.unjudged),
        ("cluster_victims", "Every pod that the cluster preempted.", report.cluster_victims),
        ("overdue", "Pods that would have been stopped at a max_runtime.", report.overdue),
    ):
        yield CounterMetricFamily(_PREFIX + name, text, value)
