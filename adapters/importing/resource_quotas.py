"""ResourceQuotas as the limits of a tenant for each namespace."""

from collections.abc import Mapping

from apportion.adapters.importing.bearing import OF_ADMISSION, nothing, on
from apportion.adapters.importing.cursor import Field
from apportion.adapters.importing.tenants import Tenants
from apportion.adapters.kubernetes.decoding.limits import ScopeSelector
from apportion.adapters.kubernetes.translation.quotas import pod_key
from apportion.spec.model.amounts import Amounts

_STILL_APPLIES = "the ResourceQuota itself applies if it is in the cluster's dump"
_LEFT_OUT = on(OF_ADMISSION, fix="give the ResourceQuota with the cluster instead")


def read_resource_quotas(quotas: Mapping[str, Field], tenants: Tenants) -> None:
    """Comes last: a limit on a namespace's tenant would keep its pods out of their queues."""
    # A queue that names no namespace, such as Volcano's, draws from all: that is "".
    queued = {each.rpartition("/")[0] for terms in tenants.terms.values() for each in terms.queues}
    owners: dict[str, str] = {}
    for name, quota in quotas.items():
        namespace, spec = name.partition("/")[0], quota["spec"]
        classes = _classes(spec)
        limits = _limits(spec["hard"])
        if classes is None or queued & {namespace, ""}:
            why = "its scope cannot be said" if classes is None else "its pods belong to queues"
            for _, _, entry in limits:
                entry.unsupported(f"{why}; {_STILL_APPLIES}", _LEFT_OUT)
            continue
        if limits and namespace not in owners:
            tenant = owners[namespace] = tenants.add(namespace, "namespace")
            tenants.set(tenant, namespaces=None if tenant == namespace else (namespace,))
        for resource, amount, entry in limits:
            terms = tenants.terms[owners[namespace]]
            if classes:
                lowered = {
                    c: _lower(terms.class_limits.get(c, {}), resource, amount) for c in classes
                }
                tenants.set(owners[namespace], class_limits={**terms.class_limits, **lowered})
            else:
                tenants.set(owners[namespace], limit=_lower(terms.limit, resource, amount))
            if len(classes) > 1:
                why = "each class gets the whole amount, which they ought to share"
                entry.approximated(why, on(OF_ADMISSION))
            else:
                entry.exact(f"it becomes `{'class_limits' if classes else 'limit'}`")
    drawing: dict[str, set[str]] = {namespace: {tenant} for namespace, tenant in owners.items()}
    for tenant, terms in tenants.terms.items():
        for queue in terms.queues:
            drawing.setdefault(queue.rpartition("/")[0], set()).add(tenant)
    for name, quota in quotas.items():
        quota.belongs_to(
            each for key in (name.partition("/")[0], "") for each in drawing.get(key, ())
        )


def _lower(limit: Amounts, resource: str, amount: int) -> Amounts:
    return {**limit, resource: min(amount, limit.get(resource, amount))}


def _limits(hard: Field) -> list[tuple[str, int, Field]]:
    limits = []
    for written, entry in hard.entries().items():
        resource = written.removeprefix("requests.").removeprefix("limits.")
        with entry.faults():
            key = pod_key(written, resource)
        if key is None:
            entry.unsupported(
                "it does not limit what pods request", nothing("verdicts are about pods")
            )
        elif key.startswith("limits."):
            entry.unsupported(f"a policy counts requests, not limits; {_STILL_APPLIES}", _LEFT_OUT)
        elif entry.names_resource(resource := key.removeprefix("requests.")):
            limits.append((resource, entry.amount(resource), entry))
    return limits


def _classes(spec: Field) -> tuple[str, ...] | None:
    """The classes that it is for: none if it is for all pods, and None for any other scope."""
    scopes, selector = spec["scopes"], spec["scopeSelector"]
    expressions = selector.read(ScopeSelector, ScopeSelector()).match_expressions
    if not scopes.each() and not expressions:
        selector.exact("it selects every pod")
        return ()
    if not scopes.each() and [(e.scope_name, e.operator) for e in expressions] == [
        ("PriorityClass", "In")
    ]:
        (only,) = selector["matchExpressions"].each()
        for part in (only["scopeName"], only["operator"], *only["values"].each()):
            part.exact("it chooses the classes of `class_limits`")
        if classes := tuple(dict.fromkeys(each.name() for each in only["values"].each())):
            return classes
        raise only["values"].fault("In needs at least one value")
    for part in (*scopes.each(), *[selector] * bool(expressions)):
        why = "a limit is for all of a tenant's pods, or for named classes"
        part.unsupported(why, nothing("the quota's amounts have findings of their own"))
    return None
