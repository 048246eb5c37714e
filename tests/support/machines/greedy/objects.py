"""Kubernetes objects as JSON, with the kubelets that run their pods."""

from collections import Counter
from datetime import UTC, datetime
from itertools import count

import msgspec

from apportion.adapters.kubernetes.decoding.kinds import type_of
from apportion.spec.model.cluster import FOREVER


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def name_of(body):
    return "{namespace}/{name}".format_map(body["metadata"])


def node_of(pod):
    return pod["spec"].get("nodeName")


def _asked(pod):
    """Amounts are written as whole numbers, or in thousandths."""
    (main,) = pod["spec"]["containers"]
    amounts = {
        resource: int(text[:-1]) if text.endswith("m") else 1000 * int(text)
        for resource, text in main["resources"]["limits"].items()
    }
    return Counter(amounts | {port["hostPort"]: 1000 for port in main.get("ports", ())})


class Objects:
    """A pod takes all of its grace to leave, and never ends but at its deadline."""

    def __init__(self, now):
        self.now, self.sinks, self._versions = now, {}, count(1)
        self._bodies, self._ends = {}, {}

    def of(self, kind, namespace=None):
        bodies = (body for (each, _), body in self._bodies.items() if each == kind)
        return [body for body in bodies if namespace in (None, body["metadata"]["namespace"])]

    def pod(self, name):
        return self._bodies.get(("Pod", name))

    def put(self, body):
        metadata = body["metadata"]
        metadata["resourceVersion"] = str(next(self._versions))
        metadata.setdefault("uid", metadata["resourceVersion"])
        metadata.setdefault("creationTimestamp", stamp(self.now))
        self._bodies[body["kind"], name_of(body)] = body
        self._tell("MODIFIED", body)

    def remove(self, body):
        del self._bodies[body["kind"], name_of(body)]
        self._ends.pop(body["metadata"]["uid"], None)
        self._tell("DELETED", body)

    def _tell(self, change, body):
        sink = self.sinks[type_of(body["apiVersion"], body["kind"])]
        sink.change(change, msgspec.Raw(msgspec.json.encode(body)))

    def admits(self, pod, node):
        """A kubelet looks at resources and ports, and at no affinity."""
        (host,) = (each for each in self.of("Node") if each["metadata"]["name"] == node)
        used = sum((_asked(each) for each in self.of("Pod") if node_of(each) == node), _asked(pod))
        room = host["status"]["allocatable"]
        return all(n <= 1000 * int(room.get(resource, 1)) for resource, n in used.items())

    def bind(self, pod, node):
        pod["spec"]["nodeName"] = node
        pod["status"] = {"phase": "Running", "startTime": stamp(self.now)}
        self.put(pod)

    def is_budgeted(self, pod):
        """Every budget here allows no disruption."""
        labels, namespace = pod["metadata"]["labels"], pod["metadata"]["namespace"]
        budgets = self.of("PodDisruptionBudget", namespace)
        return any(b["spec"]["selector"]["matchLabels"].items() <= labels.items() for b in budgets)

    def delete(self, pod, grace):
        """A later deletion can only shorten the grace."""
        metadata, gone = pod["metadata"], self.now + grace
        if not (grace and node_of(pod)):
            self.remove(pod)
        elif gone < self._ends.get(metadata["uid"], FOREVER):
            self._ends[metadata["uid"]] = gone
            metadata |= {"deletionTimestamp": stamp(gone), "deletionGracePeriodSeconds": grace}
            self.put(pod)

    def pass_time(self, seconds):
        self.now += seconds
        for pod in filter(node_of, self.of("Pod")):
            started = datetime.fromisoformat(pod["status"]["startTime"]).timestamp()
            deadline = started + pod["spec"].get("activeDeadlineSeconds", FOREVER)
            if self.now >= min(deadline, self._ends.get(pod["metadata"]["uid"], FOREVER)):
                self.remove(pod)
