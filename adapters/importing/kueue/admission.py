"""Who may submit to a ClusterQueue, and whether it admits anything: LocalQueues and selectors."""

import json

from apportion.adapters.importing.bearing import (
    EVERY_CLAIM,
    OF_ADMISSION,
    OF_ANY_EVICTION,
    OF_STARTS,
    nothing,
    on,
)
from apportion.adapters.importing.catalogue import NO_BEARING, Catalogue
from apportion.adapters.importing.cursor import Field
from apportion.adapters.importing.kueue.tree import Vertex
from apportion.adapters.importing.tenants import PASSING, Tenants
from apportion.adapters.kubernetes.decoding.inventory import with_scalars_as_text
from apportion.adapters.kubernetes.decoding.objects import LabelSelector
from apportion.adapters.kubernetes.translation.namespaces import Namespaces
from apportion.adapters.kubernetes.translation.selectors import label_selector
from apportion.adapters.policy.values import name as check_name
from apportion.spec.output.claims import OF_LIMITS, OF_VICTIMS, OF_WAITS, Claim
from apportion.spec.output.units import show_names

_CLOSED = "its tenant has a limit of 0 pods"
_NO_LOCAL_QUEUE = "no LocalQueue of the input points to it, so no pod belongs to it"
_LEFT_OUT = on(
    EVERY_CLAIM - {Claim.FIT, Claim.NO_GUARANTEE_LOST}, fix="add the LocalQueues to the files"
)


def read_admission(catalogue: Catalogue, roots: list[Vertex], tenants: Tenants) -> None:
    local_queues = catalogue.of("LocalQueue")
    namespaces = Namespaces(_namespace_labels(catalogue), map(_namespace, local_queues))
    feeders: dict[str, dict[str, Field]] = {}
    for name, local in local_queues.items():
        with local["metadata"]["name"].faults():
            check_name(name)
        feeders.setdefault(local["spec"]["clusterQueue"].name(""), {})[name] = local["spec"]
    for queue, spec in (each for root in roots for each in root.queues()):
        own = feeders.pop(queue.name, {})
        if not own:
            is_spare = nothing("nor can a job reach it in Kueue")
            spec.approximated(_NO_LOCAL_QUEUE, is_spare if local_queues else _LEFT_OUT)
        admitted = _admitted(spec["namespaceSelector"], set(map(_namespace, own)), namespaces)
        if _is_stopped(spec["stopPolicy"]) or not spec["namespaceSelector"].given:
            tenants.close(queue.tenant)
        for name, local in own.items():
            link = local["clusterQueue"]
            link.exact(f"pods that name this queue belong to the tenant {queue.tenant}")
            is_barred = spec["namespaceSelector"].given and _namespace(name) not in admitted
            if is_barred:
                link.exact(f"{queue.name} does not admit this namespace, so {_CLOSED}")
            _attach(name, local, queue.tenant, is_barred, tenants)
        _report_order(spec)
        _report_checks(spec)
    for name, local in (each for orphans in feeders.values() for each in orphans.items()):
        why = f"the input has no such ClusterQueue, so {_CLOSED}"
        local["clusterQueue"].approximated(why, on(OF_LIMITS | OF_VICTIMS))
        _attach(name, local, None, True, tenants)


def _namespace(local_queue: str) -> str:
    return local_queue.partition("/")[0]


def _namespace_labels(catalogue: Catalogue) -> dict[str, dict[str, str]]:
    labels = {}
    for name, namespace in catalogue.of("Namespace").items():
        labels[name] = namespace["metadata"]["labels"].read(dict[str, str], {})
        for label in namespace["metadata"]["labels"].entries().values():
            label.exact("namespace selectors are tested against it")
        namespace["spec"].exact(NO_BEARING)
        namespace.belongs_to(())
    return labels


def _admitted(field: Field, submitting: set[str], namespaces: Namespaces) -> set[str]:
    if not field.given:
        field.exact_default(f"without a selector Kueue admits nobody, so {_CLOSED}")
        return set()
    written = field.read(LabelSelector)
    with field.faults():
        picked, undecided = namespaces.select(label_selector(written, ""))
    if unknown := sorted(undecided & submitting):
        field.approximated(
            f"{_shown(field)} is taken to match {show_names(unknown)}, whose labels the input"
            " lacks",
            on(OF_ADMISSION, fix="add the Namespace objects to the files"),
        )
    else:
        field.exact("it is tested against the namespace of each LocalQueue")
    return submitting & (picked | undecided)


def _is_stopped(field: Field) -> bool:
    policy = field.choice("None", "Hold", "HoldAndDrain")
    if policy == "HoldAndDrain":
        field.approximated(f"{_CLOSED}, but what runs is not evicted", on(OF_VICTIMS))
    else:
        field.exact(_CLOSED if policy == "Hold" else "the queue is open")
    return policy != "None"


def _attach(name: str, spec: Field, tenant: str | None, is_barred: bool, tenants: Tenants) -> None:
    """A LocalQueue that admits nothing needs a tenant of its own."""
    if _is_stopped(spec["stopPolicy"]) or is_barred or tenant is None:
        parent, tenant = tenant, tenants.add(name, "local")
        tenants.set(tenant, parent=parent)
        tenants.close(tenant)
    spec.belongs_to([tenant])
    terms = tenants.terms[tenant]
    tenants.set(tenant, queues=(*terms.queues, name))
    if name.endswith("/default"):  # Kueue puts there the jobs that name no queue.
        tenants.set(tenant, namespaces=(*(terms.namespaces or ()), _namespace(name)))
    if (weight := spec["fairSharing"]["weight"]).given:
        weight.unsupported("the LocalQueues of a ClusterQueue are one tenant", on(OF_WAITS))


def _report_order(spec: Field) -> None:
    strategy = spec["queueingStrategy"]
    if strategy.choice("BestEffortFIFO", "StrictFIFO") == "StrictFIFO":
        strategy.approximated(
            f"{PASSING}; under StrictFIFO they wait for it, even within the quota",
            on(OF_STARTS, fix="use BestEffortFIFO"),
        )
    else:
        strategy.exact(f"jobs go by priority and then age; {PASSING}")
    mode = spec["admissionScope"]["admissionMode"]
    if mode.read(str, "NoAdmissionFairSharing") == "NoAdmissionFairSharing":
        mode.exact("LocalQueues are not ordered by their use")
    else:
        mode.unsupported("LocalQueues are not ordered by their use", on(OF_WAITS))


def _report_checks(spec: Field) -> None:
    for checks in (spec["admissionChecks"], spec["admissionChecksStrategy"]):
        if checks.value and checks.value != {"admissionChecks": []}:
            checks.unsupported(
                f"work starts without the checks {_shown(checks)}, which can hold or evict any job",
                on(OF_ADMISSION | OF_ANY_EVICTION),
            )
        else:
            checks.exact("it has no admission check")
    if (moves := spec["concurrentAdmissionPolicy"]).value:
        moves.unsupported("running work is not moved to a better flavor", on(OF_VICTIMS))


def _shown(field: Field) -> str:
    """In full, so that any change of it is a new gap."""
    return json.dumps(with_scalars_as_text(field.value), sort_keys=True).replace('"', "")
