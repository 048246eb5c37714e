"""`apportion simulate` on the built-in scenarios, beside its baselines, and on a real trace.

Prints the simulator's tables of docs/performance.md, and exits 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from measure import APPORTION, header, row, timed

SCHEDULERS = ("apportion", "fifo", "priority")
SEEDS = range(5)
GPU = "nvidia.com/gpu"
OUTCOMES = ("made", "kept", "moved", "withdrawn", "missed", "open")
PARTS = ("fairness", "gangs", "lost-work", "speed")

Runs = dict[str, dict[str, Any]]


class Bench:
    def __init__(self, scratch: Path) -> None:
        self._output = scratch / "runs.json"
        self.missed: list[str] = []
        self._promises: dict[str, Counter[str]] = {}  # By scenario.
        self._causes: dict[str, set[str]] = {}

    def expect(self, met: bool, target: str) -> None:
        self.missed += [] if met else [target]

    def scenario(self, name: str, seed: int, schedulers: Iterable[str] = SCHEDULERS) -> Runs:
        flags = [word for each in schedulers for word in ("--scheduler", each)]
        command = [APPORTION, "simulate", "--scenario", name, "--seed", str(seed), *flags]
        runs = timed([*command, "--output", "json"], self._output).output["runs"]
        for run in runs:
            self.expect(not run["refused_proposals"], f"{name}, seed {seed}: a refused proposal")
            if run["promises"]["made"]:
                self._promises.setdefault(name, Counter()).update(run["promises"])
                causes = (each["cause"] for job in run["jobs"] for each in job["promises"])
                self._causes.setdefault(name, set()).update(filter(None, causes))
        return {run["scheduler"]: run for run in runs}

    def fairness(self) -> None:
        header("Fairness", "seed", *SCHEDULERS, "GPUs in use under apportion")
        for seed in SEEDS:
            runs = self.scenario("gpu-rush", seed)
            indexes = (f"{runs[name]['fairness_index']:.3f}" for name in SCHEDULERS)
            row(seed, *indexes, f"{runs['apportion']['utilisation'][GPU]:.1%}")
            self.expect(runs["apportion"]["fairness_index"] <= 0.05, f"fairness, seed {seed}")

    def gangs(self) -> None:
        waits = ("longest wait of a gang, hours", "under `priority`", "times shorter")
        header("Large gangs", "seed", *waits, "GPUs in use", "under `priority`")
        for seed in SEEDS:
            runs = self.scenario("large-gangs", seed, ("apportion", "priority"))
            ours, theirs = (run["classes"]["gang"] for run in runs.values())
            wait, other = ours["wait"]["longest"], theirs["wait"]["longest"]
            use, others = (run["utilisation"][GPU] for run in runs.values())
            never = f" ({theirs['never_started']} of {theirs['jobs']} never start)"
            hours = f"{wait / 3600:.1f}", f"{other / 3600:.1f}{never}"
            row(seed, *hours, f"{other / wait:.1f}", f"{use:.1%}", f"{others:.1%}")
            self.expect(other >= 5 * wait, f"gangs' wait, seed {seed}")
            self.expect(use >= others - 0.05, f"utilisation beside gangs, seed {seed}")

    def lost_work(self) -> None:
        lost = ("GPU-hours lost", "under `priority`", "ratio")
        header("Lost work", "seed", *lost, "GPUs evicted", "under `priority`")
        losses = []
        for seed in SEEDS:
            runs = self.scenario("hot-policy", seed, ("apportion", "priority")).values()
            hours = [run["overall"]["lost_work"][GPU] for run in runs]
            losses.append([*hours, *map(_gpus_evicted, runs)])
            _loss_row(seed, *losses[-1])
            self.expect(2 * hours[0] <= hours[1], f"lost work, seed {seed}")
        _loss_row("all", *map(sum, zip(*losses, strict=True)))

    def promises(self) -> None:
        """Of the runs so far."""
        if self._promises:
            header("Promises", "scenario", *OUTCOMES, "causes")
        for name, counts in self._promises.items():
            causes = "; ".join(sorted(self._causes[name]))
            row(f"`{name}`", *(counts[outcome] for outcome in OUTCOMES), causes)
            self.expect(not counts["missed"], f"{name}: a promise was missed")

    def speed(self, traces: Path, copies: int) -> None:
        sizes = ("jobs", "most that wait at once", "cycles")
        header("Simulation speed", *sizes, "seconds", "CPU seconds", "MiB")
        pods, nodes = traces / "openb_pod_list_default.csv", traces / "openb_node_list_all_node.csv"
        command = [APPORTION, "simulate", str(pods), "--cluster", str(nodes), "--nodes", "64"]
        command += ["--compress", "1000", "--tenants", "4", "--output", "json"]
        results = []
        for times in (1, copies):
            results.append(result := timed([*command, "--repeat", str(times)], self._output))
            (run,) = result.output["runs"]
            self.expect(run["overall"]["succeeded"] == len(run["jobs"]), "jobs left unfinished")
            counts = (len(run["jobs"]), _most_waiting(run), run["cycles"])
            costs = (result.seconds, result.cpu_seconds, result.mebibytes)
            row(*(f"{figure:,.0f}" for figure in (*counts, *costs)))
        one, many = results
        self.expect(one.seconds < 120, "the trace in two minutes")
        linear = many.cpu_seconds <= 1.5 * copies * one.cpu_seconds
        self.expect(linear, f"{copies} times the jobs in {1.5 * copies:g} times the CPU time")


def _loss_row(seed: int | str, ours: float, theirs: float, *gpus: int) -> None:
    row(seed, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}", *gpus)


def _gpus_evicted(run: dict[str, Any]) -> int:
    return sum(
        job["tasks"] * job["request"][GPU]
        for job in run["jobs"]
        for attempt in job["attempts"]
        if attempt["outcome"] == "evicted"
    )


def _most_waiting(run: dict[str, Any]) -> int:
    """Of the jobs that have not yet started once."""
    steps = [(job["submit"], 1) for job in run["jobs"]]
    steps += [(job["attempts"][0]["start"], -1) for job in run["jobs"] if job["attempts"]]
    most = waiting = 0
    for _, step in sorted(steps):
        waiting += step
        most = max(most, waiting)
    return most


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the folder that holds traces/")
    parser.add_argument("--only", action="append", choices=PARTS, help="repeatable")
    parser.add_argument("--copies", type=int, default=10, help="of the trace, in the longer run")
    options = parser.parse_args()
    parts = options.only or PARTS
    if options.only and "speed" in parts and not options.data:
        parser.error("speed needs the folder that holds traces/")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch))
        tables = {"fairness": bench.fairness, "gangs": bench.gangs, "lost-work": bench.lost_work}
        for part, table in tables.items():
            if part in parts:
                table()
        bench.promises()
        if "speed" in parts and options.data:
            bench.speed(options.data / "traces", options.copies)
    if bench.missed:
        sys.exit("\nMissed: " + "; ".join(bench.missed))


if __name__ == "__main__":
    main()
