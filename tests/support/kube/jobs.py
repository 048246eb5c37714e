"""Jobs for the real Job controller, and what a test reads of them."""

from support.kube.cluster import pod
from support.kube.plane import wait_for
from support.kube.scheduler import thing

SUSPENDED, TRACKING = "apportion/suspended", "batch.kubernetes.io/job-tracking"


def job(name, size, pods=None, **spec):
    """A stock Indexed Job of one GPU a rank. `pods` are options of `pod`."""
    options = {"gpus": 1, "restartPolicy": "Never", **(pods or {})}
    labels = {"app": name, **options.pop("labels", {})}
    template = {"metadata": {"labels": labels}, "spec": pod(name, **options)["spec"]}
    spec = {"completionMode": "Indexed", "completions": size, "parallelism": size, **spec}
    return thing("Job", name, "batch/v1", spec={"template": template, **spec})


def pods_of(cluster, name):
    """Those that have not ended, and are not being deleted."""
    return [
        each
        for each in cluster.list("Pod")
        if each["metadata"].get("labels", {}).get("app") == name
        and each["status"]["phase"] in ("Pending", "Running")
        and "deletionTimestamp" not in each["metadata"]
    ]


def names_of(cluster, name, phase):
    return {p["metadata"]["name"] for p in pods_of(cluster, name) if p["status"]["phase"] == phase}


def wait_for_pods(cluster, name, count, phase="Running"):
    """Returns their names."""

    def found():
        return len(names := names_of(cluster, name, phase)) == count and names

    return wait_for(found, f"{count} pods of {name} to be {phase}")


def failures(cluster, name):
    status = cluster.get("Job", name)["status"]
    return status.get("failed", 0) + len(status["uncountedTerminatedPods"].get("failed", ()))


def suspension(cluster, name):
    """Whether the Job is suspended, and apportion's mark."""
    found = cluster.get("Job", name)
    return found["spec"]["suspend"], found["metadata"].get("labels", {}).get(SUSPENDED)


def was_suspended(cluster, name):
    conditions = cluster.get("Job", name)["status"].get("conditions", ())
    return any(each["type"] == "Suspended" for each in conditions)
