"""The real `apportion kube` process, and what a test reads of its work."""

import json
import signal
import subprocess
import sys
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from support.kube.cluster import GPU, pod
from support.kube.plane import HOST, free_ports, wait_for

GANG = "scheduling.x-k8s.io/pod-group"


class Scheduler:
    """Its policy is a file in `folder`, beside its log. Its `patch` is run in it first."""

    def __init__(self, kubeconfig, folder):
        self._kubeconfig, self.process, self.patch = kubeconfig, None, ""
        self.policy, self._log = folder / "policy.yaml", folder / "scheduler.log"
        self.write_policy("")

    def write_policy(self, text):
        self.policy.write_text(policy_text(text))

    def launch(self, *flags):
        (self.port,) = free_ports(1)
        flags = flags or ("--policy", self.policy)
        command = ["kube", "--kubeconfig", self._kubeconfig, "--listen", f"{HOST}:{self.port}"]
        program = ["-m", "apportion.cli"]
        if self.patch:
            program = ["-c", f"{self.patch}\nimport apportion.cli.__main__"]
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, *program, *command, *flags], stdout=log, stderr=log
            )

    def start(self, policy=None, *flags):
        """Returns once it schedules."""
        if policy is not None:
            self.write_policy(policy)
        self.launch(*flags)
        wait_for(lambda: self.metric("leader"), "the scheduler to lead")

    def stop(self, how=signal.SIGTERM):
        if self.process is None:
            return None
        self.process.send_signal(how)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()
            self.process = None

    @property
    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    def get(self, path):
        """None if it does not answer with success."""
        assert self.process.poll() is None, self.log
        try:
            with build_opener(ProxyHandler({})).open(f"http://{HOST}:{self.port}{path}") as answer:
                return answer.read().decode()
        except (URLError, ConnectionError):
            return None

    def metric(self, name, **labels):
        """The sum over the samples that have these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics") or "")
            for sample in family.samples
            if sample.name == f"apportion_{name}" and labels.items() <= sample.labels.items()
        )


def policy_text(text):
    tick = "" if "tick:" in text else "tick: 2s\n"
    return f"version: 1\n{tick}{text.replace('GPU', GPU)}"


def thing(kind, name, api="v1", namespace="default", **fields):
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **fields}


def priority_class(name, value):
    return thing("PriorityClass", name, "scheduling.k8s.io/v1", None, value=value)


def deployment(name, replicas, **options):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod(name, **options)["spec"]}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return thing("Deployment", name, "apps/v1", spec=spec)


def budget(app, **terms):
    spec = {"selector": {"matchLabels": {"app": app}}, **terms}
    return thing("PodDisruptionBudget", app, "policy/v1", spec=spec)


def gang(name, size, **options):
    """Its PodGroup, then its pods NAME-0, NAME-1 and so on."""
    group = thing("PodGroup", name, "scheduling.x-k8s.io/v1alpha1", spec={"minMember": size})
    labels = {GANG: name, "app": name}
    return [group, *(pod(f"{name}-{n}", labels=labels, **options) for n in range(size))]


def bound(cluster):
    """The node of each pod that has one and is not being deleted."""
    return {
        each["metadata"]["name"]: each["spec"]["nodeName"]
        for each in cluster.list("Pod")
        if "nodeName" in each["spec"] and "deletionTimestamp" not in each["metadata"]
    }


def condition(cluster, name, namespace="default"):
    conditions = cluster.get("Pod", name, namespace)["status"].get("conditions", ())
    return next((each for each in conditions if each["type"] == "PodScheduled"), {})


def wait_until_told(cluster, name, text, namespace="default"):
    def told():
        found = condition(cluster, name, namespace)
        return text in found.get("message", "") and found

    try:
        return wait_for(told, f"{name} to be told {text!r}")
    except TimeoutError as error:
        error.add_note(json.dumps(condition(cluster, name, namespace)))
        raise


def wait_for_event(cluster, reason, about=None):
    """Returns its message."""

    def found():
        for each in cluster.list("Event"):
            if each["reason"] == reason and about in (None, each["involvedObject"]["name"]):
                return each["message"]
        return None

    return wait_for(found, f"the Event {reason}")
