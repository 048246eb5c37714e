"""The verdicts of `apportion verify` as JUnit XML: a suite for each property."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from apportion.cli.terminal.streams import printable
from apportion.cli.verify.digest import Digest, outcome
from apportion.spec.output.verification import CLAIMS_NOTHING, Result

_TAGS = {"refuted": "failure", "unknown": "error", "accepted": "skipped"}


def junit(digest: Digest) -> str:
    """In ASCII, so that it is well formed on any stdout."""
    verification = digest.verification
    root = Element("testsuites", _counts(verification.results), name="apportion verify")
    root.set("time", f"{verification.seconds:.3f}")
    by_property: dict[str, list[Result]] = {}
    for result in verification.results:
        by_property.setdefault(result.property, []).append(result)
    for name, results in by_property.items():
        suite = SubElement(root, "testsuite", _counts(results), name=printable(name))
        suite.extend(_case(digest, result) for result in results)
    remarks = SubElement(root, "testsuite", _counts(()), name="remarks")
    if not verification.results:  # Some CI systems fail on a report with no case.
        case = SubElement(remarks, "testcase", classname="remarks", name=digest.verdict)
        SubElement(case, "skipped", message=CLAIMS_NOTHING)
        for element in (root, remarks):
            element.attrib.update(tests="1", skipped="1")
    SubElement(remarks, "system-out").text = _text(
        [
            digest.subject,
            *(f"Change: {each}" for each in digest.changes),
            *(f"Warning: {each}" for each in verification.warnings),
            *(f"Note: {each}" for each in verification.notes),
            *(f"Assumes: {each}" for each in verification.assumes),
        ]
    )
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "us-ascii").decode()}'


def _counts(results: Sequence[Result]) -> dict[str, str]:
    counts = Counter(map(outcome, results))
    return {
        "tests": str(len(results)),
        "failures": str(counts["refuted"]),
        "errors": str(counts["unknown"]),
        "skipped": str(counts["accepted"]),
    }


def _case(digest: Digest, result: Result) -> Element:
    case = Element("testcase", classname=printable(result.property), name=printable(result.subject))
    if (tag := _TAGS.get(outcome(result))) is None:
        SubElement(case, "system-out").text = printable(result.message)
    else:
        message = f"Accepted: {result.message}" if result.accepted else result.message
        SubElement(case, tag, message=printable(message)).text = _text(_details(digest, result))
    return case


def _details(digest: Digest, result: Result) -> Iterator[str]:
    yield result.message
    case = result.counterexample
    yield from (f"{number}. {step}" for number, step in enumerate(case.story if case else (), 1))
    if result.fix:
        yield f"Fix: {result.fix}"
    if case is not None:
        yield from ("Workload:", *case.workload.splitlines())
    if result in digest.replays:
        yield f"Replay: {digest.replays[result]}"


def _text(lines: Iterable[str]) -> str:
    """XML cannot hold control codes, even escaped."""
    return "\n".join(map(printable, lines))
