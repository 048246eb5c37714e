"""The table, applied: which claims are not proved after all, and what the others assume."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import fields

from apportion.proofs.policy.findings import Finding
from apportion.proofs.policy.model.policy_model import PolicyModel
from apportion.proofs.policy.scope.table import ALL, TABLE, Row
from apportion.spec.model.policy import Policy
from apportion.spec.model.tenants import Tenant
from apportion.spec.output.claims import OF_A_CHANGE, Claim, Gap
from apportion.spec.output.vocabulary import Vocabulary


def _rows() -> Iterator[Row]:
    return (row for rows in TABLE.values() for row in rows.values())


def unlisted() -> list[str]:
    """The fields that have no row."""
    names = ((kind, field.name) for kind in TABLE for field in fields(kind))
    return [f"{kind.__name__}.{name}" for kind, name in names if name not in TABLE[kind]]


def find_gaps(model: PolicyModel, old: Policy | None) -> Iterator[Gap]:
    for name in unlisted():
        yield Gap(cause=f"nothing says what {name} bears on", claims=ALL)
    for find in dict.fromkeys(row.find for row in _rows()):
        yield from find(model, old) if find else ()


def of_a_change(old: Sequence[Gap], new: Sequence[Gap]) -> Iterator[Gap]:
    """What an import leaves out of either side. A loss of access needs something new."""
    for gap in old:
        claims = gap.claims & OF_A_CHANGE - {Claim.NO_ACCESS_LOST}
        yield Gap(cause=gap.cause, fix=gap.fix, claims=claims, tenants=gap.tenants)
    for gap in new:
        same = [each.tenants for each in old if each.cause == gap.cause]
        yield Gap(
            cause=gap.cause,
            fix=gap.fix,
            claims=gap.claims - {Claim.NO_ACCESS_LOST},
            tenants=gap.tenants,
        )
        if None not in same:
            tenants = gap.tenants and gap.tenants.difference(*filter(None, same))
            claims = gap.claims & {Claim.NO_ACCESS_LOST}
            yield Gap(cause=gap.cause, fix=gap.fix, claims=claims, tenants=tenants)


def heeding(gaps: Iterable[Gap], finding: Finding) -> Finding:
    """A proof is withdrawn by the first gap that bears on it. A refutation stands."""
    about = finding.about
    for gap in gaps if finding.result.verdict == "proved" else ():
        if about.claim in gap.claims and _concerns(gap, about.tenant):
            return about.unknown(gap.cause, gap.fix)
    return finding


def _concerns(gap: Gap, tenant: Tenant | None) -> bool:
    if gap.tenants is None or tenant is None:
        return gap.tenants != frozenset()
    return any(each.name in gap.tenants for each in (*tenant.path, *tenant.descendants()))


def assumptions(model: PolicyModel, claims: Collection[Claim], words: Vocabulary) -> list[str]:
    rows = (row for row in _rows() if words.kubernetes or not row.kubernetes_only)
    said = (
        row.assumption for row in rows if not row.assumed.isdisjoint(claims) and row.applies(model)
    )
    return [each.format(task=words.task, source=words.source) for each in dict.fromkeys(said)]
