"""What the API server would add to a pod that has not been through it yet."""

from collections import defaultdict

from msgspec.structs import replace

from apportion.adapters.fields import FieldError, show
from apportion.adapters.kubernetes.decoding.inventory import Entry, Inventory
from apportion.adapters.kubernetes.decoding.limits import LimitRange
from apportion.adapters.kubernetes.decoding.objects import (
    Container,
    Object,
    PodSpec,
    Quantities,
    Resources,
    RuntimeClass,
)
from apportion.adapters.kubernetes.translation.resources import parse_quantities


class Admission:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._defaults: defaultdict[str, Resources] = defaultdict(Resources)
        for _, entry in sorted(inventory.of(LimitRange).items()):
            self._add_defaults(entry)
        for runtime in inventory.of(RuntimeClass).values():
            _check(runtime, runtime.body.overhead.pod_fixed, "overhead.podFixed")

    def admit(self, namespace: str, spec: PodSpec) -> PodSpec:
        if (defaults := self._defaults.get(namespace)) is not None:
            spec = replace(
                spec,
                resources=_with_pod_level_requests(spec),
                containers=_with_defaults(spec.containers, defaults),
                init_containers=_with_defaults(spec.init_containers, defaults),
            )
        return self._with_runtime_class(spec) if spec.runtime_class_name else spec

    def _add_defaults(self, entry: Entry[LimitRange]) -> None:
        for index, item in enumerate(entry.body.spec.limits):
            if item.type != "Container":
                continue
            _check(entry, item.default, f"spec.limits[{index}].default")
            _check(entry, item.default_request, f"spec.limits[{index}].defaultRequest")
            _check(entry, item.min, f"spec.limits[{index}].min")
            _check(entry, item.max, f"spec.limits[{index}].max")
            limits = item.max | item.default
            requests = item.min | limits | item.default_request
            earlier = self._defaults[entry.body.namespace]
            self._defaults[entry.body.namespace] = Resources(
                requests | earlier.requests, limits | earlier.limits
            )

    def _with_runtime_class(self, spec: PodSpec) -> PodSpec:
        name = spec.runtime_class_name
        if (entry := self._inventory.of(RuntimeClass).get(name)) is None:
            self._inventory.warn(
                f"the input lacks RuntimeClass {name}, so manifests that name it get no overhead"
                " or node selector from it; add runtimeclasses to the dump"
            )
            return spec
        scheduling, own = entry.body.scheduling, spec.node_selector or {}
        for key, value in scheduling.node_selector.items():
            if own.get(key, value) != value:
                cause = f"{show(own[key])} conflicts with {show(value)} in {entry.subject}"
                raise FieldError(f"spec.nodeSelector.{key}", cause)
        return replace(
            spec,
            overhead=spec.overhead or entry.body.overhead.pod_fixed,
            node_selector=own | scheduling.node_selector,
            tolerations=spec.tolerations + scheduling.tolerations,
        )


def _check(entry: Entry[Object], quantities: Quantities, field: str) -> None:
    """Checked here, or the error would blame the pod that got the value."""
    try:
        parse_quantities(quantities, field)
    except FieldError as error:
        raise entry.fault(error) from None


def _with_pod_level_requests(spec: PodSpec) -> Resources | None:
    """A pod-level limit that no container mentions becomes the request, ahead of any LimitRange."""
    if spec.resources is None:
        return None
    own = [each.resources for each in spec.containers + spec.init_containers]
    mentioned = {key for each in own for key in each.requests | each.limits}
    copied = {key: value for key, value in spec.resources.limits.items() if key not in mentioned}
    return replace(spec.resources, requests=copied | spec.resources.requests)


def _with_defaults(containers: tuple[Container, ...], defaults: Resources) -> tuple[Container, ...]:
    def filled(own: Resources) -> Resources:
        # A container's own limit becomes its request before a LimitRange is consulted.
        absent = {key: value for key, value in defaults.requests.items() if key not in own.limits}
        return Resources(absent | own.requests, defaults.limits | own.limits)

    return tuple(replace(each, resources=filled(each.resources)) for each in containers)
