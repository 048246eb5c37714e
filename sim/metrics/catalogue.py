"""The metrics that a gate can name: where each is in a run, and how it reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from statistics import median_high
from typing import Literal

from apportion.sim.report import Figures, Run
from apportion.spec.output.units import show_duration

Unit = Literal["seconds", "count", "hours", "fraction", "index"]


@dataclass(frozen=True)
class Metric:
    unit: Unit
    path: str  # In the figures of some jobs, or else in the run.
    of_jobs: bool = True
    more_is_better: bool = False
    absent_is_zero: bool = False  # Nothing to measure is good news, as with no eviction to mend.

    def read(self, run: Run, figures: Figures) -> float | None:
        get: Callable[[object], Mapping[str, float] | float | None] = attrgetter(self.path)
        value = get(figures if self.of_jobs else run)
        return value.get(run.resource, 0.0) if isinstance(value, Mapping) else value

    def show(self, value: float | None) -> str:
        if value is None:
            return "none"
        if self.unit == "seconds":
            return show_duration(int(value))
        formats = {"count": ",.0f", "hours": ",.1f", "fraction": ".1%", "index": ".3f"}
        return format(value, formats[self.unit])


METRICS: Mapping[str, Metric] = {
    **{
        f"{times}.{rank}": Metric("seconds", f"{times}.{rank}", absent_is_zero=times == "recovery")
        for times in ("wait", "completion", "recovery")
        for rank in ("p50", "p95", "longest")
    },
    "succeeded": Metric("count", "succeeded", more_is_better=True),
    **{
        name: Metric("count", name)
        for name in ("failed", "refused", "unfinished", "never_started", "preemptions")
    },
    "lost_work": Metric("hours", "lost_work"),
    "billed": Metric("hours", "billed", more_is_better=True),
    "share": Metric("fraction", "share", more_is_better=True),
    "utilisation": Metric("fraction", "utilisation", of_jobs=False, more_is_better=True),
    "fragmentation": Metric("fraction", "fragmentation", of_jobs=False, absent_is_zero=True),
    **{
        name: Metric("index", name, of_jobs=False, absent_is_zero=True)
        for name in ("fairness_index", "long_run_fairness_index")
    },
    **{
        f"promises.{name}": Metric("count", f"promises.{name}", of_jobs=False)
        for name in ("moved", "withdrawn", "missed")
    },
}


def median_tenant_wait(run: Run) -> int | None:
    """Of the tenants' p95 waits. Each counts once, so one that floods cannot hide the others."""
    waits = [tenant.wait.p95 for tenant in run.tenants if tenant.wait.p95 is not None]
    return median_high(waits) if len(waits) > 2 else None
