"""PriorityClasses and Kueue's WorkloadPriorityClasses as classes."""

from apportion.adapters.importing.catalogue import NO_BEARING, Catalogue
from apportion.adapters.importing.cursor import Field
from apportion.adapters.kubernetes.decoding.objects import Priority
from apportion.adapters.kubernetes.translation.classes import workload_class
from apportion.spec.model.policy import ClassPolicy


def read_classes(catalogue: Catalogue) -> dict[str, ClassPolicy]:
    """Highest first."""
    classes, of_pods = {}, catalogue.of("PriorityClass")
    for name, each in of_pods.items():
        policy, is_default = each["preemptionPolicy"], each["globalDefault"]
        never = policy.choice("PreemptLowerPriority", "Never") == "Never"
        policy.exact("it becomes `preempts`")
        if is_default.read(bool, False):
            is_default.unsupported("the default class comes only from the cluster's dump")
        else:
            is_default.exact("it is not the default class")
        classes[name] = ClassPolicy(priority=_priority(each), preempts=False if never else None)
    for name, each in catalogue.of("WorkloadPriorityClass").items():
        own = classes[name].priority if name in of_pods else None
        given, priority = workload_class(name, _priority(each), own)
        classes.setdefault(given, ClassPolicy(priority=priority))
    return dict(sorted(classes.items(), key=lambda item: (-(item[1].priority or 0), item[0])))


def _priority(each: Field) -> int:
    each["description"].exact(NO_BEARING)
    each["value"].exact("it becomes `priority`")
    priority: int = each["value"].read(Priority)
    return priority
