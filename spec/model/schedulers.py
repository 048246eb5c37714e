"""What apportion makes of other schedulers' pods. `plan` and `kube` both go by this."""

from msgspec.structs import replace

from apportion.spec.model.cluster import Cluster, Task

# On a node whose room is held against other schedulers. The cluster autoscaler copies a node's
# taints to the nodes that it thinks of adding, unless they have this prefix.
HOLD_TAINT = "status-taint.cluster-autoscaler.kubernetes.io/apportion-held"


def as_seen(task: Task, *, ours: bool) -> Task | None:
    """Another scheduler's pod is nothing until it is bound, and then load that stays."""
    if ours:
        return task
    return replace(task, fixed=True) if task.node else None


def is_in_use(cluster: Cluster) -> bool:
    """Whether any pod names apportion as its scheduler."""
    return any(name not in cluster.other_schedulers for name in cluster.tasks)


def of_others(cluster: Cluster) -> set[str]:
    """The pods of other schedulers. One that waits and names none is a manifest to try out."""
    tasks, named = cluster.tasks, cluster.other_schedulers
    return {name for name in named.keys() & tasks.keys() if named[name] or tasks[name].node}


def beside_others(cluster: Cluster) -> Cluster:
    """The cluster as `kube` sees it."""
    others = of_others(cluster)
    seen = (as_seen(task, ours=name not in others) for name, task in cluster.tasks.items())
    tasks = {task.name: task for task in seen if task}
    unseen = sorted(others - tasks.keys(), reverse=True)
    awaited = {gang: name for name in unseen if (gang := cluster.tasks[name].gang)}
    for name, task in tasks.items() if awaited else ():
        if task.gang in awaited:
            terms = replace(task.gang_terms, elsewhere=awaited[task.gang])
            tasks[name] = replace(task, gang_terms=terms)
    return replace(cluster, tasks=tasks)
