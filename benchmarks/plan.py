"""`apportion plan` beside kube-scheduler, its own proved floor and one greedy pass.

The dumps are made from a production GPU trace. An independent checker passes every plan.
"""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import plan_dumps
from measure import Yardsticks, header, row

from apportion.api import load_cluster, load_policy
from apportion.api.planning import DEFAULT_TIME_LIMIT
from apportion.core.cycle import run_cycle
from apportion.core.queue.order import Queue
from apportion.core.state.state import State
from apportion.solver.search import propose
from apportion.spec.model.policy import Policy

URGENT = 50
PREEMPT = f"preempt --nodes 1523 --urgent {URGENT} --seed"
BACKLOG = "steady --nodes 1523 --seed 0 --pending"
SEEDS, PEER_SEEDS, VARIANT_SEEDS = range(10), range(3), range(3)


class Choice(NamedTuple):
    started: set[str]
    evictors: list[str]  # For each victim, the pod that it goes for.


def pack(yardsticks: Yardsticks, with_peer: bool) -> Iterator[str]:
    columns = ("pods placed", "GPUs allocated", "seconds", "times apportion's (target: 20)")
    header("Packing", "scheduler", *columns)
    dump = yardsticks.dump("pack --nodes 1523 --seed 0")
    run = yardsticks.plan(dump)
    ours = run.output["summary"]
    pods, gpus = ours["started"] + ours["waiting"], ours["gpus_total"]

    def report(name: str, placed: int, allocated: int, seconds: float) -> None:
        share = f"{allocated:,} of {gpus:,} ({allocated / gpus:.1%})"
        row(
            name, f"{placed:,} of {pods:,}", share, f"{seconds:.1f}", f"{seconds / run.seconds:.1f}"
        )

    report("apportion", ours["started"], ours["gpus_allocated"], run.seconds)
    for profile in ("default", "binpack") if with_peer else ():
        peer = yardsticks.peer(dump, profile)
        name = f"kube-scheduler, {profile}"
        report(name, peer["pods_placed"], peer["gpus_allocated"], peer["seconds"])
        if ours["gpus_allocated"] < peer["gpus_allocated"]:
            yield f"pack: as many GPUs as {name}"
        if peer["seconds"] < 20 * run.seconds:
            yield f"pack: 20 times faster than {name}"


def preempt(yardsticks: Yardsticks, with_peer: bool) -> Iterator[str]:
    columns = ("victims", "proved floor", "solver seconds (target: 2)", "kube-scheduler's victims")
    header("Preemption", "seed", *columns)
    proved = our_total = peer_total = 0
    for seed in SEEDS:
        dump = yardsticks.dump(f"{PREEMPT} {seed}")
        plan = yardsticks.plan(dump).output
        victims, solver = plan["summary"]["evicted"], plan["solver"]
        peer = yardsticks.peer(dump)["victims"] if with_peer and seed in PEER_SEEDS else None
        floor, seconds = solver["victims_lower_bound"], solver["seconds"]
        row(seed, victims, floor, f"{seconds:.1f}", "" if peer is None else peer)
        proved += victims == floor and seconds <= 2
        if plan["summary"]["started"] < URGENT:
            yield f"preempt, seed {seed}: every urgent pod starts"
        if peer is not None:
            our_total, peer_total = our_total + victims, peer_total + peer
            if victims > peer:
                yield f"preempt, seed {seed}: no more victims than kube-scheduler"
    if with_peer:
        fewer = 1 - our_total / peer_total
        ours = f"{our_total} ({fewer:.0%} fewer; target: 15%)"
        row(f"{PEER_SEEDS[0]} to {PEER_SEEDS[-1]}", ours, "", "", peer_total)
        if fewer < 0.15:
            yield "preempt: 15% fewer victims than kube-scheduler"
    if proved < 0.9 * len(SEEDS):
        yield f"preempt: proved minimal in 2 s on nine seeds of ten, not {proved}"


def variants(yardsticks: Yardsticks) -> Iterator[str]:
    columns = ("victims", "proved floor", "above it (target: 10%)", "solver seconds")
    header("Preemption by a gang, and under budgets", "case", "seed", *columns)
    for case in ("one gang", "three priorities and budgets"):
        for seed in VARIANT_SEEDS:
            if case == "one gang":
                dump = yardsticks.dump(f"{PREEMPT} {seed} --gang")
            else:
                source = yardsticks.dump(f"{PREEMPT} {seed}")
                dump = plan_dumps.derive(source, plan_dumps.ranked_and_budgeted)
            plan = yardsticks.plan(dump).output
            victims, solver = plan["summary"]["evicted"], plan["solver"]
            floor, seconds = solver["victims_lower_bound"], solver["seconds"]
            row(case, seed, victims, floor, f"{victims / max(floor, 1) - 1:.0%}", f"{seconds:.1f}")
            started = plan["summary"]["started"]
            if started < URGENT or 10 * victims > 11 * floor or seconds > DEFAULT_TIME_LIMIT:
                yield f"{case}, seed {seed}: all start in time, within 10% of the floor"


def backlogs(yardsticks: Yardsticks) -> Iterator[str]:
    columns = ("pods started", "with a limit of 0", "victims", "with a limit of 0")
    times = (f"solver seconds (limit: {DEFAULT_TIME_LIMIT:.0f})", "whole command")
    header("Backlogs", "case", *columns, "what decides", "proved floor", "`deferred`", *times)
    plain, few = (yardsticks.dump(f"{BACKLOG} {pods}") for pods in (2000, 500))
    tenants = plan_dumps.derive(plain, plan_dumps.many_tenants)
    cases = [
        ("5,000 pods on 64 nodes", yardsticks.dump("steady --nodes 64 --pending 5000"), None),
        ("2,000 pods", plain, None),
        ("2,000 pods, no two alike", plan_dumps.derive(plain, plan_dumps.unalike), None),
        ("500 with anti-affinity or spread", plan_dumps.derive(few, plan_dumps.tied), None),
        ("2,000 pods of 1,000 tenants", tenants, None),
        ("the same, with guarantees", tenants, plan_dumps.guarantees(yardsticks.scratch)),
    ]
    for case, dump, policy in cases:
        run = yardsticks.plan(dump, *(("--policy", str(policy)) if policy else ()))
        plan, solver = run.output, run.output["solver"]
        cluster = load_cluster(str(dump))
        state = State(cluster, load_policy(policy) if policy else Policy(), cluster.observed)
        greedy = run_cycle(state, lambda each: propose(each, 0, clocked=False))
        ours = Choice(
            {each["task"] for each in plan["placements"]},
            [each["for"] for each in plan["preemptions"]],
        )
        theirs = Choice(
            {each.task for each in greedy.placed.values()},
            [each.for_task for each in greedy.evicted.values()],
        )
        is_no_worse, decider = _compare(state, ours, theirs)
        row(
            case,
            *(_by_priority(state, each.started) for each in (ours, theirs)),
            *(_by_priority(state, each.evictors) for each in (ours, theirs)),
            decider,
            solver["victims_lower_bound"],
            sum(each["reason"] == "deferred" for each in plan["pending"]),
            f"{solver['seconds']:.1f}",
            f"{run.seconds:.1f}",
        )
        if not is_no_worse:
            yield f"{case}: no worse than the greedy pass"
        if solver["seconds"] > DEFAULT_TIME_LIMIT:
            yield f"{case}: inside the time limit"


def _by_priority(state: State, pods: Iterable[str]) -> str:
    counts = Counter(state.works[name].priority for name in pods)
    priorities = sorted({job.priority for job in state.waiting}, reverse=True)
    return " + ".join(f"{counts[priority]:,}" for priority in priorities)


def _compare(state: State, ours: Choice, theirs: Choice) -> tuple[bool, str]:
    """Whether ours is no worse, and why. In each tier, rule 4 comes first and then the victims."""
    queue, turn = Queue(state), 0
    while (tier := queue.next_tier()) is not None:
        pods = set()
        while queue.next_tier() == tier and (job := queue.pop()):
            turn += 1
            if (starts := job.name in ours.started) != (job.name in theirs.started):
                return starts, f"{'starts' if starts else 'leaves out'} job {turn:,}"
            if starts:
                queue.chose(job)
                pods.update(work.name for work in job.tasks)
        victims, their_victims = (sum(n in pods for n in c.evictors) for c in (ours, theirs))
        if spared := their_victims - victims:
            return spared > 0, f"{abs(spared)} {'fewer' if spared > 0 else 'more'} victims"
    return True, "nothing"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds tools/ and traces/")
    parser.add_argument("--no-peer", action="store_true", help="leave kube-scheduler out")
    arguments = parser.parse_args()
    with_peer = not arguments.no_peer
    with tempfile.TemporaryDirectory() as scratch:
        yardsticks = Yardsticks(arguments.shared / "tools", Path(scratch))
        missed = [
            *pack(yardsticks, with_peer),
            *preempt(yardsticks, with_peer),
            *variants(yardsticks),
            *backlogs(yardsticks),
        ]
    for target in missed:
        print(f"missed: {target}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
