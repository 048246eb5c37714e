"""KAI's Queues as tenants, as its `proportion` and `minruntime` plugins read them."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from msgspec.structs import replace

from apportion.adapters.fields import show
from apportion.adapters.importing.bearing import EVERY_CLAIM, OF_ANY_EVICTION, OF_STARTS, on
from apportion.adapters.importing.catalogue import NO_BEARING
from apportion.adapters.importing.cursor import Field
from apportion.adapters.importing.tenants import Tenants, Terms, in_cycles, weight_of
from apportion.adapters.kubernetes.decoding.objects import Priority
from apportion.adapters.policy.checks import MOST_TENANT_DEPTH
from apportion.spec.model.amounts import CPU, total
from apportion.spec.model.cluster import SYSTEM_CRITICAL
from apportion.spec.model.policy import ClassPolicy
from apportion.spec.output.claims import OF_LIMITS, OF_VICTIMS, OF_WAITS, Claim

_GPU = "nvidia.com/gpu"
# Each with the policy's units in one of KAI's: a GPU, a millicore, a megabyte.
_RESOURCES = {"gpu": (_GPU, 1), "cpu": (CPU, 1), "memory": ("memory", 10**6)}
_INSTALLED_CLASSES = {"inference": 125, "build": 100, "build-preemptible": 75, "train": 50}
_DEFAULT_CLASS = "train"
_NOT_PREEMPTIBLE_FROM = 100
_DEFAULT_PRIORITY = 100  # Of a queue.

_SECONDS: dict[str, Fraction | int] = {"h": 3600, "m": 60, "s": 1, "ms": Fraction(1, 1000)}
_DURATION_PART = r"([0-9]{1,6}(?:\.[0-9]{1,9})?)(ms|h|m|s)"
_ASSUMES = (
    "KAI's scheduler has its default configuration, its GPUs are whole ones of nvidia.com/gpu, and"
    " every PriorityClass of 100 or more is among the files."
)


@dataclass(eq=False)
class _Queue:
    name: str
    tenant: str
    spec: Field
    parent: "_Queue | None" = None
    children: list["_Queue"] = field(default_factory=list)
    quota: dict[str, int] = field(default_factory=dict)  # It lacks what is unlimited.
    guarantee: dict[str, int] = field(default_factory=dict)

    def path(self) -> list["_Queue"]:
        """Itself, and then those above it."""
        path = [self]
        while (parent := path[-1].parent) is not None:
            path.append(parent)
        return path


def read_kai(
    objects: Mapping[str, Field], tenants: Tenants, classes: dict[str, ClassPolicy]
) -> Terms:
    """It adds KAI's terms to `classes`."""
    if not objects:
        return Terms()
    queues = _read_tree(objects, tenants)
    leaves = [each for each in queues if not each.children]
    tenants.open_to_all({each.name: each.tenant for each in leaves})
    for name, priority in _INSTALLED_CLASSES.items():
        classes.setdefault(name, ClassPolicy(priority=priority))
    min_runtime = _read_min_runtimes(queues, leaves)
    protected = []
    for name, terms in classes.items():
        if _NOT_PREEMPTIBLE_FROM <= (terms.priority or 0) < SYSTEM_CRITICAL:
            classes[name] = replace(terms, preemptible=False)
            protected.append(name)
        else:
            classes[name] = replace(terms, min_runtime=min_runtime)
    for queue in sorted(queues, key=lambda each: -len(each.path())):
        _read_amounts(queue, tenants)
        if queue.quota:  # Work that is not preemptible stays within the quota, at every level.
            tenants.set(queue.tenant, class_limits=dict.fromkeys(protected, queue.quota))
    for queue in queues:
        _report_quotas(queue, leaves)
    for siblings in ([q for q in queues if not q.parent], *(q.children for q in queues)):
        _read_priorities(siblings)
        for queue in siblings:
            _read_weight(queue, siblings, tenants)
    for leaf in leaves:
        tenants.set(leaf.tenant, default_class=_DEFAULT_CLASS, preempts_while_borrowing=False)
        leaf.spec.approximated(
            "its jobs are evicted only for a quota, a fair share or a priority; KAI also moves"
            " preemptible jobs to make room, even within their quota",
            on(OF_ANY_EVICTION),
        )
    return Terms(scheduler="KAI", evict_for_share=True, assumes=(_ASSUMES,))


def _read_tree(objects: Mapping[str, Field], tenants: Tenants) -> list[_Queue]:
    queues = {
        name: _Queue(name, tenants.add(name, "kai"), each["spec"]) for name, each in objects.items()
    }
    parents = {name: each.spec["parentQueue"].name("") for name, each in queues.items()}
    cyclic = in_cycles(parents)
    for name, queue in queues.items():
        queue.spec.belongs_to([queue.tenant])
        queue.spec["displayName"].exact(NO_BEARING)
        link, parent = queue.spec["parentQueue"], queues.get(parents[name])
        if not parents[name]:
            link.exact("it has no parent")
        elif parent is None or name in cyclic:
            tenants.close(queue.tenant)
            why = "parents form a cycle" if parent else f"the input lacks the queue {parents[name]}"
            link.approximated(
                f"{why}, so KAI would run nothing here; the tenant has a limit of 0 pods",
                on(EVERY_CLAIM),
            )
        else:
            queue.parent = parent
            parent.children.append(queue)
            tenants.set(queue.tenant, parent=parent.tenant)
            link.exact(f"its parent is the tenant {parent.tenant}")
    for queue in queues.values():
        if len(queue.path()) > MOST_TENANT_DEPTH:
            raise queue.spec["parentQueue"].fault(f"queues nest deeper than {MOST_TENANT_DEPTH}")
    return list(queues.values())


def _is_unlimited(number: Field) -> bool:
    return str(number.value) in ("-1", "-1.0")


def _amount(number: Field, resource: str, unit: int) -> int | None:
    """None is unlimited. What is left out is 0."""
    if _is_unlimited(number):
        number.exact("-1 means no bound")
        return None
    amount, part = divmod(number.thousandths() * unit if number.given else 0, 1000)
    if part and resource == _GPU:
        why = "it is rounded down, since a policy counts whole GPUs"
        number.approximated(why, on(OF_LIMITS | {Claim.FIT, Claim.NO_GUARANTEE_LOST}))
    else:
        target = "`limit`" if number.path.endswith("limit") else "`guarantee`"
        number.exact_default(f"it becomes {target}" if number.given else "KAI reads it as 0")
    return amount


def _read_amounts(queue: _Queue, tenants: Tenants) -> None:
    """Comes after its children."""
    limit, below = {}, total(child.guarantee for child in queue.children)
    for key, (resource, unit) in _RESOURCES.items():
        spec = queue.spec["resources"][key]
        quota, most = (_amount(spec[name], resource, unit) for name in ("quota", "limit"))
        if most is not None:
            limit[resource] = most
        if quota is not None:
            queue.quota[resource] = quota
        # An unlimited quota of CPU or memory is a guarantee that does not list them.
        bounds = [quota, most] if quota is not None or resource == _GPU else []
        owed = min((each for each in bounds if each is not None), default=below.get(resource, 0))
        if owed or resource in below:
            queue.guarantee[resource] = owed
    tenants.set(
        queue.tenant,
        guarantee=None if queue.guarantee == below else queue.guarantee,
        limit={**limit, **tenants.terms[queue.tenant].limit},
    )


def _report_quotas(queue: _Queue, leaves: list[_Queue]) -> None:
    for key, (resource, _) in _RESOURCES.items():
        quota, limit = (queue.spec["resources"][key][name] for name in ("quota", "limit"))
        if resource != _GPU and queue.quota.get(resource) == 0 and queue.guarantee.get(_GPU):
            quota.approximated(
                f"its GPUs bring their share of {resource}, but with a quota of 0, KAI reclaims"
                f" for a job that asks for {resource} only within a fair share of that",
                on(OF_STARTS | OF_VICTIMS, fix=f"give it a quota of {resource}, or -1"),
            )
        elif _is_unlimited(quota) and (resource != _GPU or _is_unlimited(limit)):
            outside = [each for each in leaves if queue not in each.path()]
            owed = [each.tenant for each in outside if each.guarantee.get(resource)]
            why = f"no guarantee is unlimited, but KAI lets it keep all the {resource} that it gets"
            if owed:
                quota.approximated(why, on(OF_STARTS, owed, fix="give it a quota"))
            if outside and resource == _GPU:
                quota.approximated(why, on(OF_VICTIMS, [each.tenant for each in outside]))


def _read_weight(queue: _Queue, siblings: list[_Queue], tenants: Tenants) -> None:
    weights = {key: queue.spec["resources"][key]["overQuotaWeight"] for key in _RESOURCES}
    tenants.set(queue.tenant, weight=weight_of(weights["gpu"]))
    for key, weight in weights.items():
        if len(siblings) == 1:
            weight.exact("it has no sibling to share with")
        elif key == "gpu" and not (weight.given and weight.thousandths()):
            why = "it becomes 0.001, the least weight; with 0, KAI gives no share above the quota"
            weight.approximated(why, on(OF_WAITS | OF_VICTIMS, [each.tenant for each in siblings]))
        elif weight_of(weight) != weight_of(weights["gpu"]):
            weight.approximated("a tenant has one weight, which is that of its GPUs", on(OF_WAITS))
        else:
            weight.exact("it becomes `weight`")


def _read_priorities(siblings: list[_Queue]) -> None:
    priorities = [each.spec["priority"] for each in siblings]
    values = [each.read(Priority, _DEFAULT_PRIORITY) for each in priorities]
    differ = len(set(values)) > 1
    bearing = on(OF_WAITS | OF_VICTIMS, [each.tenant for each in siblings])
    for priority, value in zip(priorities, values, strict=True):
        if differ and value != _DEFAULT_PRIORITY:
            priority.unsupported(
                "what is above the quotas is shared by weight alone; KAI gives it to the queues of"
                " the highest priority first",
                bearing,
            )
        else:
            priority.exact("it is the default" if differ else "its siblings have the same")


def _seconds(duration: Field) -> int:
    text = duration.read(str)
    if text != "0" and not re.fullmatch(f"(?:{_DURATION_PART}){{1,4}}", text):
        raise duration.fault(f"{show(text)} is not a duration", "write one such as 90s or 1h30m")
    parts = re.findall(_DURATION_PART, text)
    return math.ceil(sum(Fraction(number) * _SECONDS[unit] for number, unit in parts))


def _read_min_runtimes(queues: list[_Queue], leaves: list[_Queue]) -> int:
    """A class has one `min_runtime`, so it is kept only if all work is protected alike."""
    keys = ("preemptMinRuntime", "reclaimMinRuntime")

    def inherited(queue: _Queue, key: str) -> int:
        return next((_seconds(q.spec[key]) for q in queue.path() if q.spec[key].given), 0)

    # Against a reclaim, KAI reads it from the queue just below the common ancestor.
    times = {inherited(each, keys[0]) for each in leaves}
    times |= {inherited(each, keys[1]) for each in queues}
    common = times.pop() if len(times) == 1 else 0
    for queue in queues:
        for key in keys:
            if not (own := queue.spec[key]).given:
                continue
            own.exact("it becomes the `min_runtime` of each preemptible class")
            if (seconds := _seconds(own)) != common:
                why = "`min_runtime` belongs to a class, and the queues differ in it"
                own.unsupported(why, on(OF_WAITS | {Claim.NO_NEW_VICTIMS}))
            if seconds and key == keys[1]:
                own.approximated(
                    "KAI keeps no room for a job that waits to reclaim, so one protected borrower"
                    " can follow another for ever",
                    on(OF_STARTS, [each.tenant for each in leaves if each is not queue]),
                )
    return common
