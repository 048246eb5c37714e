"""PriorityClasses and Kueue's WorkloadPriorityClasses as classes."""

from apportion.adapters.importing.bearing import nothing, on
from apportion.adapters.importing.catalogue import KAI_QUEUE, NO_BEARING, Catalogue
from apportion.adapters.importing.cursor import Field
from apportion.adapters.kubernetes.decoding.objects import Priority
from apportion.adapters.kubernetes.translation.classes import workload_class
from apportion.spec.model.policy import ClassPolicy
from apportion.spec.output.claims import Claim


def read_classes(catalogue: Catalogue) -> dict[str, ClassPolicy]:
    classes, of_pods = {}, catalogue.of("PriorityClass")
    for name, each in of_pods.items():
        preempts = _preempts(each["preemptionPolicy"], catalogue)
        classes[name] = ClassPolicy(priority=_priority(each), preempts=preempts)
    for name, each in catalogue.of("WorkloadPriorityClass").items():
        own = classes[name].priority if name in of_pods else None
        given, priority = workload_class(name, _priority(each), own)
        classes.setdefault(given, ClassPolicy(priority=priority))
    return classes


def read_default_class(catalogue: Catalogue) -> str | None:
    """Of several, Kubernetes takes the lowest."""
    defaults = []
    for name, each in catalogue.of("PriorityClass").items():
        if (is_default := each["globalDefault"]).read(bool, False):
            defaults.append((_priority(each), name))
            is_default.approximated(
                "it becomes the `default_class` of the imported tenants; for other namespaces it"
                " counts only from the cluster's dump",
                nothing("those may name the class too"),
            )
        else:
            is_default.exact("it is not the default class")
    return min(defaults)[1] if defaults else None


def _preempts(policy: Field, catalogue: Catalogue) -> bool | None:
    policy.exact("it becomes `preempts`")
    if policy.choice("PreemptLowerPriority", "Never") != "Never":
        return None
    if catalogue.of("ClusterQueue") or catalogue.of(KAI_QUEUE):
        policy.approximated(
            "it becomes `preempts: true`, since Kueue and KAI do not read it; pods outside their"
            " queues then preempt too",
            nothing("every verdict assumes that work goes through the queues"),
        )
        return True
    if catalogue.of("Queue"):
        why = "its jobs may still reclaim, which Volcano does not let them"
        policy.approximated(why, on(frozenset({Claim.ALWAYS_GETS})))
    return False


def _priority(each: Field) -> int:
    each["description"].exact(NO_BEARING)
    each["value"].exact("it becomes `priority`")
    priority: int = each["value"].read(Priority)
    return priority
