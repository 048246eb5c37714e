"""One scenario under each policy and scheduler, and the gate's verdict on them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Literal, NamedTuple

from msgspec.structs import replace

from apportion.adapters.fields import show, suggest
from apportion.api.arguments import expect
from apportion.sim import engine
from apportion.sim.metrics import measure
from apportion.sim.objectives import judge, read_goals, subjects
from apportion.sim.report import Run, Simulation, title_of
from apportion.sim.scenarios.built_in import BUILT_IN
from apportion.sim.scenarios.scenario import Scenario
from apportion.sim.schedulers.choice import NAMES
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.model.tenants import TenantTree

_Progress = Callable[[int, int], None]


class _Side(NamedTuple):
    policy: str | None
    cluster: Literal["old", "new"] | None
    scenario: Scenario


def built_in_scenario(name: str, seed: int = 0) -> Scenario:
    if name not in BUILT_IN:
        raise InputError("", f"{show(name)} is not a scenario", fix=suggest(name, BUILT_IN))
    scenario = BUILT_IN[name].build(seed)
    return replace(scenario, workload=replace(scenario.workload, source=name))


def simulate(
    scenario: Scenario,
    policies: Mapping[str, Policy] | Sequence[tuple[str, Policy]] = (),
    *,
    new_cluster: Cluster | None = None,
    schedulers: Sequence[str] = ("apportion",),
    seed: int = 0,
    time_limit: float | None = None,
    gates: Sequence[str] = (),
    threshold: str | None = None,
    objectives: Sequence[str] = (),
    progress: _Progress | None = None,
) -> Simulation:
    """Replay the scenario under each named policy, or else its own, and each scheduler.

    With two policies, the gate judges the second against the first. With `new_cluster`, it
    judges the last policy on that against the first on the scenario's. `time_limit` is the
    solver's, per cycle. `progress` is told how much is done, and of how much.
    """
    expect("scenario", scenario, Scenario, "a Scenario")
    expect("policies", policies, Mapping | list | tuple, "a mapping from names to policies")
    expect("new_cluster", new_cluster, Cluster | None, "what load_cluster returns")
    expect("seed", seed, int, "an integer")
    for label, words in (("schedulers", schedulers), ("gates", gates), ("objectives", objectives)):
        expect(label, words, list | tuple, "a list of strings")
    expect("threshold", threshold, str | None, "a string such as '5%'")
    expect("time_limit", time_limit, int | float | None, "a number of seconds")
    if not 0 <= (time_limit or 0) < math.inf:
        raise InputError("", f"{time_limit} is not a number of seconds", field="time limit")
    check_schedulers(schedulers)
    named: Sequence[tuple[str | None, Policy]] = (
        list(policies.items()) if isinstance(policies, Mapping) else policies
    ) or [(None, scenario.policy)]
    for pair in named:
        expect("each of policies", pair, tuple | list, "a name and a policy")
    goals = read_goals(
        len(named), gates, threshold, objectives, two_clusters=new_cluster is not None
    )
    for _, policy in named:
        expect("a policy", policy, Policy, "what load_policy returns")
    sides = _sides(scenario, named, new_cluster)
    groups, tenants = set(_groups(sides[-1].scenario)), named[-1][1].tenants
    teams = tenants.keys() - {each.parent for each in tenants.values() if each.parent}
    for goal in goals:
        subjects(goal, groups, teams)

    runs, notes = [], []
    count = len(sides) * len(schedulers)
    for index, (side, scheduler) in enumerate(product(sides, schedulers)):
        record = engine.run(
            side.scenario,
            scheduler,
            seed=seed,
            time_limit=time_limit,
            progress=progress and partial(_tell, progress, index, count),
        )
        run = measure(record, policy=side.policy, scheduler=scheduler)
        runs.append(replace(run, cluster=side.cluster))
        notes.append(record.notes)

    # Beside apportion, the baselines are only there to be looked at.
    first = schedulers.index("apportion") if "apportion" in schedulers else 0
    last = count - len(schedulers) + first
    against = None if first == last else first
    ran_out = scenario.until is None
    common = (*scenario.workload.notes, *(w for s in sides for w in s.scenario.cluster.warnings))
    return Simulation(
        workload=scenario.workload.source,
        seed=seed,
        gate=judge(goals, runs, last, against, ran_out=ran_out, teams=teams) if goals else None,
        runs=runs,
        notes=tuple(dict.fromkeys((*common, *_attributed(notes, runs)))),
    )


def _sides(
    scenario: Scenario, named: Sequence[tuple[str | None, Policy]], new_cluster: Cluster | None
) -> list[_Side]:
    if new_cluster is None:
        return [_Side(name, None, replace(scenario, policy=policy)) for name, policy in named]
    if not new_cluster.nodes:
        fix = "add the output of `kubectl get nodes -o json`"
        raise InputError("", "holds no node", field="the new cluster", fix=fix)

    def on(cluster: Cluster, other: Cluster, policy: Policy) -> Scenario:
        """It does not lose the nodes that only the other has."""
        foreign = other.nodes.keys() - cluster.nodes.keys()
        own = (
            replace(o, nodes=tuple(n for n in o.nodes if n not in foreign))
            for o in scenario.outages
        )
        outages = tuple(outage for outage in own if outage.nodes)
        return replace(scenario, cluster=cluster, policy=policy, outages=outages)

    (first, old), (last, new) = named[0], named[-1]
    return [
        _Side(first, "old", on(scenario.cluster, new_cluster, old)),
        _Side(last, "new", on(new_cluster, scenario.cluster, new)),
    ]


def render_html(simulation: Simulation) -> str:
    """One self-contained page."""
    from apportion.sim.page import render

    return render(simulation)


def check_schedulers(schedulers: Sequence[str]) -> None:
    if not schedulers:
        raise InputError("", "no scheduler is named", fix=suggest("", NAMES))
    for name in schedulers:
        if name not in NAMES:
            raise InputError("", f"{show(name)} is not a scheduler", fix=suggest(name, NAMES))


def _groups(scenario: Scenario) -> Iterator[tuple[str, str]]:
    """Each tenant and class that a job may come to have."""
    given = {
        (job.tenant, job.class_name)
        for job in scenario.workload.jobs
        if scenario.until is None or job.submit <= scenario.until
    }
    for policy in (scenario.policy, *(change.policy for change in scenario.changes)):
        tree = TenantTree(policy, ())
        for name, class_name in given:
            tenant = tree.find((name, name, None)).name
            yield tenant, class_name
            yield tenant, tree.class_in(name, class_name, scenario.cluster.default_class)


def _tell(progress: _Progress, finished: int, runs: int, settled: int, jobs: int) -> None:
    progress(finished * jobs + settled, runs * jobs)


def _attributed(notes: Sequence[Sequence[str]], runs: Sequence[Run]) -> Iterator[str]:
    """A note that not every run made says whose it is."""
    for own, run in zip(notes, runs, strict=True):
        for note in own:
            yield note if all(note in each for each in notes) else f"{title_of(run)}: {note}"
