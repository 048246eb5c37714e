"""The shadow's report in words."""

from collections.abc import Iterator

from msgspec.structs import astuple

from apportion.adapters.fields import printable
from apportion.service.kube.shadow.report import (
    RESULTS,
    Choice,
    Comparison,
    Idle,
    Report,
    Result,
    Tally,
    merged,
)
from apportion.spec.output.units import show_count, show_duration, show_names

_TITLES: dict[Result, str] = {
    "both": "Both found room",
    "cluster_only": "Only the cluster found room",
    "apportion_only": "Only apportion found room",
    "neither": "Neither found room",
}


def describe(pod: Comparison) -> str:
    theirs, ours = pod.cluster, pod.apportion
    if theirs.node:
        cluster = f"found room {_how(theirs)}"
    else:
        waited = show_duration(int(theirs.wait_seconds))
        cluster = f"{'has found' if pod.waiting else 'found'} no room in {waited}"
    if ours.node:
        apportion = f"found room {_how(ours)}"
    else:
        apportion = f"kept it waiting ({pod.reason}: {pod.message})"
    return printable(f"{pod.pod}: the cluster {cluster}; apportion would have {apportion}")


def _how(choice: Choice) -> str:
    victims = choice.victims
    cost = f"{show_count(len(victims), 'pod')} ({show_names(victims)})" if victims else "nobody"
    return f"on {choice.node} after {show_duration(int(choice.wait_seconds))}, evicting {cost}"


def summary(report: Report) -> str:
    return "\n".join(_lines(report)) + "\n"


def _lines(report: Report) -> Iterator[str]:
    total = report.total
    tallies = {key: merged([total.settled[key], total.waiting[key]]) for key in RESULTS}
    pods = show_count(sum(each.pods for each in tallies.values()), "pod")
    yield f"From {report.since} to {report.until}: {pods} judged, {report.unjudged:,} not."
    yield ""
    yield _row("", "cluster", "apportion")
    for result, tally in tallies.items():
        if tally.pods:
            waiting = total.waiting[result].pods
            still = f", {waiting:,} still waiting" if waiting else ""
            yield f"{_TITLES[result]}: {show_count(tally.pods, 'pod')}{still}"
            yield from _costs(result, tally)
    hours = Idle(*(each / 3600 for each in astuple(report.idle_gpu_seconds)))
    yield "Idle GPUs"
    yield _row("  now", f"{report.idle_gpus.cluster:,.0f}", _range(report.idle_gpus, 0))
    yield _row("  GPU-hours", f"{hours.cluster:,.1f}", _range(hours, 1))
    yield ""
    if stray := report.cluster_victims - sum(each.cluster.victims for each in tallies.values()):
        yield f"The cluster also evicted {show_count(stray, 'pod')}, for no pod that was judged."
    if report.overdue:
        yield f"apportion would have stopped {show_count(report.overdue, 'pod')} at a max_runtime."
    yield "Each pod is judged on the cluster as its own scheduler left it. This is no forecast."
    if report.differences:
        yield ""
        yield from map(describe, report.differences)


def _costs(result: Result, tally: Tally) -> Iterator[str]:
    sides = tally.cluster, tally.apportion
    found = result in ("both", "cluster_only"), result in ("both", "apportion_only")
    waits = (
        f"{'' if has_room else 'over '}{_seconds(side.wait_seconds / tally.pods)}"
        for side, has_room in zip(sides, found, strict=True)
    )
    yield _row("  mean wait", *waits)
    if any(side.victims for side in sides):
        yield _row("  victims", *(f"{side.victims:,}" for side in sides))
        yield _row("  their GPUs", *(f"{side.victim_gpus:,}" for side in sides))
        yield _row("  GPU-hours lost", *(f"{side.lost_gpu_seconds / 3600:,.1f}" for side in sides))
    if tally.reasons:
        reasons = sorted(tally.reasons.items(), key=lambda pair: (-pair[1], pair[0]))
        yield "  apportion's reasons: " + ", ".join(f"{why} {count:,}" for why, count in reasons)


def _seconds(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 60 else show_duration(int(seconds))


def _range(idle: Idle, digits: int) -> str:
    least, most = (f"{n:,.{digits}f}" for n in (idle.apportion, idle.apportion + idle.held_back))
    return least if least == most else f"{least} to {most}"


def _row(title: str, *cells: str) -> str:
    return f"{title:<20}" + "".join(f"{cell:>18}" for cell in cells)
