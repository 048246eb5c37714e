"""How near the estimated starts come to those that `simulate` then gives, and what they cost.

Prints the table of docs/estimates.md.
"""

import time
from collections.abc import Iterator
from statistics import median

from measure import header, row
from msgspec.structs import replace

from apportion.core.cycle import run_cycle
from apportion.core.explain.estimates import estimates
from apportion.core.explain.waiting import why_waiting
from apportion.core.state.state import State
from apportion.sim.engine import Engine
from apportion.sim.scenarios.built_in import BUILT_IN
from apportion.sim.scenarios.scenario import Scenario
from apportion.sim.schedulers import choice
from apportion.spec.model.cluster import Cluster, Node, Task
from apportion.spec.model.policy import Policy

GPU = "nvidia.com/gpu"
SCENARIOS = ("gpu-rush", "flood", "large-gangs")
EVERY = 1200  # Simulated seconds between two looks at the queue.
LEAST_WAIT = 600  # Shorter waits count as this long, so that a few minutes are no large factor.


def _ratios(scenario: Scenario) -> Iterator[float]:
    """The estimated wait over the real one, from the first look that found each job waiting."""
    scheduler, said, looked = choice.scheduler("apportion", None), {}, -EVERY
    engine = Engine(scenario, scheduler, 0, None)

    def look() -> None:
        nonlocal looked
        if (state := engine.state()).now >= looked + EVERY:
            looked = state.now
            outcome = run_cycle(state, scheduler.proposer, scheduler.scout())
            for job, start in estimates(outcome).items():
                name = job.gang.name if job.gang else job.name
                if isinstance(start, int):
                    said.setdefault(name.partition("/")[2], (state.now, start))

    for job in engine.run(look).jobs:
        at, estimate = said.get(job.submission.name, (None, 0))
        starts = [each.start for each in job.attempts if at is not None and each.start >= at]
        if starts:
            yield max(LEAST_WAIT, estimate - at) / max(LEAST_WAIT, starts[0] - at)


def _with_runtimes(scenario: Scenario, *, stated: bool) -> Scenario:
    """Every job states its true runtime, or nothing does. The run lasts until all have ended."""
    jobs = (
        replace(job, max_runtime=job.duration + 60 if stated and job.duration else None)
        for job in scenario.workload.jobs
    )
    classes = {name: replace(c, max_runtime=None) for name, c in scenario.policy.classes.items()}
    workload = replace(scenario.workload, jobs=tuple(jobs))
    policy = replace(scenario.policy, classes=classes)
    return replace(scenario, workload=workload, policy=policy, until=None)


def _cost(nodes: int, waiting: int) -> float:
    """On full nodes, with 20 tenants and 32 shapes."""

    def task(number: int, node: str | None) -> Task:
        gpus, space = 2 if node else 2 ** (number % 4), f"team-{number % 20}"
        request = {GPU: gpus, "cpu": 1000 * (1 + number // 4 % 8), "pods": 1}
        name, age = f"{space}/{'r' if node else 'w'}{number}", number * 7 % 3000
        return Task(
            name=name, namespace=space, request=request, node=node, created=-age, started=-age * 9
        )

    hosts = {f"n{n}": Node(f"n{n}", {GPU: 8, "cpu": 96_000, "pods": 110}) for n in range(nodes)}
    tasks = [task(n, f"n{n // 4}") for n in range(4 * nodes)]
    tasks += [task(n, None) for n in range(waiting)]
    cluster = Cluster(nodes=hosts, tasks={each.name: each for each in tasks})
    why_waiting(outcome := run_cycle(State(cluster, Policy(), 0), None))
    begin = time.process_time()
    estimates(outcome)
    return time.process_time() - begin


def main() -> None:
    columns = ("runtimes", "jobs", "median of estimate / wait", "within a factor of 2")
    header("Estimated starts", "scenario", *columns)
    for name in SCENARIOS:
        for stated in (True, False):
            ratios = list(_ratios(_with_runtimes(BUILT_IN[name].build(0), stated=stated)))
            near = sum(0.5 <= ratio <= 2 for ratio in ratios) / len(ratios)
            runtimes = "stated" if stated else "not stated"
            row(name, runtimes, f"{len(ratios):,}", f"{median(ratios):.2f}", f"{near:.0%}")
    print(f"\n10,000 waiting pods on 1,000 nodes: {_cost(1000, 10_000):.2f} s of CPU")


if __name__ == "__main__":
    main()
