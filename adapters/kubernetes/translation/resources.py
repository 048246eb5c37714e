"""What a pod takes from a node and from a quota: its effective requests and limits."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from apportion.adapters.fields import FieldError
from apportion.adapters.kubernetes.decoding.objects import Container, PodSpec, PodStatus, Quantities
from apportion.adapters.quantity import check_resource_name, parse_thousandths, to_units
from apportion.spec.model.amounts import CPU, SLOTS, Amounts, total

_Thousandths = dict[str, int]

_encode = msgspec.json.Encoder().encode


class Demand(NamedTuple):
    request: Amounts
    limits: Amounts
    best_effort: bool


class _Held(NamedTuple):
    """What the kubelet reports for a container or a pod, which a resize may not have reached."""

    field: str
    applied: Quantities | None
    allocated: Quantities | None


class _Report(NamedTuple):
    containers: Mapping[str, _Held]
    pod: _Held
    infeasible: bool


class Demands:
    """Works out each distinct demand once, so that equal pods share one request."""

    def __init__(self) -> None:
        self._by_text: dict[bytes, Demand] = {}
        self._requests: dict[tuple[tuple[str, int], ...], Amounts] = {}

    def of(self, spec: PodSpec, status: PodStatus) -> Demand:
        asked = spec.containers, spec.init_containers, spec.resources, spec.overhead
        key = _encode((asked, _reported(status) if spec.node_name else None))
        if (demand := self._by_text.get(key)) is None:
            demand = _demand(spec, _report(status) if spec.node_name else None)
            request = self._requests.setdefault(tuple(demand.request.items()), demand.request)
            demand = self._by_text[key] = demand._replace(request=request)
        return demand


def parse_quantities(quantities: Quantities | None, field: str) -> _Thousandths:
    """What a container may ask for, in thousandths."""
    parsed = {}
    for resource, value in (quantities or {}).items():
        try:
            check_resource_name(resource)
            parsed[resource] = parse_thousandths(resource, value)
        except FieldError as error:
            raise error.under(f"{field}.{resource}") from None
    return parsed


def _reported(status: PodStatus) -> tuple[object, ...]:
    """All that `_report` reads."""
    containers = status.container_statuses, status.init_container_statuses
    return containers, status.resources, status.allocated_resources, status.conditions


def _report(status: PodStatus) -> _Report | None:
    has_containers = status.container_statuses or status.init_container_statuses
    if not (has_containers or status.resources or status.allocated_resources):
        return None
    containers = {
        each.name: _Held(
            f"status.{field}[{index}]",
            each.resources.requests if each.resources else None,
            each.allocated_resources,
        )
        for field, statuses in (
            ("containerStatuses", status.container_statuses),
            ("initContainerStatuses", status.init_container_statuses),
        )
        for index, each in enumerate(statuses)
    }
    applied = status.resources.requests if status.resources else None
    infeasible = any(
        each.type == "PodResizePending" and each.reason == "Infeasible"
        for each in status.conditions
    )
    return _Report(containers, _Held("status", applied, status.allocated_resources), infeasible)


def _demand(spec: PodSpec, report: _Report | None) -> Demand:
    requests, limits = _Sum(), _Sum()
    for field, containers in (
        ("initContainers", spec.init_containers),
        ("containers", spec.containers),
    ):
        for index, container in enumerate(containers):
            asked, capped = _container(container, f"spec.{field}[{index}].resources", report)
            stays = field == "containers" or container.restart_policy == "Always"
            requests.add(asked, stays=stays)
            limits.add(capped, stays=stays)
    request, limit = requests.peak, limits.peak
    overhead = parse_quantities(spec.overhead, "spec.overhead")
    if spec.resources is not None:
        pod_limit = _pod_level(spec.resources.limits, "spec.resources.limits")
        pod_request = _pod_level(spec.resources.requests, "spec.resources.requests")
        for resource, amount in pod_limit.items():
            is_huge = resource.startswith("hugepages-")
            pod_request.setdefault(resource, amount if is_huge else request.get(resource, amount))
        if report is not None and (held := _held(report.pod)):
            # A pod's status includes its overhead, which is added below.
            held = {key: held[key] - overhead.get(key, 0) for key in pod_request if key in held}
            pod_request = pod_request | held if report.infeasible else _most((pod_request, held))
        request, limit = request | pod_request, limit | pod_limit
    best_effort = not any(side.get(key) for side in (request, limit) for key in (CPU, "memory"))
    limit_overhead = {key: amount for key, amount in overhead.items() if limit.get(key)}
    return Demand(
        _in_units(total((request, overhead))) | {SLOTS: 1},
        _in_units(total((limit, limit_overhead))),
        best_effort,
    )


class _Sum:
    """The most that containers need at once, when added in the order in which they start."""

    def __init__(self) -> None:
        self._running: _Thousandths = {}
        self.peak: _Thousandths = {}

    def add(self, amounts: _Thousandths, *, stays: bool) -> None:
        together = total((self._running, amounts))
        self.peak = _most((self.peak, together))
        if stays:
            self._running = together


def _container(
    container: Container, field: str, report: _Report | None
) -> tuple[_Thousandths, _Thousandths]:
    requests = parse_quantities(container.resources.requests, f"{field}.requests")
    limits = parse_quantities(container.resources.limits, f"{field}.limits")
    requests = limits | requests
    if report is not None and container.name in report.containers:
        held = _held(report.containers[container.name])
        requests = requests | held if report.infeasible else _most((requests, held))
    return requests, limits


def _held(held: _Held) -> _Thousandths:
    applied = parse_quantities(held.applied, f"{held.field}.resources.requests")
    return _most((applied, parse_quantities(held.allocated, f"{held.field}.allocatedResources")))


def _pod_level(quantities: Quantities, field: str) -> _Thousandths:
    parsed = parse_quantities(quantities, field)
    for resource in parsed:
        if resource not in (CPU, "memory") and not resource.startswith("hugepages-"):
            cause = "only cpu, memory and hugepages can be set for a whole pod"
            raise FieldError(f"{field}.{resource}", cause, "move it to a container")
    return parsed


def _most(amounts: Iterable[_Thousandths]) -> _Thousandths:
    most: _Thousandths = {}
    for amount in amounts:
        for resource, value in amount.items():
            most[resource] = max(value, most.get(resource, 0))
    return most


def _in_units(amounts: _Thousandths) -> dict[str, int]:
    return {key: to_units(key, value) for key, value in sorted(amounts.items()) if value > 0}
