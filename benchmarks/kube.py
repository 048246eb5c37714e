"""`apportion kube` beside the real kube-scheduler, each on a fresh control plane; and a takeover.

Prints its tables of docs/performance.md, and exits 1 if a target is missed.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from measure import Yardsticks, header, row
from prometheus_client.parser import text_string_to_metric_families

from apportion.adapters.kubeapi import Watcher

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))  # For the tests' control plane.

from support.kube.cluster import NAMESPACE, Cluster, path_of, pod
from support.kube.plane import ControlPlane, wait_for
from support.kube.scheduler import Scheduler

DUMP = "pack --nodes 1523 --seed 0"
LEAST_RATIO, MOST_TAKEOVER = 3, 30
QUIET_SECONDS, LONGEST_RACE = 5, 900
MOST_PODS = 0.9  # Until this share is bound, a pause is not the end.
DEFAULTS = ("--namespace", NAMESPACE)  # And so no policy.

Json = dict[str, Any]


class Race(NamedTuple):
    pods: int
    first: float  # Seconds from the start of the process.
    last: float
    cpu: list[float]  # Of the scheduler, the API server and etcd, up to the last bind.
    writes: Counter[str]

    @property
    def rate(self) -> float:
        return self.pods / self.last


class Binds:
    """When a watch showed each bind."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def replace(self, objects: list[object]) -> None:
        if objects:
            self.times += [time.monotonic()] * (len(objects) - len(self.times))

    def change(self, type: str, _: object) -> None:
        if type == "ADDED":
            self.times.append(time.monotonic())


@contextmanager
def loaded(items: list[Json], scheduler_name: str) -> Iterator[Cluster]:
    with ControlPlane() as plane:
        cluster = Cluster(plane)
        cluster.create_many(item for item in items if item["kind"] != "Pod")
        cluster.create_many(
            {**item, "spec": {**item["spec"], "schedulerName": scheduler_name}}
            for item in items
            if item["kind"] == "Pod"
        )
        yield cluster


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def writes(cluster: Cluster) -> Counter[str]:
    """The API server's own count, by resource."""
    lines = cluster.client.request("GET", "/metrics").decode().splitlines()
    text = "\n".join(line for line in lines if line.startswith("apiserver_request_total{"))
    counts: Counter[str] = Counter()
    for family in text_string_to_metric_families(text):
        for _, labels, value, *_ in family.samples:
            if labels["verb"] not in ("GET", "LIST", "WATCH"):
                counts[labels["resource"]] += int(value)
    return counts


def race(cluster: Cluster, items: list[Json], launch: Callable[[], int]) -> Race:
    """`launch` starts a scheduler, and returns its pid."""
    binds, query = Binds(), {"fieldSelector": "spec.nodeName!="}
    watcher = Watcher(cluster.client, path_of("Pod", namespace=None), binds, query=query)
    watcher.start()
    watcher.synced.wait()
    servers = [cluster.plane.pid(name) for name in ("kube-apiserver", "etcd")]
    written, idle = writes(cluster), [0, *map(cpu_seconds, servers)]
    begin, pids = time.monotonic(), [launch(), *servers]
    most = MOST_PODS * sum(item["kind"] == "Pod" for item in items)
    wait_for(lambda: len(binds.times) >= most, "most pods to be bound", LONGEST_RACE)
    count, cpu, made = 0, idle, None
    while not count or time.monotonic() < binds.times[-1] + QUIET_SECONDS:
        if len(binds.times) > count:
            count, cpu, made = len(binds.times), list(map(cpu_seconds, pids)), None
        elif made is None and time.monotonic() > binds.times[-1] + 1:
            made = writes(cluster)  # Too dear to ask for while binds go on.
        time.sleep(0.05)
    watcher.stop()
    used = [after - before for after, before in zip(cpu, idle, strict=True)]
    first, last = binds.times[0] - begin, binds.times[-1] - begin
    return Race(count, first, last, used, (made or writes(cluster)) - written)


def race_peer(items: list[Json]) -> Race:
    with loaded(items, "default-scheduler") as cluster:

        def launch() -> int:
            cluster.plane.start_scheduler()
            return cluster.plane.pid("kube-scheduler")

        return race(cluster, items, launch)


def race_and_kill(items: list[Json], scratch: Path) -> tuple[Race, float]:
    with loaded(items, "apportion") as cluster:
        kubeconfig = cluster.deploy("base", NAMESPACE, "apportion")
        leader, standby = (
            Scheduler(kubeconfig, Path(tempfile.mkdtemp(dir=scratch))) for _ in range(2)
        )

        def launch() -> int:
            leader.launch(*DEFAULTS)
            return leader.process.pid

        try:
            ours = race(cluster, items, launch)
            standby.launch(*DEFAULTS)
            wait_for(lambda: standby.get("/readyz"), "the standby")
            return ours, takeover(cluster, leader)
        finally:
            leader.stop(signal.SIGKILL)
            standby.stop(signal.SIGKILL)


def takeover(cluster: Cluster, leader: Scheduler) -> float:
    """It is killed at the worst time: when it has just renewed the Lease."""

    def renewed() -> str:
        return str(cluster.get("Lease", "apportion", NAMESPACE)["spec"]["renewTime"])

    earlier = renewed()
    wait_for(lambda: renewed() != earlier, "a renewal")
    begin = time.monotonic()
    leader.stop(signal.SIGKILL)
    cluster.create(pod("after"))
    cluster.wait_until_bound("after")
    return time.monotonic() - begin


def report(ours: Race, peer: Race, seconds: float) -> None:
    races = {"apportion": ours, "kube-scheduler": peer}
    names = ("pods bound", "first bind, s", "last bind, s", "pods a second")
    header("Binding on Kubernetes", "scheduler", *names, "times kube-scheduler's", "target")
    for name, each in races.items():
        row(
            *(name, f"{each.pods:,}", f"{each.first:.1f}", f"{each.last:.1f}", f"{each.rate:.0f}"),
            *(f"{each.rate / peer.rate:.1f}", f"at least {LEAST_RATIO}" if each is ours else ""),
        )
    names = ("writes", "of which Events", "its CPU, ms", "the API server's", "etcd's")
    header("The cost of a bound pod", "scheduler", *names)
    for name, each in races.items():
        counts = (f"{n / each.pods:.2f}" for n in (each.writes.total(), each.writes["events"]))
        row(name, *counts, *(f"{1000 * cpu / each.pods:.2f}" for cpu in each.cpu))
    header("Takeover on Kubernetes", "from SIGKILL to the standby's first bind, s", "target")
    row(f"{seconds:.1f}", f"under {MOST_TAKEOVER}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds tools/ and traces/")
    tools = parser.parse_args().shared / "tools"
    with tempfile.TemporaryDirectory() as scratch:
        items = json.loads(Yardsticks(tools, Path(scratch)).dump(DUMP).read_bytes())["items"]
        ours, seconds = race_and_kill(items, Path(scratch))
    report(ours, peer := race_peer(items), seconds)
    met = {
        f"{LEAST_RATIO} times kube-scheduler's pods a second": ours.rate >= LEAST_RATIO * peer.rate,
        f"a takeover in {MOST_TAKEOVER} s": seconds < MOST_TAKEOVER,
    }
    missed = [target for target, is_met in met.items() if not is_met]
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
