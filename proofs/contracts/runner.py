"""Checks the contracts with CrossHair, which runs the real code on symbolic values.

A contract is a typed function whose docstring has `post: _`: it must return True, and raise
nothing, for all arguments that meet its `pre:` lines.
"""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable
from enum import StrEnum
from types import ModuleType
from typing import NamedTuple

from crosshair.condition_parser import condition_parser
from crosshair.core import ConditionCheckable
from crosshair.core_and_libs import AnalysisKind, MessageType, run_checkables
from crosshair.fnutil import FunctionInfo
from crosshair.options import DEFAULT_OPTIONS

from apportion.proofs.contracts.records import admit_records

Contract = Callable[..., bool]

MOST_PATHS = 400
_SECONDS_PER_PATH = 30.0  # Only against a hang: the count of paths is what ends a search.


class Verdict(StrEnum):
    CONFIRMED = "confirmed"  # Over all paths.
    NOT_REFUTED = "not refuted"  # It held on the paths tried, but others remain.
    REFUTED = "refuted"


class Finding(NamedTuple):
    verdict: Verdict
    paths: int
    detail: str = ""


def contracts_in(*modules: ModuleType) -> list[Contract]:
    """Every public function, so that one whose `post:` is forgotten is not passed over."""
    return [
        function
        for module in modules
        for name, function in vars(module).items()
        if inspect.isfunction(function) and function.__module__ == module.__name__
        if not name.startswith("_")
    ]


def check(contract: Contract, most_paths: int = MOST_PATHS) -> Finding:
    """A contract that says nothing, or whose premises cannot be met, counts as refuted."""
    admit_records()
    stats: Counter[str] = Counter()
    options = DEFAULT_OPTIONS.overlay(
        analysis_kind=(AnalysisKind.PEP316,),
        max_iterations=most_paths,
        max_uninteresting_iterations=0,  # No limit.
        per_path_timeout=_SECONDS_PER_PATH,
        stats=stats,
    )
    # Not `analyze_function`: it seeks directives in each parent package's __init__.py, and raises
    # on the namespace package `apportion` when the install is editable.
    function = FunctionInfo.from_fn(contract)
    with condition_parser(options.analysis_kind) as parser:
        conditions = parser.get_fn_conditions(function)
    if conditions is None or len(conditions.post) != 1 or any(conditions.syntax_messages()):
        return Finding(Verdict.REFUTED, 0, "it needs one `post:` line, and conditions that parse")
    messages = run_checkables([ConditionCheckable(function, options, conditions)])
    paths = stats["num_paths"]
    for message in messages:
        if message.state not in (MessageType.CONFIRMED, MessageType.CANNOT_CONFIRM):
            return Finding(Verdict.REFUTED, paths, message.message)
    confirmed = {message.state for message in messages} == {MessageType.CONFIRMED}
    return Finding(Verdict.CONFIRMED if confirmed else Verdict.NOT_REFUTED, paths)


def report(contracts: Iterable[Contract]) -> int:
    """Prints each verdict and the totals, and returns the exit status."""
    totals: Counter[Verdict] = Counter()
    for contract in contracts:
        verdict, paths, detail = check(contract)
        totals[verdict] += 1
        print(f"{verdict:<11} {paths:>4} paths  {contract.__name__}", flush=True)
        if detail:
            print(f"    {detail}")
    print(
        f"\n{totals[Verdict.CONFIRMED]} confirmed over all paths, "
        f"{totals[Verdict.NOT_REFUTED]} not refuted, {totals[Verdict.REFUTED]} refuted"
    )
    return 1 if totals[Verdict.REFUTED] else 0
