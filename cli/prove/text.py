"""The verdicts of `apportion prove`, for people."""

from collections.abc import Iterator, Sequence
from textwrap import fill

from apportion.proofs.results.mutants import MutantReport
from apportion.proofs.results.report import TheoremResult
from apportion.spec.output.units import show_count

_WIDTH = 88


def proofs_text(results: Sequence[TheoremResult], mutants: MutantReport | None) -> str:
    lines = [line for result in results for line in _theorem(result)]
    lines += _mutants(mutants) if mutants else ()
    proved = [result for result in results if result.verdict == "proved"]
    total = f"{len(proved)} of {len(results)} theorems proved, for all sizes"
    lines.append(f"{total}, in {sum(result.seconds for result in results):.1f} s.")
    lines += [f"{each.verdict.upper()}: {each.name}" for each in results if each not in proved]
    return "\n".join(lines)


def _item(label: str, text: str) -> str:
    indent = f"  {label:<9}" if label else "  "
    return fill(
        text,
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=" " * len(indent),
        break_on_hyphens=False,
    )


def _theorem(result: TheoremResult) -> Iterator[str]:
    verdict = result.verdict if result.verdict == "proved" else result.verdict.upper()
    yield f"{result.name}: {verdict} ({show_count(result.claims, 'claim')})"
    yield _item("", result.sentence)
    if fault := result.counterexample or result.obstacle:
        yield _item("but", fault)
    yield from (_item("assumes", assumption) for assumption in result.assumes)
    rules = [name for name in result.covers if not name.startswith(("Gate.", "gate."))]
    gate = ["the gate, which checks every event before it is stored"]
    yield _item("covers", ", ".join(gate * (len(rules) < len(result.covers)) + rules))
    yield ""


def _mutants(report: MutantReport) -> Iterator[str]:
    yield f"Mutants: {report.caught} of {report.total} break a proof."
    for survivor in report.survivors:
        why = survivor.explanation or "no theorem says what this changes"
        yield _item("survives", f"{survivor.rule}: {survivor.change}; {why}")
    yield ""
