"""What is misspelt in a manifest, or indented to the wrong level.

Most fields of an object play no part here and are skipped. Skipping one of these too would plan a
pod without its requests or its constraints.
"""

from collections.abc import Collection
from difflib import get_close_matches

from apportion.adapters.kubernetes.decoding import frameworks, objects, workloads
from apportion.spec.model.cluster import SCHEDULER_NAME

_WRITTEN_BY_HAND = (
    *(objects.Metadata, objects.Container, objects.PodSpec, objects.Pod, workloads.Template),
    *(workloads.DeploymentSpec, workloads.Deployment, workloads.JobSpec, workloads.BatchJob),
    *(workloads.StatefulSetSpec, workloads.StatefulSet, frameworks.ReplicatedJob),
    *(frameworks.ReplicaSpec, frameworks.LeaderWorkerTemplate, frameworks.VolcanoTask),
    *(objects.NodeSpec, objects.NodeStatus, objects.Node),
)
_KEYS_BY_HOME = {
    "a container's `resources`": "requests limits",
    "a container": "resources ports",
    "an item of a container's `ports`": "hostPort",
    "the pod's `spec`": (
        "containers initContainers nodeName nodeSelector affinity tolerations volumes priority"
        " topologySpreadConstraints priorityClassName preemptionPolicy schedulerName hostNetwork"
        " schedulingGates runtimeClassName activeDeadlineSeconds terminationGracePeriodSeconds"
        " restartPolicy"
    ),
    "`affinity`": "nodeAffinity podAffinity podAntiAffinity",
    "`metadata`": "namespace labels annotations",
    "a Deployment's `spec`": "replicas",
    "a Job's `spec`": "parallelism completions suspend",
    "a Node's `spec`": "taints unschedulable",
    "a Node's `status`": "allocatable capacity",
}
_HOMES = {key: home for home, keys in _KEYS_BY_HOME.items() for key in keys.split()}
_LONGEST_KEY = 60


def mend(part: type, known: Collection[str], key: str) -> str:
    """How to mend a key that `part` does not read. Nothing if it does not look like a slip."""
    spellings = {_outline(each): each for each in known}
    if (outline := _outline(key)) in spellings:
        return f"write {spellings[outline]}"
    if part not in _WRITTEN_BY_HAND or len(key) > _LONGEST_KEY:
        return ""
    if key in _HOMES:
        return f"move it under {_HOMES[key]}"
    if outline.endswith("clas") and f"{outline}sname" in spellings:
        return f"write {spellings[f'{outline}sname']}"
    # Real fields that share a stem, as completionMode and completions do, differ more in length.
    alike = [each for each in spellings if abs(len(each) - len(outline)) <= 1]
    near = get_close_matches(outline, alike, n=1, cutoff=0.8)
    return f"write {spellings[near[0]]}" if near else ""


def is_our_name_misspelt(scheduler_name: str) -> bool:
    """`scheduler_name` is not ours as it stands."""
    outline = _outline(scheduler_name[:_LONGEST_KEY]).removesuffix("scheduler")
    return bool(get_close_matches(outline, [SCHEDULER_NAME], cutoff=0.75))


def _outline(key: str) -> str:
    """What is left of a key without its case, its separators and its plural."""
    return key.lower().replace("_", "").replace("-", "").removesuffix("s")
