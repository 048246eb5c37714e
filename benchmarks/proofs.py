"""How long the proofs take: `prove`, and a team's property test."""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from measure import APPORTION, header, row, timed

from apportion import api
from apportion.api.testing import Check, View

GPU = "nvidia.com/gpu"
ORGANISATIONS, DEPARTMENTS, TEAMS = 5, 3, 12  # Each of the one before: 200 tenants.
NODES = 91  # All but 3 of their GPUs are guaranteed.


def nodes() -> list[dict[str, Any]]:
    status = {"allocatable": {"cpu": 96, "memory": "512Gi", GPU: 8, "pods": 110}}
    return [
        {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": f"n{n}", "labels": {"pool": "batch" if n % 4 else "serving"}},
            "status": status,
        }
        for n in range(NODES)
    ]


def large_policy() -> dict[str, Any]:
    tenants: dict[str, Any] = {}
    for org in (f"org{n}" for n in range(ORGANISATIONS)):
        tenants[org] = {"namespaces": [], "limit": {GPU: 700}}
        for department in (f"{org}-dept{n}" for n in range(DEPARTMENTS)):
            tenants[department] = {"parent": org, "namespaces": [], "limit": {GPU: 400}}
            for n in range(TEAMS):
                tenants[f"{department}-team{n}"] = {
                    "parent": department,
                    "guarantee": {GPU: 2 + len(tenants) % 5, "cpu": 16 + len(tenants) % 40},
                    "limit": {GPU: 24 + n},
                }
    return {
        "version": 1,
        "aging": "30m",
        "pools": {"batch": {"pool": "batch"}},
        "bounded_pool": "batch",
        "classes": {
            "service": {"priority": 100, "preemptible": False},
            "training": {"priority": 10, "min_runtime": "10m", "max_runtime": "4h"},
            "scavenger": {"priority": 0, "yields": True, "claims": False},
        },
        "tenants": tenants,
    }


def theorems(output: Path) -> list[str]:
    header("Proofs", "command", "result", "seconds", "target")
    run = timed([APPORTION, "prove", "--output", "json"], output)
    proved = run.output["theorems"]
    claims = sum(theorem["claims"] for theorem in proved)
    result = f"{len(proved)} theorems, of {claims} claims"
    row("`apportion prove`", result, f"{run.seconds:.1f}", "60")
    missed = ["prove"] * (run.seconds >= 60)
    run = timed([APPORTION, "prove", "--mutants", "--output", "json"], output)
    found = run.output["mutants"]
    of_gate = sum(each["rule"].lower().startswith("gate.") for each in found["survivors"])
    caught = f"{found['caught']} of {found['total']} caught; {of_gate} of the rest are in the gate"
    row("`apportion prove --mutants`", caught, f"{run.seconds:.1f}", "")
    return missed


def no_job_evicts_itself(view: View) -> bool:
    return all(each.victim.name != each.for_job.name for each in view.evictions)


def property_test() -> None:
    header("Property test", "the default `Check().policy`", "seconds")
    example = Path(__file__).parents[1] / "examples" / "changes"
    inputs = {
        "examples/changes/base.yaml": (
            api.load_policy(example / "base.yaml"),
            api.load_cluster([example / "cluster.yaml"]),
        ),
        "the 200 tenants": (
            api.parse_policy(json.dumps(large_policy())),
            api.cluster_from_objects(nodes()),
        ),
    }
    for name, (policy, cluster) in inputs.items():
        begin = time.monotonic()
        Check().policy(policy, cluster, no_job_evicts_itself)
        row(name, f"{time.monotonic() - begin:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="not needed here")
    parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        missed = theorems(Path(scratch, "output.json"))
    property_test()
    sys.exit(f"missed: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
