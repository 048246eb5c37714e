"""`apportion simulate` on the built-in scenarios, beside its baselines, and on a real trace.

Prints the simulator's tables of docs/performance.md, and exits 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from measure import APPORTION, header, row, timed

SCHEDULERS = ("apportion", "fifo", "priority")
SEEDS = range(5)
GPU = "nvidia.com/gpu"

Runs = dict[str, dict[str, Any]]


class Bench:
    def __init__(self, scratch: Path) -> None:
        self._output = scratch / "runs.json"
        self.missed: list[str] = []
        self.promises = {"made": 0, "kept": 0, "missed": 0, "open": 0}

    def expect(self, met: bool, target: str) -> None:
        self.missed += [] if met else [target]

    def scenario(self, name: str, seed: int, schedulers: Iterable[str] = SCHEDULERS) -> Runs:
        flags = [word for each in schedulers for word in ("--scheduler", each)]
        command = [APPORTION, "simulate", "--scenario", name, "--seed", str(seed), *flags]
        runs = timed([*command, "--output", "json"], self._output).output["runs"]
        for run in runs:
            self.expect(not run["refused_proposals"], f"{name}, seed {seed}: a refused proposal")
            for outcome in self.promises:
                self.promises[outcome] += run["promises"][outcome]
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
        header("Lost work", "seed", "GPU-hours lost", "under `priority`", "ratio")
        for seed in SEEDS:
            runs = self.scenario("hot-policy", seed, ("apportion", "priority"))
            ours, theirs = (run["overall"]["lost_work"][GPU] for run in runs.values())
            row(seed, f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}")
            self.expect(2 * ours <= theirs, f"lost work, seed {seed}")

    def kept_promises(self) -> None:
        header("Promises", *self.promises)
        row(*self.promises.values())
        self.expect(not self.promises["missed"], "a promise was missed")

    def speed(self, traces: Path) -> None:
        header("Speed", "jobs", "most that wait at once", "cycles", "seconds", "MiB")
        pods, nodes = traces / "openb_pod_list_default.csv", traces / "openb_node_list_all_node.csv"
        command = [APPORTION, "simulate", str(pods), "--cluster", str(nodes), "--nodes", "64"]
        command += ["--compress", "1000", "--tenants", "4", "--output", "json"]
        seconds = []
        for copies in (1, 10):
            result = timed([*command, "--repeat", str(copies)], self._output)
            (run,) = result.output["runs"]
            self.expect(run["overall"]["succeeded"] == len(run["jobs"]), "jobs left unfinished")
            counts = (f"{n:,}" for n in (len(run["jobs"]), _most_waiting(run), run["cycles"]))
            row(*counts, f"{result.seconds:.0f}", f"{result.mebibytes:.0f}")
            seconds.append(result.seconds)
        self.expect(seconds[0] < 120, "the trace in two minutes")
        self.expect(seconds[1] <= 15 * seconds[0], "ten times the jobs in 15 times the time")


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
    parser.add_argument("traces", type=Path, nargs="?", help="the folder of the openb files")
    traces = parser.parse_args().traces
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch))
        bench.fairness()
        bench.gangs()
        bench.lost_work()
        bench.kept_promises()
        if traces:
            bench.speed(traces)
    if bench.missed:
        sys.exit("\nMissed: " + "; ".join(bench.missed))


if __name__ == "__main__":
    main()
