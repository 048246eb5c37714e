"""How long `verify` takes on large policies, and how well it keeps to its time limit."""

import argparse
import json
import sys
import tempfile
from collections import Counter
from copy import deepcopy
from pathlib import Path
from random import Random
from typing import Any

from measure import APPORTION, header, row, timed

from proofs import GPU, large_policy, nodes

Tree = dict[str, Any]

CLASSES = {
    "service": {"priority": 10000, "preemptible": False},
    "notebook": {"priority": 2000, "preempts": False, "max_runtime": "8h"},
    "training": {"priority": 1000, "min_runtime": "15m", "max_runtime": "1d"},
    "scavenger": {"priority": 0, "yields": True, "claims": False},
}


def in_pools(teams: int, pools: int) -> tuple[list[Tree], Tree]:
    """Departments of ten teams, each guaranteed GPUs in up to three pools with few to spare."""
    dice, needs, tenants = Random(1), Counter[int](), dict[str, Tree]()
    for team in range(teams):
        department = f"dept{team // 10}"
        tenants.setdefault(department, {"namespaces": [], "classes": list(CLASSES)})
        places = dice.sample(range(pools), dice.randint(1, 3))
        amounts = {pool: dice.choice([2, 4, 8, 12, 16]) for pool in places}
        needs.update(amounts)
        tenants[f"team{team}"] = {
            "parent": department,
            "guarantee": {f"{GPU}@p{pool}": amount for pool, amount in amounts.items()},
            "limit": {GPU: sum(amounts.values()) + dice.choice([8, 16, 32])},
            "class_limits": {"notebook": {GPU: 4}},
        }
    hosts = [
        {**nodes()[0], "metadata": {"name": f"p{pool}-{n}", "labels": {"pool": f"p{pool}"}}}
        for pool in range(pools)
        for n in range(needs[pool] // 8 + 2)
    ]
    labels = {f"p{pool}": {"pool": f"p{pool}"} for pool in range(pools)}
    bounds = {"aging": "1h", "bounded_pool": "p0", "pools": labels}
    return hosts, {"version": 1, **bounds, "classes": CLASSES, "tenants": tenants}


def changed(policy: Tree, key: str, by: int, tenants: int) -> Tree:
    """With each amount under a key moved, for so many of the tenants that have a guarantee."""
    new = deepcopy(policy)
    for terms in [each for each in new["tenants"].values() if "guarantee" in each][:tenants]:
        terms[key] = {name: amount + by for name, amount in terms[key].items()}
    return new


def measure(scratch: Path, what: str, hosts: list[Tree], *policies: Tree, limit: int) -> float:
    """Returns the seconds that it took."""
    files = [scratch / f"{number}.json" for number in range(len(policies) + 1)]
    for file, content in zip(files, ({"kind": "List", "items": hosts}, *policies), strict=True):
        file.write_text(json.dumps(content))
    command = [APPORTION, "verify", *map(str, files[1:]), "--cluster", str(files[0])]
    options = ["--output", "json", "--time-limit", str(limit)]
    run = timed([*command, *options], scratch / "output.json", statuses=(0, 1, 3))
    counts = Counter(result["verdict"] for result in run.output["results"])
    verdicts = ", ".join(f"{counts[name]:,} {name}" for name in sorted(counts))
    row(what, verdicts, f"{run.seconds:.1f}", str(limit))
    return run.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="not needed here")
    parser.parse_args()
    tree, (many, large), (few, small) = large_policy(), in_pools(200, 8), in_pools(20, 4)
    decided = {
        "200 tenants in three levels": (nodes(), tree),
        "the same, with one guarantee cut": (nodes(), tree, changed(tree, "guarantee", -1, 1)),
        "200 teams in 8 pools": (many, large),
        "the same, with one limit raised": (many, large, changed(large, "limit", 8, 1)),
    }
    cut_short = {
        "the same, with every guarantee raised too far": (
            60,
            many,
            changed(large, "guarantee", 4, 200),
        ),
        "20 teams in 4 pools, changed likewise": (
            10,
            few,
            small,
            changed(small, "guarantee", 4, 20),
        ),
    }
    header("Verify", "policy", "results", "seconds", "time limit")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        missed = [w for w, case in decided.items() if measure(scratch, w, *case, limit=60) >= 60]
        for what, (limit, *case) in cut_short.items():
            missed += [what] * (measure(scratch, what, *case, limit=limit) > 1.1 * limit)
    sys.exit(f"missed: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
