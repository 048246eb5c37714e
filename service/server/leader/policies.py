"""Versions of the policy: applying one, and going back."""

import logging

from msgspec.structs import replace

from apportion.adapters.policy.load import parse_policy
from apportion.service.server.errors import RequestError
from apportion.service.server.leader import rollout_guards
from apportion.service.server.leader.office import Office
from apportion.service.wire.policy import Guard, PolicyVersion
from apportion.spec.errors import InputError
from apportion.spec.model.policy import Policy
from apportion.spec.output.units import show_names, show_time

BY_FLAG, BY_GUARD = "serve", "guard"

_EMPTY = "version: 1\n"
_log = logging.getLogger(__name__)


def find(office: Office, number: int | None) -> PolicyVersion:
    if number is not None and str(number) not in office.versions:
        raise RequestError("not_found", f"there is no version {number} of the policy")
    return office.version if number is None else office.versions[str(number)]


def expect_version(office: Office, number: int | None) -> None:
    if number not in (None, office.version.version):
        message = f"the policy is now at version {office.version.version}, not {number}"
        raise RequestError("conflict", message)


def check_classes(office: Office, policy: Policy) -> None:
    """A job keeps the class that it was given, unless it keeps the whole of its policy."""
    if policy.versioned:
        return
    tasks = office.books.tasks.values()
    ranked = {name for name, terms in policy.classes.items() if terms.priority is not None}
    if missing := {t.class_name for t in tasks if t.class_name and t.priority is None} - ranked:
        raise InputError(
            "",
            f"the policy gives no priority to {show_names(sorted(missing))}, which jobs still have",
            field="classes",
            fix="keep the class until they end, or set `versioned: true`",
        )


def apply(
    office: Office,
    text: str,
    policy: Policy,
    *,
    by: str,
    note: str = "",
    guard: Guard | None = None,
    restores: int | None = None,
) -> PolicyVersion:
    check_classes(office, policy)
    office.leader.change_policy(office.now, policy)
    number = len(office.versions) + 1
    office.versions[str(number)] = PolicyVersion(
        version=number,
        text=text,
        applied=show_time(office.now),
        by=by,
        note=note,
        guard=guard,
        restores=restores,
    )
    # What went wrong before is not held against this version.
    office.trips.clear()
    office.lost.clear()
    office.short_since = dict.fromkeys(office.short_since, office.now)
    office.stirred = True
    return office.version


def roll_back(office: Office, to: int | None, *, by: str, note: str) -> PolicyVersion:
    """It cannot fail for a class that the old version lacks: the jobs then keep their own."""
    old = find(office, to or _next_back(office))
    policy = parse_policy(old.text, f"version {old.version} of the policy")
    try:
        check_classes(office, policy)
    except InputError:
        policy = replace(policy, versioned=True)
        note = "; ".join(filter(None, (note, "unfinished jobs keep their classes")))
    return apply(office, old.text, policy, by=by, note=note, restores=old.version)


def _next_back(office: Office) -> int:
    """A rollback stands for the version that it restored, so each one goes further back."""
    current, origins, undone = office.version.version, {0: 0}, set[int]()
    for number in range(1, current + 1):
        restores = find(office, number).restores
        origins[number] = origins[restores] if restores else number
        if restores:
            undone.add(origins[number - 1])
            undone.discard(origins[number])
    for number in range(origins[current] - 1, 0, -1):
        if origins[number] not in undone:
            return number
    rest = " but those that were rolled back; name one to bring it back" if current > 1 else ""
    raise RequestError("conflict", f"the policy has no earlier version{rest}")


def unknown_tenant(office: Office, name: str) -> str | None:
    """A warning, since it is legal but often a slip."""
    tenants = office.books.policy.tenants
    is_known = name in tenants or any(name in (t.namespaces or ()) for t in tenants.values())
    if is_known or not tenants:
        return None
    return f"the policy has no tenant {name!r}, so it is guaranteed nothing; check the spelling"


def begin(office: Office, text: str | None) -> None:
    """`--policy` counts when its text is new, so a restart undoes no rollout."""
    flagged = [version for version in office.versions.values() if version.by == BY_FLAG]
    last = max(flagged, key=lambda version: version.version, default=None)
    if last and text in (None, last.text):
        return
    try:
        apply(office, text or _EMPTY, parse_policy(text or _EMPTY), by=BY_FLAG)
    except InputError as error:  # Better the old policy than no leader.
        _log.error("--policy is not applied, and version %d stays: %s", len(office.versions), error)


def enforce_guard(office: Office) -> bool:
    """Returns whether it rolled the policy back."""
    trips, office.trips = office.trips, []
    terms = rollout_guards.guard(office) if trips else None
    for wire, cause in trips:
        if terms and wire in terms.on:
            version = roll_back(office, None, by=BY_GUARD, note=f"{wire}: {cause}")
            _log.warning("the policy is rolled back to version %s: %r", version.restores, cause)
            return True
    return False
