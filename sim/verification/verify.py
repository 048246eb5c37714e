"""`verify`: Z3's findings about a policy, each bad one replayed before it is reported."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property

from msgspec.structs import replace

from apportion.core.state.state import State
from apportion.proofs.policy import lints
from apportion.proofs.policy.analysis import Analysis
from apportion.proofs.policy.findings import Finding
from apportion.proofs.policy.model.smt import Deadline, UndecidedError
from apportion.proofs.policy.properties.fit import Loss
from apportion.sim.scenario_inputs import ScenarioInputs
from apportion.sim.scenarios.scenario import Scenario
from apportion.sim.verification.acceptance import Acceptance
from apportion.sim.verification.mending import Mender
from apportion.sim.verification.replay import replay
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.model.workload import Workload
from apportion.spec.output.verification import Result, Verdict, Verification
from apportion.spec.output.vocabulary import PLAN, Vocabulary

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
    words: Vocabulary = PLAN,
    mend: bool = False,
) -> Verification:
    """Of a change, it is the new policy that must have the properties of a policy."""
    old, new = (None, policy) if new_policy is None else (policy, new_policy)

    def verifier(policy: Policy, seconds: float) -> Verifier:
        return Verifier(cluster, old, policy, survive, seconds, words)

    case = verifier(new, time_limit)
    report = case.report(accept)
    return case.mended(report, survive, accept, verifier) if mend else report


class Verifier:
    """A policy or a change, with Z3's findings about it."""

    def __init__(
        self,
        cluster: Cluster,
        old: Policy | None,
        new: Policy,
        survive: Loss,
        time_limit: float,
        words: Vocabulary,
    ) -> None:
        self._began, self.clock = time.monotonic(), Deadline(time_limit)
        self._cluster, self._old, self._new, self._words = cluster, old, new, words
        self.analysis = Analysis(cluster, self._emptied, old, new, self.clock, words)
        self.findings = list(self.analysis.findings(survive))
        self._took = time.monotonic() - self._began

    def report(self, accept: Sequence[str]) -> Verification:
        acceptance = Acceptance(self._old, self._new, accept)
        replayer = Replayer(self._cluster, self._new, self._old or self._new, self.clock)
        results = _replayed(self.findings, replayer, acceptance)
        return Verification(
            verdict=worst(results),
            results=tuple(results),
            warnings=(
                *lints.warnings(self._cluster, self._new, self._words),
                *self.analysis.warnings(),
                *acceptance.warnings(results),
            ),
            notes=tuple(self.analysis.notes()),
            assumes=tuple(self.analysis.assumes()),
            seconds=round(time.monotonic() - self._began, 3),
        )

    def mended(
        self,
        report: Verification,
        survive: Loss,
        accept: Sequence[str],
        verifier: Callable[[Policy, float], "Verifier"],
    ) -> Verification:
        """With the edits that can be found in the time that is left. `verifier` made this one."""

        def recheck(policy: Policy) -> list[Result]:
            if (seconds := self.clock.left()) < self._took:
                raise UndecidedError
            judge = Acceptance(self._old, policy, accept).judge
            return [judge(each.result) for each in verifier(policy, seconds).findings]

        if report.verdict != "refuted":
            return report
        mender = Mender(self.analysis.model, self._cluster, self._old, survive, self.clock, recheck)
        results = mender.mended(report.results)
        return replace(report, results=results, seconds=round(time.monotonic() - self._began, 3))

    def _emptied(self, policy: Policy) -> Cluster:
        scenario = Scenario(workload=Workload(jobs=()), cluster=self._cluster, policy=policy)
        return ScenarioInputs(scenario).cluster


class Replayer:
    def __init__(self, cluster: Cluster, policy: Policy, old: Policy, clock: Deadline) -> None:
        self._cluster, self._policy, self._old, self._clock = cluster, policy, old, clock

    @cached_property
    def _bare(self) -> Cluster:
        """Only the system's own pods matter to a run, and a large dump has many others."""
        works = State(self._cluster, self._policy, self._cluster.observed).works
        return replace(self._cluster, tasks={name: w.task for name, w in works.items() if w.system})

    def pursue(self, finding: Finding) -> Result:
        try:
            finding = finding.inquiry() if finding.inquiry else finding
            candidates = (candidate for candidate in finding.candidates() if self._clock.left())
            cases = (
                replay(candidate, self._bare, self._policy, self._old) for candidate in candidates
            )
            found = next(filter(None, cases), None)
        except UndecidedError:
            return _unshown(finding, "the time limit came before a replay")
        if found:
            return replace(finding.result, counterexample=found)
        return _unshown(finding, "no workload that was tried shows it")


def _replayed(findings: list[Finding], replayer: Replayer, acceptance: Acceptance) -> list[Result]:
    results = [finding.result for finding in findings]
    bad = [(at, each) for at, each in enumerate(findings) if each.result.verdict == "refuted"]
    fails = any(not (f.needs_replay or acceptance.judge(f.result).accepted) for _, f in bad)
    tried: Counter[tuple[str, bool]] = Counter()
    for at, finding in sorted(bad, key=lambda each: not each[1].needs_replay):
        tried[kind := (finding.result.property, finding.needs_replay)] += 1
        if not finding.needs_replay:
            results[at] = (
                replayer.pursue(finding) if tried[kind] <= _MOST_ILLUSTRATIONS else results[at]
            )
        elif fails and tried[kind] > _MOST_REPLAYS:
            results[at] = _unshown(finding, f"only {_MOST_REPLAYS} are replayed once one fails")
        else:
            results[at] = replayer.pursue(finding)
            fails |= worst([acceptance.judge(results[at])]) == "refuted"
    return [acceptance.judge(result) for result in results]


def _unshown(finding: Finding, doubt: str) -> Result:
    if not finding.needs_replay:
        return finding.result
    message = f"not proved, since by amounts alone {finding.result.message}; but {doubt}"
    return replace(finding.result, verdict="unknown", message=message)


def worst(results: Sequence[Result]) -> Verdict:
    verdicts = {result.verdict for result in results if not result.accepted}
    return "refuted" if "refuted" in verdicts else "unknown" if "unknown" in verdicts else "proved"
