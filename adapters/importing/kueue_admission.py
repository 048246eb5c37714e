"""Who may submit to a ClusterQueue, and whether it admits anything: LocalQueues and selectors."""

from apportion.adapters.importing.catalogue import NO_BEARING, Catalogue
from apportion.adapters.importing.cursor import Field
from apportion.adapters.importing.kueue_tree import Vertex
from apportion.adapters.importing.tenants import PASSING, Tenants
from apportion.adapters.kubernetes.decoding.objects import LabelSelector
from apportion.adapters.kubernetes.translation.namespaces import Namespaces
from apportion.adapters.kubernetes.translation.selectors import label_selector
from apportion.adapters.policy.values import name as check_name
from apportion.spec.output.units import show_names

_CLOSED = "its tenant has a limit of 0 pods"
_UNSUPPORTED = {
    "admissionChecks": "work starts without waiting for admission checks",
    "admissionChecksStrategy": "work starts without waiting for admission checks",
    "concurrentAdmissionPolicy": "running work is not moved to a better flavor",
}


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
            spec.approximated("no LocalQueue of the input points to it, so no pod belongs to it")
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
    for name, local in (each for orphans in feeders.values() for each in orphans.items()):
        local["clusterQueue"].approximated(f"the input has no such ClusterQueue, so {_CLOSED}")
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
            f"it is taken to match {show_names(unknown)}, whose labels the input lacks; add the"
            " Namespace objects"
        )
    else:
        field.exact("it is tested against the namespace of each LocalQueue")
    return submitting & (picked | undecided)


def _is_stopped(field: Field) -> bool:
    policy = field.choice("None", "Hold", "HoldAndDrain")
    if policy == "HoldAndDrain":
        field.approximated(f"{_CLOSED}, but what runs is not evicted")
    else:
        field.exact(_CLOSED if policy == "Hold" else "the queue is open")
    return policy != "None"


def _attach(name: str, spec: Field, tenant: str | None, is_barred: bool, tenants: Tenants) -> None:
    """A LocalQueue that admits nothing needs a tenant of its own."""
    if _is_stopped(spec["stopPolicy"]) or is_barred or tenant is None:
        parent, tenant = tenant, tenants.add(name, "local")
        tenants.set(tenant, parent=parent)
        tenants.close(tenant)
    terms = tenants.terms[tenant]
    tenants.set(tenant, queues=(*terms.queues, name))
    if name.endswith("/default"):  # Kueue puts there the jobs that name no queue.
        tenants.set(tenant, namespaces=(*(terms.namespaces or ()), _namespace(name)))
    if (weight := spec["fairSharing"]["weight"]).given:
        weight.unsupported("the LocalQueues of a ClusterQueue are one tenant")


def _report_order(spec: Field) -> None:
    strategy = spec["queueingStrategy"]
    if strategy.choice("BestEffortFIFO", "StrictFIFO") == "StrictFIFO":
        strategy.approximated(PASSING)
    else:
        strategy.exact(f"jobs go by priority and then age; {PASSING}")
    mode = spec["admissionScope"]["admissionMode"]
    if mode.read(str, "NoAdmissionFairSharing") == "NoAdmissionFairSharing":
        mode.exact("LocalQueues are not ordered by their use")
    else:
        mode.unsupported("LocalQueues are not ordered by their use")
    for key, why in _UNSUPPORTED.items():
        if spec[key].value:
            spec[key].unsupported(why)
