"""Owners of pods, as their users write them, and what the adapter makes of their pods."""

from collections import defaultdict

from support.kube.manifests import GPU, container, pod, thing

INDEX = "batch.kubernetes.io/job-completion-index"
VOLCANO = "scheduling.volcano.sh/v1beta1"


def template(annotations=None, **spec):
    spec = {"containers": [container(limits={GPU: "1"})], **spec}
    return {"metadata": {"annotations": annotations or {}}, "spec": spec}


def job_spec(size, pods=None, **spec):
    indexed = {"completionMode": "Indexed", "parallelism": size, "completions": size}
    return {**indexed, "template": pods or template(), **spec}


def job(size, meta=None, status=None, name="w", **spec):
    return thing("Job", name, "batch/v1", meta, spec=job_spec(size, **spec), status=status)


def replicated(name, replicas, size, pods=None, **fields):
    made = {"spec": job_spec(size, pods)}
    return {"name": name, "replicas": replicas, "template": made, **fields}


def job_set(*jobs, meta=None, status=None, **spec):
    spec = {"replicatedJobs": list(jobs), **spec}
    return thing("JobSet", "w", "jobset.x-k8s.io/v1alpha2", meta, spec=spec, status=status)


def kubeflow(kind, replicas, meta=None, pods=None, **spec):
    specs = {role: {"replicas": n, "template": pods or template()} for role, n in replicas.items()}
    field = f"{kind.removesuffix('Job').lower()}ReplicaSpecs"
    return thing(kind, "w", "kubeflow.org/v1", meta, spec={field: specs, **spec})


def ray(*groups, **spec):
    workers = [{"template": template(), **each} for each in groups]
    spec = {"headGroupSpec": {"template": template()}, "workerGroupSpecs": workers, **spec}
    return thing("RayCluster", "w", "ray.io/v1", spec=spec)


def lws(size, meta=None, group=None, **spec):
    group = {"size": size, "workerTemplate": template(), **(group or {})}
    spec = {"leaderWorkerTemplate": group, **spec}
    return thing("LeaderWorkerSet", "w", "leaderworkerset.x-k8s.io/v1", meta, spec=spec)


def member(name, owner=None, labels=None, annotations=None, state="Pending", **spec):
    """A stored pod of one GPU. `owner` is the kind of its controller, which is named w."""
    meta = {"uid": name, "labels": labels or {}, "annotations": annotations or {}}
    if owner:
        meta["ownerReferences"] = [{"kind": owner, "name": "w", "controller": True}]
    bound = {} if state == "Pending" else {"nodeName": "n1"}
    return pod(name, meta, {"phase": state}, **template(**bound, **spec)["spec"])


def gangs_of(cluster):
    """By the name of each gang: its minimum, those of its roles, and its number of members."""
    members = defaultdict(list)
    for task in cluster.tasks.values():
        if task.gang:
            members[task.gang].append(task)
    assert members.keys() == cluster.gangs.keys()
    found = {}
    for name, tasks in members.items():
        (terms,) = {task.gang_terms for task in tasks}
        assert {task.role for task in tasks} <= {"", *dict(terms.minimums)}
        found[name.removeprefix("ml/")] = cluster.gangs[name], dict(terms.minimums), len(tasks)
    return found


def domains_of(cluster, *, required=True):
    """By node label, the sets of pods that share a domain of it."""
    groups = defaultdict(list)
    for name, task in sorted(cluster.tasks.items()):
        for each in task.constraints.together:
            if each.required == required:
                groups[each.key, each.group].append(name.removeprefix("ml/"))
    found = defaultdict(list)
    for (key, _), names in groups.items():
        found[key].append(" ".join(names))
    return {key: sorted(sets) for key, sets in found.items()}
