"""ResourceQuotas: their ceilings, and what each pod in their scope is charged."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from apportion.adapters.fields import FieldError, show
from apportion.adapters.kubernetes.decoding.inventory import Entry, Inventory
from apportion.adapters.kubernetes.decoding.limits import QuotaSpec, ResourceQuota, ScopeExpression
from apportion.adapters.kubernetes.decoding.objects import (
    Expression,
    PodSpec,
)
from apportion.adapters.kubernetes.translation.resources import Demand
from apportion.adapters.kubernetes.translation.selectors import requirement
from apportion.adapters.quantity import check_resource_name, is_extended, parse_amount
from apportion.spec.model.amounts import CPU, SLOTS, Amounts, is_bytes, is_gpu
from apportion.spec.model.constraints import QuotaTraits, Requirement, Selector, selects

_COMPUTE = (CPU, "memory", "ephemeral-storage")
_NO_CHARGES: Mapping[str, Amounts] = {}


class Quotas:
    def __init__(self, inventory: Inventory, default_class: str) -> None:
        self.ceilings: dict[str, Amounts] = {}
        self.most_objects: dict[str, int] = {}  # By `count/pods`, which finished pods use too.
        self._default_class = default_class
        self._scopes: defaultdict[str, dict[str, Selector]] = defaultdict(dict)
        self._charges: dict[tuple[str, QuotaTraits, int], Mapping[str, Amounts]] = {}
        for name, entry in sorted(inventory.of(ResourceQuota).items()):
            try:
                scope, ceilings = tuple(_scope(entry.body.spec)), _ceilings(entry, inventory)
            except FieldError as error:
                raise entry.fault(error) from None
            if ceilings and not any(each.key == "VolumeAttributesClass" for each in scope):
                self.ceilings[name] = ceilings
                self._scopes[entry.body.namespace][name] = scope
                if (most := entry.body.spec.hard.get("count/pods")) is not None:
                    self.most_objects[name] = parse_amount("count/pods", most)

    def covers(self, namespace: str) -> bool:
        return namespace in self._scopes

    @property
    def scopes(self) -> dict[str, Selector]:
        return {name: s for each in self._scopes.values() for name, s in each.items() if s}

    def charges(self, namespace: str, spec: PodSpec, demand: Demand) -> Mapping[str, Amounts]:
        """`demand` must be one that `Demands` shares: charges are remembered by its identity."""
        if namespace not in self._scopes:
            return _NO_CHARGES
        terms = spec.affinity.pod_terms() if spec.affinity else ()
        traits = QuotaTraits(
            spec.priority_class_name or (self._default_class if spec.priority is None else ""),
            demand.best_effort,
            spec.active_deadline_seconds is not None,
            any(term.namespaces or term.namespace_selector is not None for term in terms),
        )
        if (key := (namespace, traits, id(demand))) not in self._charges:
            self._charges[key] = {
                name: charge
                for name, scope in self._scopes[namespace].items()
                if selects(scope, traits.as_labels())
                and (charge := _charge(demand, self.ceilings[name]))
            }
        return self._charges[key]


def _scope(spec: QuotaSpec) -> Iterator[Requirement]:
    expressions = (
        *spec.scope_selector.match_expressions,
        *(ScopeExpression(name, "Exists") for name in spec.scopes),
    )
    for index, each in enumerate(expressions):
        field = f"spec.scopeSelector.matchExpressions[{index}]"
        if each.operator != "Exists" and not each.scope_name.endswith("Class"):
            cause = f"{show(each.operator)} does not work on the scope {each.scope_name}"
            raise FieldError(f"{field}.operator", cause, "write Exists")
        yield requirement(Expression(each.scope_name, each.operator, each.values), field)


def _ceilings(entry: Entry[ResourceQuota], inventory: Inventory) -> dict[str, int]:
    ceilings: dict[str, int] = {}
    for written, value in sorted(entry.body.spec.hard.items()):
        resource = written.removeprefix("requests.").removeprefix("limits.")
        try:
            amount, key = parse_amount(resource, value), pod_key(written, resource)
        except FieldError as error:
            raise error.under(f"spec.hard.{written}") from None
        if key is not None:
            ceilings[key] = min(amount, ceilings.get(key, amount))
        elif is_gpu(resource) and f"requests.{resource}" not in entry.body.spec.hard:
            inventory.warn(
                f"{entry.subject}: Kubernetes ignores {written}, and so does this plan;"
                f" write requests.{resource}"
            )
    return ceilings


def pod_key(written: str, resource: str) -> str | None:
    """The one spelling of a key that limits pods. None for the rest, such as `services`."""
    if written in (SLOTS, "count/pods"):
        return SLOTS
    if written != resource and resource != "storage" and "/" not in resource:
        check_resource_name(resource)
    if written.startswith("limits."):
        return written if resource in _COMPUTE else None
    if resource == CPU or is_bytes(resource) or (written != resource and is_extended(resource)):
        return f"requests.{resource}"
    return None


def _charge(demand: Demand, ceilings: Amounts) -> Amounts:
    charges = {SLOTS: 1}
    charges |= {f"requests.{resource}": amount for resource, amount in demand.request.items()}
    charges |= {f"limits.{resource}": amount for resource, amount in demand.limits.items()}
    return {key: charges[key] for key in ceilings if key in charges}
