"""`verify`: Z3's findings about a policy, each bad one replayed before it is reported."""

import re
import time
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from apportion.core.state import State
from apportion.proofs.verify import lints
from apportion.proofs.verify.examination import Examination
from apportion.proofs.verify.findings import Finding
from apportion.proofs.verify.fit import Loss
from apportion.proofs.verify.smt import Clock, UndecidedError
from apportion.sim.replay import replay
from apportion.sim.scenario import Scenario
from apportion.sim.stage import Stage
from apportion.spec.cluster import Cluster
from apportion.spec.policy import Policy
from apportion.spec.verification import Result, Verdict, Verification, name_of
from apportion.spec.workload import Workload

_MOST_ILLUSTRATIONS = 5  # For each property, of results that stand without one.


def verify(
    cluster: Cluster,
    policy: Policy,
    new_policy: Policy | None = None,
    *,
    survive: Loss = None,
    accept: Sequence[str] = (),
    time_limit: float = 60,
) -> Verification:
    """Of a change, it is the new policy that must have the properties of a policy."""
    began, clock = time.monotonic(), Clock(time_limit)
    old, new = (None, policy) if new_policy is None else (policy, new_policy)
    examination = _examine(cluster, old, new, clock)
    findings = list(examination.findings(survive))
    results = _replayed(findings, cluster, new, policy, clock)
    # What a change accepted is spent once it is in force, or it would excuse the next one too.
    names = [*accept, *new.accept]
    spent = set(old.accept).difference(accept) if old else set()
    patterns = {name: re.compile(".*".join(map(re.escape, name.split("*")))) for name in names}
    used: set[str] = set()
    for at, result in enumerate(results):
        matching = {
            name
            for name, pattern in patterns.items()
            if result.verdict == "refuted" or name == name_of(result)
            if pattern.fullmatch(name_of(result))
            and not (name in spent and result.property in _OF_A_CHANGE)
        }
        if matching and result.verdict != "proved":
            results[at] = replace(result, accepted=True)
            used |= matching
    unused = [name for name in names if name not in used and (old or not _is_of_a_change(name))]
    return Verification(
        verdict=_worst(results),
        results=tuple(results),
        warnings=(
            *lints.warnings(cluster, new),
            *examination.warnings(),
            *(_unused(name, name in spent) for name in dict.fromkeys(unused)),
        ),
        notes=tuple(examination.notes()),
        assumes=examination.assumes(),
        seconds=round(time.monotonic() - began, 3),
    )


def newly_broken(
    cluster: Cluster, old: Policy, new: Policy, time_limit: float = 60
) -> Verification:
    """The verification of a change, less what was refuted of the old policy already."""
    change = verify(cluster, old, new, time_limit=time_limit)
    if change.verdict == "proved":
        return change
    clock = Clock(max(0.0, time_limit - change.seconds))
    findings = _examine(cluster, None, old, clock).findings(None)
    known = {name_of(each.result) for each in findings if each.result.verdict == "refuted"}
    results = tuple(result for result in change.results if name_of(result) not in known)
    return replace(change, verdict=_worst(results), results=results)


_OF_A_CHANGE = (
    "no-guarantee-lost",
    "no-new-victims",
    "no-longer-wait",
    "running-work-within-limits",
)


def _is_of_a_change(name: str) -> bool:
    return name.partition(":")[0] in _OF_A_CHANGE


def _unused(name: str, is_spent: bool) -> str:
    if is_spent and _is_of_a_change(name):
        return (
            f"accept: {name} was accepted for an earlier change, and does not count for this one."
        )
    return f"accept: {name} names nothing that is refuted, so it can go."


def _examine(cluster: Cluster, old: Policy | None, new: Policy, clock: Clock) -> Examination:
    stage = Stage(Scenario(workload=Workload(jobs=()), cluster=cluster, policy=new))
    return Examination(cluster, stage.cluster, old, new, clock)


def _replayed(
    findings: list[Finding], cluster: Cluster, policy: Policy, old: Policy, clock: Clock
) -> list[Result]:
    results = [finding.result for finding in findings]
    # Only the system's own pods matter to a run, and a large dump has many others.
    works = State(cluster, policy, cluster.observed).works
    bare = replace(cluster, tasks={name: work.task for name, work in works.items() if work.system})
    illustrated: Counter[str] = Counter()
    for at, finding in sorted(enumerate(findings), key=lambda each: not each[1].needs_replay):
        result = finding.result
        illustrated[result.property] += result.verdict == "refuted" and not finding.needs_replay
        if result.verdict != "refuted":
            continue
        if not finding.needs_replay and illustrated[result.property] > _MOST_ILLUSTRATIONS:
            continue
        try:
            plays = (play for play in finding.plays() if clock.left())
            found = next(filter(None, (replay(play, bare, policy, old) for play in plays)), None)
            doubt = "no workload that was tried shows it"
        except UndecidedError:
            found, doubt = None, "the time limit came before a replay"
        results[at] = replace(result, counterexample=found)
        if finding.needs_replay and not found:
            message = f"not proved, since by amounts alone {result.message}; but {doubt}"
            results[at] = replace(result, verdict="unknown", message=message)
    return results


def _worst(results: Sequence[Result]) -> Verdict:
    verdicts = {result.verdict for result in results if not result.accepted}
    return "refuted" if "refuted" in verdicts else "unknown" if "unknown" in verdicts else "proved"
