"""The columns of apportion's own CSV, and what to make of any other title."""

import re
from difflib import get_close_matches

from apportion.adapters.fields import FieldError, show
from apportion.adapters.quantity import check_resource_name
from apportion.adapters.workloads.table import column_key
from apportion.spec.model.amounts import CPU, is_gpu

FOREVER = "forever"
GPU = "nvidia.com/gpu"

FIELDS = {
    "name": "name",
    "tenant": "tenant",
    "class": "class_name",
    "submit": "submit",
    "duration": "duration",
    "tasks": "tasks",
    "priority": "priority",
    "grace": "grace",
    "max_runtime": "max_runtime",
    "checkpoint": "checkpoint",
    "failures": "failures",
    "preemptible": "preemptible",
    "repeatable": "repeatable",
    "disruption_budget": "disruption_budget",
}
"""The field of Submission that each column fills."""

ROLE_OF = "role_of"
OF_A_ROLE = ("class", "tasks", "priority", "max_runtime", "preemptible")
"""With the resources, the columns in which a role can differ from its job."""

PLACEMENT = ("node_selector", "tolerations", "spread", "host_port")
USUAL_RESOURCES = (CPU, "memory", GPU, "ephemeral-storage")

_OTHER_WORDS = {
    "name": ("job", "id"),
    "tenant": ("team", "namespace", "account", "queue", "user", "project"),
    "class": ("qos",),
    "submit": ("arrival", "start", "submitted", "submission"),
    "duration": ("runtime", "elapsed"),
    "tasks": ("pods", "replicas", "nodes", "workers"),
    "max_runtime": ("timelimit", "walltime", "deadline"),
    "node_selector": ("selector",),
    CPU: ("cpus", "cores", "vcpu", "vcpus"),
    "memory": ("mem", "ram"),
    GPU: ("gpu", "gpus"),
    "ephemeral-storage": ("disk", "storage"),
}


def resource_of(title: str) -> str | None:
    """The resource that a column's title names, in whatever case it is written."""
    lower = title.lower()
    if lower.startswith("hugepages-") and lower.endswith("i"):
        title = f"{lower[:-2]}{lower[-2].upper()}i"
    for name in (lower,) if is_gpu(lower) else (title, lower, re.sub("[_ ]", "-", lower)):
        try:
            check_resource_name(name)
        except FieldError:
            continue
        return name
    return None


def refuse_near_miss(title: str, present: set[str]) -> None:
    """A title that looks like a column which the file lacks was surely meant as that column."""
    key = column_key(title)[:80]
    if any(map(is_gpu, present)):
        present = present | {GPU}
    known = (*FIELDS, ROLE_OF, *PLACEMENT, *USUAL_RESOURCES)
    absent = [each for each in known if each not in present]
    words = set(re.findall("[a-z]+", key))
    by_word = [each for each in absent if words & {each, *_OTHER_WORDS.get(each, ())}]
    if nearest := get_close_matches(key, absent, n=1, cutoff=0.75) or by_word:
        is_time = nearest[0] in ("submit", "duration", "grace", "max_runtime", "checkpoint")
        unit = " (in seconds, or with a unit in each cell, as 2h)" * is_time
        fix = f"write {nearest[0]}{unit}, or remove the column"
        raise FieldError("", f"{show(title)} is not a column or a resource", fix)
