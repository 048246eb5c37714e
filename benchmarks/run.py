"""`apportion plan` beside the real kube-scheduler, on dumps made from a production GPU trace.

Prints the tables of docs/performance.md, and exits 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from measure import APPORTION, Yardsticks, header, row, timed

PREEMPTIONS = ((200, 20), (200, 50), (1523, 50))
KNOWN_MINIMA = {(200, 20): 13, (200, 50): 54}  # On seed 0.


def pack(yardsticks: Yardsticks, with_peer: bool) -> list[str]:
    header("Packing", "scheduler", "pods placed", "GPUs allocated", "seconds", "MiB")
    dump = yardsticks.dump("pack --nodes 1523 --seed 0")
    run = yardsticks.plan(dump)
    ours = run.output["summary"]
    pods, gpus = ours["started"] + ours["waiting"], ours["gpus_total"]

    def report(name: str, placed: int, allocated: int, seconds: float, memory: str) -> None:
        share = f"{allocated:,} of {gpus:,} ({allocated / gpus:.1%})"
        row(name, f"{placed:,} of {pods:,}", share, f"{seconds:.1f}", memory)

    report(
        "apportion", ours["started"], ours["gpus_allocated"], run.seconds, f"{run.mebibytes:.0f}"
    )
    missed = ["pack: memory"] if run.mebibytes >= 1024 else []
    for profile in ("default", "binpack") if with_peer else ():
        peer = yardsticks.peer(dump, profile)
        name = f"kube-scheduler, {profile}"
        report(name, peer["pods_placed"], peer["gpus_allocated"], peer["seconds"], "")
        if ours["gpus_allocated"] < 0.99 * peer["gpus_allocated"]:
            missed.append(f"pack: GPUs allocated, against {profile}")
        if run.seconds >= peer["seconds"] / 10:
            missed.append(f"pack: time, against {profile}")
    return missed


def preempt(yardsticks: Yardsticks, with_peer: bool) -> list[str]:
    names = ("nodes", "urgent pods", "victims (GPUs)", "proved floor", "solver seconds")
    header("Preemption", *names, "kube-scheduler's victims (GPUs)")
    missed = []
    for nodes, urgent in PREEMPTIONS:
        arguments = f"preempt --nodes {nodes} --urgent {urgent} --seed 0"
        peer = yardsticks.peer(yardsticks.dump(arguments)) if with_peer else None
        for gang in ("", " --gang"):
            plan = yardsticks.plan(yardsticks.dump(arguments + gang)).output
            ours, solver = plan["summary"], plan["solver"]
            row(
                f"{nodes:,}",
                f"{urgent}, as one gang" if gang else urgent,
                f"{ours['evicted']} ({ours['evicted_gpus']})",
                solver["victims_lower_bound"],
                f"{solver['seconds']:.1f}",
                f"{peer['victims']} ({peer['victim_gpus']})" if peer and not gang else "",
            )
            most = KNOWN_MINIMA.get((nodes, urgent), sys.maxsize)
            most = min(most, peer["victims"]) if peer else most
            if ours["started"] < urgent or ours["evicted"] > most or solver["seconds"] > 5:
                missed.append(arguments + gang)
    return missed


def seeds(yardsticks: Yardsticks) -> None:
    header(
        "Ten seeds of 1,523 nodes and 50 urgent pods",
        "seed",
        "victims",
        "proved floor",
        "solver seconds",
    )
    for seed in range(10):
        plan = yardsticks.plan(
            yardsticks.dump(f"preempt --nodes 1523 --urgent 50 --seed {seed}")
        ).output
        solver = plan["solver"]
        row(
            seed,
            plan["summary"]["evicted"],
            solver["victims_lower_bound"],
            f"{solver['seconds']:.1f}",
        )


def backlog(yardsticks: Yardsticks) -> None:
    header(
        "A backlog of three priorities",
        "nodes",
        "pods started",
        "victims",
        "proved floor",
        "seconds",
    )
    for nodes, pending in ((64, 5000), (1523, 2000)):
        run = yardsticks.plan(
            yardsticks.dump(f"steady --nodes {nodes} --pending {pending} --seed 0")
        )
        ours, floor = run.output["summary"], run.output["solver"]["victims_lower_bound"]
        row(
            f"{nodes:,}",
            f"{ours['started']:,} of {pending:,}",
            ours["evicted"],
            floor,
            f"{run.seconds:.1f}",
        )


def proofs(yardsticks: Yardsticks) -> None:
    header("Proofs", "command", "result", "seconds")
    run = timed([APPORTION, "prove", "--output", "json"], yardsticks.scratch / "proofs.json")
    theorems = run.output["theorems"]
    claims = sum(theorem["claims"] for theorem in theorems)
    row(
        "`apportion prove`",
        f"{len(theorems)} theorems proved, of {claims} claims",
        f"{run.seconds:.1f}",
    )
    run = timed(
        [APPORTION, "prove", "--mutants", "--output", "json"], yardsticks.scratch / "proofs.json"
    )
    mutants = run.output["mutants"]
    row(
        "`apportion prove --mutants`",
        f"{mutants['caught']} of {mutants['total']} caught",
        f"{run.seconds:.1f}",
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "tools", type=Path, help="the folder of snapshots.py, peer.py and check_plan.py"
    )
    parser.add_argument("--no-peer", action="store_true", help="leave kube-scheduler out")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        yardsticks = Yardsticks(arguments.tools, Path(scratch))
        missed = pack(yardsticks, not arguments.no_peer) + preempt(
            yardsticks, not arguments.no_peer
        )
        seeds(yardsticks)
        backlog(yardsticks)
        proofs(yardsticks)
    for target in missed:
        print(f"missed: {target}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
