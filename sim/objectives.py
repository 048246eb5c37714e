"""The gate for CI: one run against its objectives, and against the run before it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

from apportion.adapters.fields import show, suggest
from apportion.sim.metrics.catalogue import METRICS
from apportion.sim.metrics.goals import (
    COMPARISONS,
    EACH,
    Goal,
    parse_gate,
    parse_objective,
    parse_threshold,
)
from apportion.sim.metrics.tenant_waits import tenant_wait_checks
from apportion.sim.report import Check, Figures, Gate, Run
from apportion.spec.errors import InputError
from apportion.spec.output.units import show_count

DEFAULT_THRESHOLD = "5%"
DEFAULT_GATES = (
    "succeeded",
    "never_started",
    "wait.p95",
    "completion.p95",
    "utilisation",
    "fairness_index",
    "promises.moved",
    "promises.withdrawn",
    "promises.missed",
)
_OF_EACH_TENANT = "tenant=*:wait.p95"
# A larger cluster is less used and less contended, and is no worse for that.
_OF_ONE_CLUSTER = ("utilisation", "fairness_index")

_WORDS = {"<=": "at most", "<": "under", ">=": "at least", ">": "over"}
_PERCENT_SPARED = {"wait.p50": 50, "wait.p95": 5, "wait.longest": 0}

_Subject = tuple[str | None, str | None]  # A tenant and a class; None is all of them together.


def read_goals(
    policies: int,
    gates: Sequence[str],
    threshold: str | None,
    objectives: Sequence[str],
    *,
    two_clusters: bool = False,
) -> list[Goal]:
    """All that is to be checked, given how many policies there are."""
    allowed = parse_threshold(DEFAULT_THRESHOLD if threshold is None else threshold)
    if two_clusters and policies > 2:
        cause = f"it cannot go with {policies} policies"
        raise InputError("", cause, field="the new cluster", fix="give at most two")
    policies = 2 if two_clusters else policies
    goals = [parse_gate(text, allowed) for text in gates]
    if not gates and (threshold is not None or (policies == 2 and not objectives)):
        if policies != 2:
            raise InputError("", "it compares two policies", field="threshold", fix="give two")
        skipped = _OF_ONE_CLUSTER if two_clusters else ()
        goals = [parse_gate(text, allowed) for text in DEFAULT_GATES if text not in skipped]
        goals.append(replace(parse_gate(_OF_EACH_TENANT, allowed), allows_for_noise=True))
    goals += map(parse_objective, objectives)
    for goal in goals:
        if policies > 2:
            raise goal.error(f"it cannot judge {policies} policies", "give at most two")
        if policies < 2 and goal.on != "value":
            raise goal.error("it compares two policies", "give the old one, then the new one")
    return goals


def subjects(
    goal: Goal, groups: Collection[tuple[str, str]], teams: Collection[str] = ()
) -> list[_Subject]:
    """Whom the goal is about, given the tenant and class of every job.

    Nobody is bad input, unless it names one of `teams`: the policy's tenants without children.
    """
    found = {
        (None if goal.tenant is None else tenant, None if goal.class_name is None else class_name)
        for tenant, class_name in groups
        if goal.tenant in (None, EACH, tenant) and goal.class_name in (None, EACH, class_name)
    }
    is_idle = goal.tenant in teams and all(tenant != goal.tenant for tenant, _ in groups)
    if found or is_idle or goal.allows_for_noise:
        return sorted(found)
    for index, (noun, name) in enumerate((("tenant", goal.tenant), ("class", goal.class_name))):
        known = {group[index] for group in groups}
        if name is not None and name not in {EACH, *known}:
            raise goal.error(f"no job has the {noun} {show(name)}", suggest(name, known))
    raise goal.error("no job matches it", "")


def judge(
    goals: Iterable[Goal],
    runs: Sequence[Run],
    judged: int,
    against: int | None,
    *,
    ran_out: bool,
    teams: Collection[str] = (),
) -> Gate:
    """`ran_out`: the runs went on until nothing more could start."""
    before = None if against is None else runs[against]
    checks = [
        check for goal in goals for check in _checks(goal, before, runs[judged], ran_out, teams)
    ]
    overall = runs[judged].overall
    if checks and 0 < overall.never_started == overall.jobs - overall.refused:
        checks.append(
            Check(
                metric="never_started",
                subject="cluster",
                before=None,
                after=overall.never_started,
                passed=False,
                message="no job started, so the run shows nothing",
            )
        )
    passed = all(check.passed for check in checks)
    return Gate(passed=passed, checks=checks, judged=judged, against=against)


def _checks(
    goal: Goal, first: Run | None, second: Run, ran_out: bool, teams: Collection[str]
) -> Iterator[Check]:
    if goal.allows_for_noise and first:
        yield from tenant_wait_checks(first, second, goal.bound)
        return
    if not (found := subjects(goal, _groups(second), teams)):
        whom = _name((goal.tenant, goal.class_name))
        yield Check(
            metric=goal.metric,
            subject=whom,
            before=None,
            after=None,
            passed=True,
            message="it has no jobs",
        )
    for subject in found:
        before = None if first is None else _value(goal, first, subject)
        after = _value(goal, second, subject)
        passed, message = _verdict(goal, before, after)
        if first and goal.on != "value" and _figures(first, *subject) is None:
            passed, message = True, "it had no jobs under the first policy"
        if ran_out and (starved := _starved(goal, _figures(second, *subject))):
            passed, message = False, f"{show_count(starved, 'job')} never started; {_wanted(goal)}"
        yield Check(
            metric=goal.metric,
            subject=_name(subject),
            before=before,
            after=after,
            passed=passed,
            message=message,
        )


def _groups(run: Run) -> list[tuple[str, str]]:
    return [(tenant.name, name) for tenant in run.tenants for name in tenant.classes]


def _value(goal: Goal, run: Run, subject: _Subject) -> float | None:
    figures = _figures(run, *subject)
    if figures is None and goal.on != "value" and EACH not in (goal.tenant, goal.class_name):
        fix = "compare only tenants that both policies name alike"
        raise goal.error(f"no job matches {_name(subject)} under the first policy", fix)
    return None if figures is None else METRICS[goal.metric].read(run, figures)


def _figures(run: Run, tenant: str | None, class_name: str | None) -> Figures | None:
    if tenant is None:
        return run.overall if class_name is None else run.classes.get(class_name)
    own = next((each for each in run.tenants if each.name == tenant), None)
    return own if own is None or class_name is None else own.classes.get(class_name)


def _name(subject: _Subject) -> str:
    parts = zip(("tenant", "class"), subject, strict=True)
    return ",".join(f"{key}={name}" for key, name in parts if name is not None) or "cluster"


def _starved(goal: Goal, figures: Figures | None) -> int:
    """The jobs that wait for ever, if they are enough to break a ceiling on waits.

    Their waits count only up to the end of the run, which may come at once.
    """
    spared = _PERCENT_SPARED.get(goal.metric)
    if figures is None or spared is None or goal.on != "value" or ">" in goal.comparison:
        return 0
    enough = figures.never_started * 100 > spared * (figures.jobs - figures.refused)
    return figures.never_started if enough else 0


def _wanted(goal: Goal) -> str:
    return f"wanted {_WORDS[goal.comparison]} {goal.bound_text}"


def _verdict(goal: Goal, before: float | None, after: float | None) -> tuple[bool, str]:
    metric, wanted = METRICS[goal.metric], _wanted(goal)
    if not metric.absent_is_zero:
        # No job got so far, which is worse than any time.
        if after is None:
            if goal.on != "value" and before is None:
                return True, "no job to measure under either policy"
            return False, f"no job to measure; {wanted}"
        if before is None and goal.on != "value":
            return True, f"{metric.show(after)}, with no job to measure before"

    # By their decimals, so that a value exactly on the bound is on it.
    old, new = Fraction(str(before or 0)), Fraction(str(after or 0))
    holds = COMPARISONS[goal.comparison]
    if goal.on == "value":
        return holds(new, goal.bound), f"{metric.show(after)}; {wanted}"
    step = f"{metric.show(before)} -> {metric.show(after)}"
    if goal.on == "change" or new == old:
        return holds(new - old, goal.bound), f"{step}; {wanted}"
    if not old:
        return holds(new, 0), f"{step}, a rise from nothing; {wanted}"
    ratio = new / old - 1
    change = "which counts as 0" if after is None else f"{float(ratio):+.1%}"
    return holds(ratio, goal.bound), f"{step} ({change}); {wanted}"
