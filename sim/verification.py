"""`verify`: Z3's findings about a policy, each bad one replayed before it is reported."""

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
from apportion.sim.acceptance import Acceptance
from apportion.sim.replay import replay
from apportion.sim.scenario import Scenario
from apportion.sim.stage import Stage
from apportion.spec.cluster import Cluster
from apportion.spec.policy import Policy
from apportion.spec.verification import Result, Verdict, Verification, name_of
from apportion.spec.workload import Workload

_MOST_ILLUSTRATIONS = 5  # For each property, of results that stand without one.
_MOST_REPLAYS = 20  # For each property, once more of them could not change the verdict.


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
    acceptance = Acceptance(old, new, accept)
    results = _replayed(findings, cluster, new, policy, clock, acceptance)
    return Verification(
        verdict=_worst(results),
        results=tuple(results),
        warnings=(
            *lints.warnings(cluster, new),
            *examination.warnings(),
            *acceptance.warnings(results),
        ),
        notes=tuple(examination.notes()),
        assumes=examination.assumes(),
        seconds=round(time.monotonic() - began, 3),
    )


def newly_broken(
    cluster: Cluster, old: Policy, new: Policy, time_limit: float = 60
) -> Verification:
    """The verification of a change, which accepts what was refuted of the old policy already.

    Guarantees that did not fit, and now exceed their room by more, are not accepted.
    """
    change = verify(cluster, old, new, time_limit=time_limit)
    if change.verdict == "proved":
        return change
    clock = Clock(max(0.0, time_limit - change.seconds))
    findings = _examine(cluster, None, old, clock).findings(None)
    known = {name_of(f.result): f.excess for f in findings if f.result.verdict == "refuted"}
    for finding in _examine(cluster, None, new, clock).fit(None):
        before = known.get(name := name_of(finding.result), {})
        is_worse = any(amount > before.get(key, -1) for key, amount in finding.excess.items())
        if is_worse or finding.result.verdict == "unknown":
            known.pop(name, None)
    # A bound that is lost refutes `no-longer-wait`. Any other wait had none before.
    failing = [each for each in change.results if each.verdict != "proved"]
    lost = {each.subject for each in failing if each.property == "no-longer-wait"}
    waits = (each for each in failing if each.property == "bounded-wait")
    known |= {name_of(each): {} for each in waits if each.subject not in lost}
    results = tuple(
        replace(result, accepted=True, message=f"as under the old policy, {result.message}")
        if result.verdict != "proved" and name_of(result) in known
        else result
        for result in change.results
    )
    return replace(change, verdict=_worst(results), results=results)


def _examine(cluster: Cluster, old: Policy | None, new: Policy, clock: Clock) -> Examination:
    stage = Stage(Scenario(workload=Workload(jobs=()), cluster=cluster, policy=new))
    return Examination(cluster, stage.cluster, old, new, clock)


def _replayed(
    findings: list[Finding],
    cluster: Cluster,
    policy: Policy,
    old: Policy,
    clock: Clock,
    acceptance: Acceptance,
) -> list[Result]:
    # Only the system's own pods matter to a run, and a large dump has many others.
    works = State(cluster, policy, cluster.observed).works
    bare = replace(cluster, tasks={name: work.task for name, work in works.items() if work.system})

    def pursue(finding: Finding) -> Result:
        try:
            finding = finding.inquiry() if finding.inquiry else finding
            plays = (play for play in finding.plays() if clock.left())
            found = next(filter(None, (replay(play, bare, policy, old) for play in plays)), None)
        except UndecidedError:
            return _unshown(finding, "the time limit came before a replay")
        if found:
            return replace(finding.result, counterexample=found)
        return _unshown(finding, "no workload that was tried shows it")

    results = [finding.result for finding in findings]
    bad = [(at, each) for at, each in enumerate(findings) if each.result.verdict == "refuted"]
    fails = any(not (f.needs_replay or acceptance.judge(f.result).accepted) for _, f in bad)
    tried: Counter[tuple[str, bool]] = Counter()
    for at, finding in sorted(bad, key=lambda each: not each[1].needs_replay):
        tried[kind := (finding.result.property, finding.needs_replay)] += 1
        if not finding.needs_replay:
            results[at] = pursue(finding) if tried[kind] <= _MOST_ILLUSTRATIONS else results[at]
        elif fails and tried[kind] > _MOST_REPLAYS:
            results[at] = _unshown(finding, f"only {_MOST_REPLAYS} are replayed once one fails")
        else:
            results[at] = pursue(finding)
            fails |= _worst([acceptance.judge(results[at])]) == "refuted"
    return [acceptance.judge(result) for result in results]


def _unshown(finding: Finding, doubt: str) -> Result:
    if not finding.needs_replay:
        return finding.result
    message = f"not proved, since by amounts alone {finding.result.message}; but {doubt}"
    return replace(finding.result, verdict="unknown", message=message)


def _worst(results: Sequence[Result]) -> Verdict:
    verdicts = {result.verdict for result in results if not result.accepted}
    return "refuted" if "refuted" in verdicts else "unknown" if "unknown" in verdicts else "proved"
