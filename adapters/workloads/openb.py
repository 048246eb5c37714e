"""The pod lists of Alibaba's openb trace (cluster-trace-gpu-v2023)."""

from functools import cache

from apportion.adapters.fields import FieldError, show
from apportion.adapters.workloads.cells import parse_name, parse_seconds, whole_between
from apportion.adapters.workloads.collector import DEFAULT_TENANT, Collector
from apportion.adapters.workloads.columns import GPU
from apportion.adapters.workloads.placement import is_label_value
from apportion.adapters.workloads.table import Row, Table
from apportion.spec.model.amounts import CPU
from apportion.spec.model.constraints import Constraints, NodeFilter, Requirement
from apportion.spec.model.workload import Submission, Workload

GPU_PRODUCT = "nvidia.com/gpu.product"

# The trace gives no priorities. Latency-sensitive work leads, then Kubernetes' order of QoS.
_PRIORITIES = {"LS": 3000, "Guaranteed": 2000, "Burstable": 1000, "BE": 0}

_parse_count = whole_between(0, 2**63 - 1)


def is_pod_header(keys: set[str]) -> bool:
    return {"name", "cpu_milli", "memory_mib"} <= keys


def text_of(row: Row, key: str) -> str:
    """Data frames write an empty cell as `nan`."""
    text = row.cells.get(key, "")
    return "" if text.lower() == "nan" else text


def amounts_of(row: Row, gpu_key: str) -> dict[str, int]:
    return {
        CPU: row.read("cpu_milli", _parse_count),
        "memory": row.read("memory_mib", _parse_count) * 2**20,
        GPU: row.read(gpu_key, _parse_count),
    }


def read_pods(table: Table) -> Workload:
    fix = "use an openb pod list that has times, such as openb_pod_list_default.csv"
    table.require(("num_gpu", "creation_time", "deletion_time"), fix)
    reader = _PodReader(collector := Collector(table))
    for row in table.rows():
        try:
            collector.add(reader.job(row), row.line)
        except FieldError as error:
            raise error.in_file(table.source, f"pod {show(row.cells['name'])}", row.line) from None
    return collector.workload(_PRIORITIES)


class _PodReader:
    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._constraints = cache(_on_models)
        self._share = cache(whole_between(0, 1000))
        self._requests: dict[tuple[str, ...], dict[str, int]] = {}

    def job(self, row: Row) -> Submission:
        created = row.read("creation_time", parse_seconds)
        return Submission(
            name=row.read("name", parse_name),
            tenant=DEFAULT_TENANT,
            class_name=row.read("qos", parse_name) if text_of(row, "qos") else "",
            submit=created,
            duration=self._duration(row, created),
            request=self._request(row),
            constraints=row.read("gpu_spec", self._constraints),
        )

    def _request(self, row: Row) -> dict[str, int]:
        texts = row.cells["cpu_milli"], row.cells["memory_mib"], row.cells["num_gpu"]
        if (request := self._requests.get(texts)) is None:
            request = self._requests[texts] = self._collector.request(amounts_of(row, "num_gpu"))
        may_share = request.get(GPU) == 1 and text_of(row, "gpu_milli")
        if may_share and row.read("gpu_milli", self._share) < 1000:
            self._collector.tally("pod", "a share of a GPU is rounded up to a whole one")
        return request

    def _duration(self, row: Row, created: int) -> int | None:
        if not text_of(row, "deletion_time"):
            self._collector.tally("pod", "never deleted, so run for ever")
            return None
        start = created
        if text_of(row, "scheduled_time"):
            start = row.read("scheduled_time", parse_seconds)
        else:
            self._collector.tally("pod", "never scheduled, so run for as long as they existed")
        if (end := row.read("deletion_time", parse_seconds)) < start:
            raise FieldError("deletion_time", f"{end} is before the pod began, at {start}")
        return max(1, end - start)


def _on_models(spec: str) -> Constraints:
    if spec.lower() in ("", "nan"):
        return Constraints()
    models = tuple(dict.fromkeys(parse_name(model.strip()) for model in spec.split("|")))
    for model in models:
        if not is_label_value(model):
            raise FieldError("", f"{show(model)} is not a model", "write a choice as T4|A10")
    selector = (Requirement(GPU_PRODUCT, "In", models),)
    return Constraints(node_filters=(NodeFilter("nodeSelector", (selector,)),))
