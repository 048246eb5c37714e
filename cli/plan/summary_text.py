"""The few lines that say what a plan comes to."""

from collections import Counter
from collections.abc import Sequence

from apportion.cli.terminal.page import Page, Span
from apportion.spec.model.events import EvictionReason
from apportion.spec.model.policy import Policy
from apportion.spec.output.plan import Plan, Preemption, Summary
from apportion.spec.output.units import show_count, show_names, show_time

_MOST_WARNINGS = 5
_MOST_KINDS = 6


def write_summary(page: Page, plan: Plan, policy: Policy, origin: str | None) -> None:
    def line(label: str, style: str, *parts: str | Span) -> None:
        page.paragraph(*parts, label=Span(f"{label:<9}", style))

    summary = plan.summary
    # Manifests carry no timestamps, and a plan "at 1970" would only puzzle.
    when = "" if summary.now == show_time(0) else f" at {summary.now}"
    page.heading(f"Plan for {show_count(summary.nodes, 'node')}{when}")
    line("Start", "green", _started(plan))
    line("Evict", "red", _evicted(summary), _unowned(plan), _overriding(plan))
    line("Wait", "yellow", _waiting(plan))
    if summary.gpus_total:
        line("GPUs", "cyan", _allocated(summary))
    line("Waiting", "cyan" if plan.waiting.bounded else "yellow", plan.waiting.message)
    line("Solver", "cyan", _verdict(plan, policy))
    write_origin(page, origin)
    if scope := _scope(plan):
        line("Scope", "cyan", scope)
    if plan.skipped:
        kinds = [f"{count:,} {kind}" for kind, count in Counter(plan.skipped).most_common()]
        line("Skipped", "dim", show_names(kinds, page.most(_MOST_KINDS)))
    write_warnings(page, plan.warnings)


def write_origin(page: Page, origin: str | None) -> None:
    """Which policy was used, where there is more than one that it could be."""
    if origin:
        page.paragraph(origin, label=Span("Policy   ", "cyan"))


def write_warnings(page: Page, warnings: Sequence[str]) -> None:
    shown = warnings[: page.most(_MOST_WARNINGS)]
    for warning in shown:
        page.paragraph(warning, label=Span("Warning  ", "bold yellow"))
    if hidden := len(warnings) - len(shown):
        page.not_shown(show_count(hidden, "more warning"))


def _scope(plan: Plan) -> str:
    """Where apportion is not in use, it is worth a line only if something is evicted."""
    if not plan.other_schedulers or not (plan.scope == "own" or plan.preemptions):
        return ""
    others = f"{show_count(plan.other_schedulers, 'pod')} of other schedulers"
    if plan.scope == "own":
        return f"own: it leaves the {others} alone (see --scope)"
    return f"all: as if apportion also scheduled the {others} (see --scope)"


def _pods(count: int, gpus: int, link: str = "with") -> str:
    if not count:
        return "nothing"
    return show_count(count, "pod") + (f" {link} {show_count(gpus, 'GPU')}" if gpus else "")


def _started(plan: Plan) -> str:
    pods = _pods(plan.summary.started, plan.summary.started_gpus)
    later = sum(bool(placement.after) for placement in plan.placements)
    if not later:
        return pods
    if now := plan.summary.started - later:
        return f"{pods}: {now:,} now, {later:,} once other pods are gone"
    return f"{pods}, once other pods are gone"


def _evicted(summary: Summary) -> str:
    pods = _pods(summary.evicted, summary.evicted_gpus)
    losses = {"GPU": summary.lost_gpu_seconds, "CPU": summary.lost_cpu_seconds}
    lost = " and ".join(_work(seconds, unit) for unit, seconds in losses.items() if seconds)
    return f"{pods}, losing {lost}" if lost else pods


def _work(seconds: int, unit: str) -> str:
    if seconds < 60:
        return show_count(seconds, f"{unit}-second")
    if seconds < 3600:
        return show_count(seconds // 60, f"{unit}-minute")
    hours, tenths = divmod((seconds + 180) // 360, 10)
    if tenths and hours < 100:
        return f"{hours}.{tenths} {unit}-hours"
    return show_count((seconds + 1800) // 3600, f"{unit}-hour")


def _unowned(plan: Plan) -> Span:
    count = sum(preemption.owner is None for preemption in plan.preemptions)
    text = "1 has no owner to recreate it" if count == 1 else f"{count:,} have no owner"
    return Span(f"({text})" if count else "", "bold red")


def _overriding(plan: Plan) -> Span:
    count = sum(bool(preemption.overrides) for preemption in plan.preemptions)
    return Span(f"({count:,} despite a disruption budget)" if count else "", "bold red")


def _waiting(plan: Plan) -> str:
    pods = _pods(plan.summary.waiting, plan.summary.waiting_gpus, "asking for")
    reasons = Counter(pending.reason for pending in plan.pending).most_common()
    tally = ", ".join(f"{count:,} {reason}" for reason, count in reasons)
    return f"{pods}: {tally}" if tally else pods


def _allocated(summary: Summary) -> str:
    percent = 100 * summary.gpus_allocated // summary.gpus_total
    return f"{summary.gpus_allocated:,} of {summary.gpus_total:,} in use afterwards ({percent}%)"


def _verdict(plan: Plan, policy: Policy) -> str:
    # The kernel, not the solver, chooses who goes for a promise, so the proof is not about them.
    chosen = [each for each in plan.preemptions if each.reason is not EvictionReason.STARVATION]
    solver, evicts = plan.solver, bool(chosen)
    if solver.status == "optimal":
        cost = "lost work" if policy.victim_cost == "work" else "number of victims"
        proof = f"jobs and the {cost} are" if evicts else "jobs is"
        verdict = f"optimal in {solver.seconds:.2f} s: the choice of {proof} proved best"
    else:
        verdict = (
            f"feasible after {solver.seconds:.2f} s: the plan is legal but not proved best, "
            "and a better one may exist"
        )
    if not evicts:
        return verdict
    if len(chosen) < len(plan.preemptions):
        verdict += " (evictions for promises aside)"
    if not solver.victims_lower_bound:
        return f"{verdict}; no lower bound on victims was proved"
    return f"{verdict}; these jobs need at least {_floor(solver.victims_lower_bound, chosen)}"


def _floor(count: int, victims: Sequence[Preemption]) -> str:
    """Fewer victims may do if they are dearer, and the solver's floor does not speak of those."""
    priorities = {victim.priority for victim in victims}
    lowest, floor = min(priorities), show_count(count, "victim")
    if count == 1:
        return floor
    if len(priorities) == 1:
        return f"{floor}, unless one has a priority above {lowest}"
    return f"{floor}, unless more go at some priority above {lowest}"
