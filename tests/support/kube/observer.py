"""Judges a cluster by its watch stream alone, with none of apportion's code."""

import json
import socket
import ssl
import threading
from collections import Counter
from contextlib import closing, suppress
from fractions import Fraction
from http.client import HTTPException, HTTPSConnection

from support.waiting import until

_GANG = "scheduling.x-k8s.io/pod-group"
_PATHS = {
    "Node": "/api/v1/nodes",
    "Pod": "/api/v1/pods",
    "PodGroup": "/apis/scheduling.x-k8s.io/v1alpha1/podgroups",
}
_UNITS = {"m": Fraction(1, 1000), "k": 1000, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "": 1}


class Observer:
    """Records every version of every node, pod and PodGroup. `limits` go by namespace.

    Where the server has lost the history, as in a restart, it goes on from a new list.
    """

    def __init__(self, plane):
        self.limits = {}
        self._plane, self._tls = plane, ssl.create_default_context(cafile=plane.certificate)
        self._changes = []  # Each is a version, a kind, and objects by uid: None if deleted.
        self._known = {kind: {} for kind in _PATHS}
        self._sockets, self._closed = {}, threading.Event()

    def __enter__(self):
        for kind in _PATHS:
            version = self._list(kind)
            threading.Thread(target=self._follow, args=[kind, version], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        for each in list(self._sockets.values()):
            with suppress(OSError):
                socket.socket.shutdown(each, socket.SHUT_RDWR)

    def catch_up(self):
        def is_current():
            return all(
                _versions(self._read(kind)["items"]) == _versions(self._known[kind].values())
                for kind in _PATHS
            )

        until(is_current, "the observer to see what the server holds")

    def check(self):
        """Nothing was ever exceeded, and no gang stays partial."""
        self.catch_up()
        until(lambda: not self.partial_gangs(), f"the partial gangs {self.partial_gangs()}")
        assert not self.excesses(), self.excesses()

    def excesses(self):
        """Each node and limit that was exceeded at any version, however briefly."""
        found, room, pods = set(), {}, {}
        for _, kind, objects in sorted(self._changes, key=lambda change: change[0]):
            if kind == "Node":  # One that is removed keeps its last size.
                for node in filter(None, objects.values()):
                    room["node", node["metadata"]["name"]] = node["status"]["allocatable"]
            elif kind == "Pod":
                pods |= objects
                for (what, name, resource), amount in _held(filter(_holds, pods.values())).items():
                    if what == "node":
                        most = room.get((what, name), {}).get(resource, 0)
                    else:
                        most = self.limits.get(name, {}).get(resource)
                    if most is not None and amount > _amount(most):
                        found.add(f"{what} {name}: {amount} {resource} of {most}")
        return sorted(found)

    def partial_gangs(self):
        """Those with some members running now, but too few."""
        running = Counter(
            (each["metadata"]["namespace"], each["metadata"].get("labels", {}).get(_GANG))
            for each in self._running()
        )
        return sorted(
            group["metadata"]["name"]
            for group in self._known["PodGroup"].values()
            if 0
            < running[group["metadata"]["namespace"], group["metadata"]["name"]]
            < group["spec"]["minMember"]
        )

    def running(self):
        """The node of each pod, by name."""
        return {each["metadata"]["name"]: each["spec"]["nodeName"] for each in self._running()}

    def stopped(self):
        """The names of the pods that were ever being deleted."""
        changes = [objects for _, kind, objects in self._changes if kind == "Pod"]
        seen = (pod["metadata"] for objects in changes for pod in objects.values() if pod)
        return {each["name"] for each in seen if "deletionTimestamp" in each}

    def _running(self):
        holding = filter(_holds, self._known["Pod"].values())
        return [each for each in holding if "deletionTimestamp" not in each["metadata"]]

    def _follow(self, kind, version):
        while not self._closed.is_set():
            try:
                version = self._watch(kind, version or self._list(kind))
            except (OSError, HTTPException, ValueError):
                self._closed.wait(0.05)

    def _watch(self, kind, version):
        """Returns the version to go on from, or None if the server no longer has it."""
        with closing(self._connect()) as connection:
            answer = self._get(connection, f"{_PATHS[kind]}?watch=true&resourceVersion={version}")
            self._sockets[kind] = connection.sock
            with suppress(OSError, HTTPException, ValueError):
                for event in map(json.loads, answer):
                    if event["type"] == "ERROR":
                        return None
                    metadata = event["object"]["metadata"]
                    version = metadata["resourceVersion"]
                    body = None if event["type"] == "DELETED" else event["object"]
                    self._record(version, kind, {metadata["uid"]: body})
        return version

    def _list(self, kind):
        listing = self._read(kind)
        present = {each["metadata"]["uid"]: each for each in listing["items"]}
        version = listing["metadata"]["resourceVersion"]
        self._record(version, kind, dict.fromkeys(self._known[kind]) | present)
        return version

    def _record(self, version, kind, objects):
        self._changes.append((int(version), kind, objects))
        known = self._known[kind] | objects
        self._known[kind] = {uid: each for uid, each in known.items() if each}

    def _read(self, kind):
        with closing(self._connect()) as connection:
            return json.load(self._get(connection, _PATHS[kind]))

    def _connect(self):
        return HTTPSConnection("127.0.0.1", self._plane.port, context=self._tls)

    def _get(self, connection, path):
        connection.request("GET", path, headers={"Authorization": f"Bearer {self._plane.token}"})
        if (answer := connection.getresponse()).status != 200:
            raise HTTPException(f"{path}: {answer.status}")
        return answer


def _versions(objects):
    return {each["metadata"]["resourceVersion"] for each in objects}


def _holds(pod):
    """A pod that is being deleted still does."""
    return pod and "nodeName" in pod["spec"] and pod["status"]["phase"] in ("Pending", "Running")


def _held(pods):
    held = Counter()
    for pod in pods:
        requests = [each["resources"].get("requests", {}) for each in pod["spec"]["containers"]]
        for request in ({"pods": 1}, *requests):
            for resource, amount in request.items():
                held["node", pod["spec"]["nodeName"], resource] += _amount(amount)
                held["limit", pod["metadata"]["namespace"], resource] += _amount(amount)
    return held


def _amount(quantity):
    digits = str(quantity).rstrip("mkKMGi")
    return int(digits) * _UNITS[str(quantity).removeprefix(digits)]
