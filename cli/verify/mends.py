"""The edits that mend results: as diffs of the user's own file, or else field by field."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import yaml
from msgspec.structs import replace

from apportion.adapters.policy.editing import diff, edit_text
from apportion.adapters.policy.load import parse_policy
from apportion.adapters.policy.text import write_quantity
from apportion.cli.options import STDIN
from apportion.proofs.policy.mending.numbers import edited
from apportion.spec.errors import InputError
from apportion.spec.model.policy import Policy
from apportion.spec.output.mend import Edit, Mend
from apportion.spec.output.units import show_names
from apportion.spec.output.verification import Result, Verification

_MOST_BYTES = 2**18  # The parser that gives exact places is slow.


def with_diffs(verification: Verification, file: str, policy: Policy) -> Verification:
    @cache
    def with_diff(mend: Mend) -> Mend:
        return replace(mend, diff=_diff(Path(file), policy, mend.edits))

    if file == STDIN:
        return verification
    results = (replace(r, mend=with_diff(r.mend)) if r.mend else r for r in verification.results)
    return replace(verification, results=tuple(results))


def _diff(path: Path, policy: Policy, edits: tuple[Edit, ...]) -> str | None:
    """None unless the edited file means exactly the policy that was verified."""
    try:
        if not path.is_file() or path.stat().st_size > _MOST_BYTES:
            return None
        parse_policy(before := path.read_bytes().decode())  # Queues to import are no policy.
        if parse_policy(after := edit_text(before, edits)) != edited(policy, edits):
            return None
        place, here = path.resolve(), Path.cwd().resolve()
    except (OSError, UnicodeError, InputError, yaml.YAMLError):
        return None
    name = place.relative_to(here).as_posix() if place.is_relative_to(here) else place.name
    return diff(before, after, name)


def distinct(results: Iterable[Result]) -> list[Mend]:
    return list(dict.fromkeys(each.mend for each in results if each.mend))


def summary(mend: Mend, most_names: int) -> str:
    proves = show_names(mend.proves, most_names)
    text = f"With this edit, verified again, these pass: {proves}."
    if mend.needs_accept:
        text += f" The change then needs to accept {show_names(mend.needs_accept, most_names)}."
    return text


def lines(mend: Mend) -> list[str]:
    if mend.diff:
        return [line.removesuffix("\r") for line in mend.diff.removesuffix("\n").split("\n")]
    return list(map(_by_field, mend.edits))


def _by_field(edit: Edit) -> str:
    key = edit.path[-1]
    before = "not set" if edit.before is None else write_quantity(key, edit.before)
    return f"{'.'.join(edit.path)}: {before} -> {write_quantity(key, edit.after)}"
