"""Size and haste: start-up, a dump at Kubernetes' limits, and the live loop's warm cycle.

Prints these tables of docs/performance.md, and exits 1 if a target is missed.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean, median

from crowd import crowd
from kubectl_dump import write_dump
from measure import APPORTION, Run, Yardsticks, header, row, timed

EXAMPLES = Path(__file__).parents[1] / "examples"
STARTS = 7
TURNS = 200
AGING = """
version: 1
aging: 10m
classes: {low: {yields: true}, normal: {yields: true}, high: {yields: true}}
"""
RULED = "`aging` and eight guarantees"

Verdicts = Iterator[tuple[str, bool]]
"""Each target, and whether it is met."""


def guarantees(gpus: int) -> str:
    teams = (f"  team-{each}: {{guarantee: {{nvidia.com/gpu: {gpus}}}}}\n" for each in "abcdefgh")
    return "tenants:\n" + "".join(teams)


def start_up() -> Verdicts:
    header("Start-up", "command", "seconds", "target")
    rush = ("gpu-rush/cluster.yaml", "--policy", "gpu-rush/policy.yaml")
    for arguments, target in (
        (("--help",), 0.2),
        (("plan", "gang-needs-victims/cluster.yaml"), 1),
        (("plan", *rush), 1),
    ):
        command = f"`apportion {' '.join(arguments)}`"
        seconds = median(_seconds_of([APPORTION, *arguments]) for _ in range(STARTS))
        row(command, f"{seconds:.2f}", target)
        yield f"{command} in {target} s", seconds < target


def _seconds_of(command: list[str]) -> float:
    begin = time.perf_counter()
    subprocess.run(command, cwd=EXAMPLES, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - begin


def make_dump(yardsticks: Yardsticks, nodes: int, running: int, pending: int) -> Path:
    """In another process, since a child's peak memory is never less than its parent's."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(_write, yardsticks, nodes, running, pending).result()


def _write(yardsticks: Yardsticks, nodes: int, running: int, pending: int) -> Path:
    path = yardsticks.scratch / f"{nodes}.json"
    write_dump(crowd(yardsticks.tools, nodes=nodes, running=running, pending=pending), path)
    return path


def limits(yardsticks: Yardsticks) -> Verdicts:
    figures = ("dump, MiB", "pods started", "victims", "seconds", "MiB")
    header("Kubernetes' limits", "nodes", "pods", "policy", *figures)
    dump = make_dump(yardsticks, 500, 14_800, 200)
    tenth = _shown(yardsticks.plan(dump), dump, 15_000, 200)
    # The independent checker would need the whole of this dump in memory.
    dump = make_dump(yardsticks, 5000, 148_000, 2000)
    command = [APPORTION, "plan", str(dump), "--output", "json"]
    output, policy = yardsticks.scratch / "plan.json", yardsticks.scratch / "policy.yaml"
    policy.write_text(AGING + guarantees(2000))
    whole = _shown(timed(command, output), dump, 150_000, 2000)
    ruled = _shown(timed([*command, "--policy", str(policy)], output), dump, 150_000, 2000, RULED)
    dump.unlink()
    row("target", *[""] * 5, 30, "2,048")
    for case, run in (("a plan at the limits", whole), (f"the same with {RULED}", ruled)):
        yield f"{case} that the kernel accepts", not run.output["solver"]["refusals"]
        yield f"{case} in 30 s", run.seconds < 30
        yield f"{case} in 2 GiB", run.mebibytes < 2048

    header("Ten times the nodes and pods", "cost", "times as much", "target")
    for cost, ratio in (
        ("time", whole.seconds / tenth.seconds),
        ("time outside the solver", _outside_the_solver(whole) / _outside_the_solver(tenth)),
        ("memory", whole.mebibytes / tenth.mebibytes),
    ):
        row(cost, f"{ratio:.1f}", 15)
        yield f"15 times the {cost}", ratio <= 15


def _outside_the_solver(run: Run) -> float:
    return run.seconds - run.output["solver"]["seconds"]


def _shown(run: Run, dump: Path, pods: int, pending: int, policy: str = "none") -> Run:
    summary = run.output["summary"]
    row(
        *(f"{summary['nodes']:,}", f"{pods:,}", policy, f"{dump.stat().st_size / 2**20:,.0f}"),
        *(f"{summary['started']:,} of {pending:,}", f"{summary['evicted']:,}"),
        *(f"{run.seconds:.1f}", f"{run.mebibytes:,.0f}"),
    )
    return run


def warm_cycle(yardsticks: Yardsticks) -> Verdicts:
    # Imported last, or the commands above would report this process's memory as their own.
    from live_cycles import time_turns

    from apportion import api
    from apportion.cli.process import collect_cycles_seldom

    collect_cycles_seldom()  # As the command does.
    cluster = api.load_cluster([make_dump(yardsticks, 64, 2000, 5000)])
    figures = ("median, ms", "p99, ms", "longest, ms", "p99 when nothing changed, ms")
    header("A warm cycle", "policy", "running, mean", *figures)
    for name, text in (("`aging`", AGING), (RULED, AGING + guarantees(20))):
        turns = time_turns(cluster, api.parse_policy(text), TURNS)
        busy, idle = _p99(turns.changed), _p99(turns.unchanged)
        times = (median(turns.changed), busy, max(turns.changed), idle)
        row(name, f"{mean(turns.running):,.0f}", *(f"{each * 1000:,.0f}" for each in times))
        yield f"a warm cycle in 0.5 s with {name}", busy < 0.5
        yield f"an idle turn in 20 ms with {name}", idle < 0.02
    row("target", "", "", 500, "", 20)


def _p99(seconds: list[float]) -> float:
    return sorted(seconds)[math.ceil(0.99 * len(seconds)) - 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds tools/ and traces/")
    parser.add_argument("--only", choices=("start-up", "limits", "cycle"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        # An installed package has its bytecode, so the commands may keep theirs.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = f"{scratch}/bytecode"
        yardsticks = Yardsticks(options.shared / "tools", Path(scratch))
        parts = {
            "start-up": start_up(),
            "limits": limits(yardsticks),
            "cycle": warm_cycle(yardsticks),
        }
        chosen = [parts[options.only]] if options.only else parts.values()
        missed = [target for part in chosen for target, is_met in part if not is_met]
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
