"""`verify`: Z3's findings about a policy, each bad one replayed before it is reported."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import chain

from msgspec.structs import replace

from apportion.core.state.state import State
from apportion.proofs.policy import lints
from apportion.proofs.policy.analysis import Analysis, Side
from apportion.proofs.policy.findings import Finding
from apportion.proofs.policy.model.smt import Deadline, UndecidedError
from apportion.proofs.policy.properties.fit import Loss
from apportion.proofs.policy.scope.gaps import assumptions
from apportion.sim.scenario_inputs import ScenarioInputs
from apportion.sim.scenarios.scenario import Scenario
from apportion.sim.verification.acceptance import Acceptance
from apportion.sim.verification.mending import Mender
from apportion.sim.verification.replay import replay
from apportion.spec.model.amounts import is_device, split_pool
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.model.workload import Workload
from apportion.spec.output.claims import OF_A_CHANGE, Gap
from apportion.spec.output.verification import Result, Verdict, Verification, name_of
from apportion.spec.output.vocabulary import PLAN, Vocabulary

_USUAL_NODE = 8  # Devices.
_MOST_ILLUSTRATIONS = 5  # For each property, of results that stand without one.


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
    new_cluster: Cluster | None = None,
    gaps: Sequence[Sequence[Gap] | None] = (None,),
) -> Verification:
    """Of a change, it is the new policy, on the new cluster, that must have a policy's properties.

    `gaps` has, for each policy that is given, what its import left out, or None.
    """
    is_change = new_policy is not None or new_cluster is not None
    old, new = policy if is_change else None, new_policy or policy
    now = new_cluster or cluster

    def verifier(policy: Policy, seconds: float) -> Verifier:
        return Verifier(now, old, policy, survive, seconds, words, old_cluster=cluster, gaps=gaps)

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
        *,
        old_cluster: Cluster | None = None,
        gaps: Sequence[Sequence[Gap] | None] = (None,),
    ) -> None:
        self._began, self.clock = time.monotonic(), Deadline(time_limit)
        self._cluster, self._old, self._new, self._words = cluster, old, new, words
        self._old_cluster = old_cluster or cluster
        self._before = before = Side(self._old_cluster, old, gaps[0]) if old else None
        self.analysis = Analysis(before, Side(cluster, new, gaps[-1]), _emptied, self.clock, words)
        # These take time too, which is better spent before the limit than after it.
        self._notes = tuple(self.analysis.notes())
        self._warnings = (*lints.warnings(cluster, new, words), *self.analysis.warnings())
        self.findings = list(self.analysis.findings(survive))
        self._survive = survive
        self._took = time.monotonic() - self._began

    def report(self, accept: Sequence[str]) -> Verification:
        acceptance = Acceptance(self._old, self._new, accept)
        old = self._old or self._new
        replayer = Replayer(self._cluster, self._new, old, self.clock, self._old_cluster)
        before = self.analysis.before(filter(_is_compared, self.findings), self._survive)
        failed = {name for name, was in before.items() if was.result.verdict != "proved"}
        results = [
            replace(each, failed_before=each.verdict != "proved" and name_of(each) in failed)
            for each in _replayed(self.findings, replayer, acceptance)
        ]
        smaller = (
            _smaller_tasks(before[name_of(r)].result, r) for r in results if name_of(r) in before
        )
        claims = {each.about.claim for each in self.findings}
        return Verification(
            verdict=worst(results),
            results=tuple(results),
            warnings=(*self._warnings, *chain(*smaller), *acceptance.warnings(results)),
            notes=self._notes,
            assumes=tuple(assumptions(self.analysis.model, claims, self._words)),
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
        mender = Mender(self.analysis.model, self._before, survive, self.clock, recheck)
        results = mender.mended(report.results)
        return replace(report, results=results, seconds=round(time.monotonic() - self._began, 3))


def _is_compared(finding: Finding) -> bool:
    """What fails, and what is proved only for tasks of less than a usual node."""
    result = finding.result
    is_small = any(
        is_device(split_pool(each.key)[0]) and each.task_size < min(each.amount, _USUAL_NODE)
        for each in result.covers
    )
    return finding.about.claim not in OF_A_CHANGE and (result.verdict != "proved" or is_small)


def _smaller_tasks(was: Result, now: Result) -> Iterator[str]:
    sizes = {each.key: each.task_size for each in was.covers if is_device(split_pool(each.key)[0])}
    for each in now.covers:
        if each.task_size < min(sizes.get(each.key, 0), each.amount // 2 + 1):
            yield (
                f"{now.subject}: its {each.key} is now sure only in tasks of up to "
                f"{each.task_size}, down from {sizes[each.key]}."
            )


def _emptied(side: Side) -> Cluster:
    scenario = Scenario(workload=Workload(jobs=()), cluster=side.cluster, policy=side.policy)
    return ScenarioInputs(scenario).cluster


def _setting(cluster: Cluster, policy: Policy) -> Scenario:
    """Only the system's own pods matter to a run, and a large dump has many others."""
    works = State(cluster, policy, cluster.observed).works
    bare = replace(cluster, tasks={name: w.task for name, w in works.items() if w.system})
    # A counterexample must not rest on a window, which will pass.
    return Scenario(
        workload=Workload(jobs=()), cluster=bare, policy=replace(policy, maintenance=())
    )


class Replayer:
    def __init__(
        self,
        cluster: Cluster,
        policy: Policy,
        old: Policy,
        clock: Deadline,
        old_cluster: Cluster | None = None,
    ) -> None:
        self._now = cache(partial(_setting, cluster, policy))
        self._before, self._clock = cache(partial(_setting, old_cluster or cluster, old)), clock

    def pursue(self, finding: Finding) -> Result:
        try:
            self._clock.left()
            finding = finding.inquiry() if finding.inquiry else finding
            cases = (
                replay(candidate, self._now(), self._before, self._clock.left)
                for candidate in finding.candidates()
            )
            found = next(filter(None, cases), None)
        except UndecidedError:
            return _unshown(finding, "the time limit came before a replay")
        if found:
            return replace(finding.result, counterexample=found)
        return _unshown(finding, "no workload that was tried shows it")


def _replayed(findings: list[Finding], replayer: Replayer, acceptance: Acceptance) -> list[Result]:
    """The properties take turns, so that one with many suspects leaves time for the others."""
    results = [finding.result for finding in findings]
    seen: Counter[tuple[bool, str]] = Counter()
    turns = []
    for at, finding in enumerate(findings):
        if finding.result.verdict == "refuted":
            seen[kind := (finding.needs_replay, finding.result.property)] += 1
            if finding.needs_replay or seen[kind] <= _MOST_ILLUSTRATIONS:
                turns.append((not finding.needs_replay, seen[kind], at))
    for *_, at in sorted(turns):
        results[at] = replayer.pursue(findings[at])
    return [acceptance.judge(result) for result in results]


def _unshown(finding: Finding, doubt: str) -> Result:
    if not finding.needs_replay:
        return finding.result
    message = f"not proved, since by amounts alone {finding.result.message}; but {doubt}"
    return replace(finding.result, verdict="unknown", message=message)


def worst(results: Sequence[Result]) -> Verdict:
    verdicts = {result.verdict for result in results if not result.accepted}
    return "refuted" if "refuted" in verdicts else "unknown" if "unknown" in verdicts else "proved"
