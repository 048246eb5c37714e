"""Gates and objectives as people write them, such as `class=urgent:wait.p95<=30s`."""

import operator
import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from apportion.adapters.duration import parse_duration
from apportion.adapters.fields import FieldError, show, suggest
from apportion.sim.metrics.catalogue import METRICS, Metric
from apportion.spec.errors import InputError

EACH = "*"
COMPARISONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt}

_NUMBER = re.compile(r"[0-9]{1,20}(\.[0-9]{1,9})?|\.[0-9]{1,9}")
_OBJECTIVE = re.compile(r"([^<>]*)([<>]=?)\s*([+-]?)([^<>]*)")


@dataclass(frozen=True, kw_only=True)
class Goal:
    text: str
    kind: Literal["gate", "objective"]
    tenant: str | None
    class_name: str | None
    metric: str
    comparison: str
    bound: Fraction
    bound_text: str
    # The bound is on the value itself, on its change, or on its change as a part of the first's.
    on: Literal["value", "change", "ratio"]
    allows_for_noise: bool = False  # Only the default gate on each tenant's waits does.

    def error(self, cause: str, fix: str) -> InputError:
        return InputError("", cause, subject=f"{self.kind} {show(self.text)}", fix=fix)


def parse_threshold(text: str) -> Fraction:
    """The sign is required, since 0.05 could mean either 5% or a hundredth of that."""
    if text != "0" and not (text.endswith("%") and _NUMBER.fullmatch(text[:-1])):
        fix = "write it with a percent sign, as in 5%"
        raise InputError("", f"{show(text)} is not a percentage", field="threshold", fix=fix)
    return Fraction(text.removesuffix("%")) / 100


def parse_gate(text: str, threshold: Fraction) -> Goal:
    try:
        if _OBJECTIVE.fullmatch(text):
            raise FieldError("", "a gate takes no bound", "give it as an objective")
        tenant, class_name, metric = _target(text)
    except FieldError as error:
        raise error.in_file("", f"gate {show(text)}") from None
    bound = -threshold if METRICS[metric].more_is_better else threshold
    return Goal(
        text=text,
        kind="gate",
        tenant=tenant,
        class_name=class_name,
        metric=metric,
        comparison=">=" if METRICS[metric].more_is_better else "<=",
        bound=bound,
        bound_text=f"{float(bound * 100):+g}%",
        on="ratio",
    )


def parse_objective(text: str) -> Goal:
    try:
        if not (match := _OBJECTIVE.fullmatch(text)):
            fix = "write a metric, one of < <= > >= and a value, in quotes: 'wait.p95<=30s'"
            raise FieldError("", "it needs exactly one comparison", fix)
        target, comparison, sign, amount = (part.strip() for part in match.groups())
        tenant, class_name, metric = _target(target)
        relative = bool(sign) and amount.endswith("%")
        bound = _number(amount[:-1]) / 100 if relative else _amount(amount, METRICS[metric])
    except FieldError as error:
        raise error.in_file("", f"objective {show(text)}") from None
    return Goal(
        text=text,
        kind="objective",
        tenant=tenant,
        class_name=class_name,
        metric=metric,
        comparison=comparison,
        bound=-bound if sign == "-" else bound,
        bound_text=sign + amount,
        on="ratio" if relative else "change" if sign else "value",
    )


def _target(text: str) -> tuple[str | None, str | None, str]:
    subject, colon, metric = (part.strip() for part in text.rpartition(":"))
    if metric not in METRICS:
        raise FieldError("", f"{show(metric)} is not a metric", _suggest_metric(metric))
    names: dict[str, str] = {}
    for part in subject.split(",") if colon else ():
        key, equals, name = (word.strip() for word in part.partition("="))
        if key not in ("tenant", "class") or key in names or not equals:
            fix = "write tenant=NAME, class=NAME or tenant=NAME,class=NAME before the colon"
            raise FieldError("", f"{show(subject)} is not a subject", fix)
        names[key] = name
    if names and not METRICS[metric].of_jobs:
        raise FieldError("", f"{metric} speaks only of the whole cluster", "drop the subject")
    return names.get("tenant"), names.get("class"), metric


def _suggest_metric(word: str) -> str:
    ranks = [name for name in METRICS if name.startswith(f"{word}.")]
    fix = f"write {' or '.join(ranks)}" if ranks else suggest(word, METRICS)
    return fix if fix.startswith("write") else f"use one of {', '.join(METRICS)}"


def _amount(text: str, metric: Metric) -> Fraction:
    if text.endswith("%") and metric.unit not in ("fraction", "index"):
        fix = f"give a change a sign, as in +{text}"
        raise FieldError("", f"{show(text)} is not a value of this metric", fix)
    if metric.unit == "seconds":
        return Fraction(parse_duration(text))
    amount = _number(text[:-1]) / 100 if text.endswith("%") else _number(text)
    if metric.unit == "fraction" and amount > 1:
        raise FieldError("", f"{show(text)} is more than the whole", "write it as in 0.9 or 90%")
    return amount


def _number(text: str) -> Fraction:
    if not _NUMBER.fullmatch(text):
        raise FieldError("", f"{show(text)} is not a number")
    return Fraction(text)
