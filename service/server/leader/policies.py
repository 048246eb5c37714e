"""Versions of the policy: applying one, and going back."""

import logging
from itertools import pairwise

from msgspec.structs import replace

from apportion.adapters.fields import suggest
from apportion.adapters.policy.load import parse_policy
from apportion.service.server.errors import RequestError
from apportion.service.server.leader import rollout_guards
from apportion.service.server.leader.server_state import ServerState
from apportion.service.wire.policy import Guard, PolicyVersion
from apportion.sim.verification.fingerprints import latest
from apportion.spec.errors import InputError
from apportion.spec.model.policy import Policy
from apportion.spec.output.units import show_names, show_time

BY_FLAG, BY_GUARD = "serve", "guard"

_EMPTY = "version: 1\n"
_log = logging.getLogger(__name__)


def find(server: ServerState, number: int | None) -> PolicyVersion:
    if number is not None and str(number) not in server.versions:
        raise RequestError("not_found", f"there is no version {number} of the policy")
    return server.version if number is None else server.versions[str(number)]


def earlier_texts(server: ServerState) -> tuple[str, ...]:
    """Those that a revert may go back to. One that was rolled back is a change like any other."""
    versions = [find(server, number) for number in range(1, server.version.version + 1)]
    return latest([one.text for one, after in pairwise(versions) if not after.restores])


def expect_version(server: ServerState, number: int | None) -> None:
    if number not in (None, server.version.version):
        message = f"the policy is now at version {server.version.version}, not {number}"
        raise RequestError("conflict", message)


def check_classes(server: ServerState, policy: Policy) -> None:
    """A job keeps the class that it was given, unless it keeps the whole of its policy."""
    for name, tenant in policy.tenants.items():
        if tenant.default_class and tenant.default_class not in policy.classes:
            raise InputError(
                "",
                f"the policy has no class {tenant.default_class!r}",
                field=f"tenants.{name}.default_class",
                fix=suggest(tenant.default_class, policy.classes) or "define it under classes",
            )
    if policy.versioned:
        return
    tasks = server.books.tasks.values()
    ranked = {name for name, terms in policy.classes.items() if terms.priority is not None}
    if missing := {t.class_name for t in tasks if t.class_name and t.priority is None} - ranked:
        raise InputError(
            "",
            f"the policy gives no priority to {show_names(sorted(missing))}, which jobs still have",
            field="classes",
            fix="keep the class until they end, or set `versioned: true`",
        )


def apply(
    server: ServerState,
    text: str,
    policy: Policy,
    *,
    by: str,
    note: str = "",
    guard: Guard | None = None,
    restores: int | None = None,
) -> PolicyVersion:
    check_classes(server, policy)
    server.leader.change_policy(server.now, policy)
    number = len(server.versions) + 1
    server.versions[str(number)] = PolicyVersion(
        version=number,
        text=text,
        applied=show_time(server.now),
        by=by,
        note=note,
        guard=guard,
        restores=restores,
    )
    # What went wrong before is not held against this version.
    server.violations.clear()
    server.lost.clear()
    server.short_since = dict.fromkeys(server.short_since, server.now)
    server.needs_cycle = True
    return server.version


def roll_back(server: ServerState, to: int | None, *, by: str, note: str) -> PolicyVersion:
    """It cannot fail for a class that the old version lacks: the jobs then keep their own."""
    old = find(server, to or _next_back(server))
    policy = parse_policy(old.text, f"version {old.version} of the policy")
    try:
        check_classes(server, policy)
    except InputError:
        policy = replace(policy, versioned=True)
        note = "; ".join(filter(None, (note, "unfinished jobs keep their classes")))
    return apply(server, old.text, policy, by=by, note=note, restores=old.version)


def _next_back(server: ServerState) -> int:
    """A rollback stands for the version that it restored, so each one goes further back."""
    current, origins, undone = server.version.version, {0: 0}, set[int]()
    for number in range(1, current + 1):
        restores = find(server, number).restores
        origins[number] = origins[restores] if restores else number
        if restores:
            undone.add(origins[number - 1])
            undone.discard(origins[number])
    for number in range(origins[current] - 1, 0, -1):
        if origins[number] not in undone:
            return number
    rest = " but those that were rolled back; name one to bring it back" if current > 1 else ""
    raise RequestError("conflict", f"the policy has no earlier version{rest}")


def unknown_tenant(server: ServerState, name: str) -> str | None:
    """A warning, since it is legal but often a slip."""
    tenants = server.books.policy.tenants
    is_known = name in tenants or any(name in (t.namespaces or ()) for t in tenants.values())
    if is_known or not tenants:
        return None
    return f"the policy has no tenant {name!r}, so it is guaranteed nothing; check the spelling"


def begin(server: ServerState, text: str | None) -> None:
    """`--policy` counts when its text is new, so a restart undoes no rollout."""
    if server.versions:
        _read_again(server)
    flagged = [version for version in server.versions.values() if version.by == BY_FLAG]
    last = max(flagged, key=lambda version: version.version, default=None)
    if last and text in (None, last.text):
        return
    try:
        apply(server, text or _EMPTY, parse_policy(text or _EMPTY), by=BY_FLAG)
    except InputError as error:  # Better the old policy than no leader.
        _log.error("--policy is not applied, and version %d stays: %s", len(server.versions), error)


def _read_again(server: ServerState) -> None:
    """A policy means what its text means now. The ledger's copy has its writer's defaults."""
    stored, version = server.books.policy, server.version
    try:
        # A rollback may have set `versioned`, which the text does not say.
        policy = replace(parse_policy(version.text), versioned=stored.versioned)
        if policy != stored:
            server.leader.change_policy(server.now, policy)
            _log.warning(
                "version %d of the policy now has this release's defaults", version.version
            )
    except InputError as error:
        _log.error("version %d of the policy keeps its earlier meaning: %s", version.version, error)


def enforce_guard(server: ServerState) -> bool:
    """Returns whether it rolled the policy back."""
    violations, server.violations = server.violations, []
    terms = rollout_guards.guard(server) if violations else None
    for trigger, cause in violations:
        if terms and trigger in terms.on:
            version = roll_back(server, None, by=BY_GUARD, note=f"{trigger}: {cause}")
            _log.warning("the policy is rolled back to version %s: %r", version.restores, cause)
            return True
    return False
