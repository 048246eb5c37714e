"""How a service knows a policy that was in force before."""

from collections.abc import Iterable, Sequence
from hashlib import sha256

from msgspec.structs import replace

from apportion.adapters.policy.load import parse_policy
from apportion.adapters.policy.text import write_policy
from apportion.spec.errors import InputError
from apportion.spec.model.policy import Policy

_MOST_EARLIER = 20
_EMPTY = "empty:"


def latest(policies: Sequence[str]) -> tuple[str, ...]:
    """Of texts or fingerprints, oldest first: the distinct ones that a revert may go back to."""
    return tuple(dict.fromkeys(reversed(policies)))[:_MOST_EARLIER][::-1]


def fingerprint(policy: Policy) -> str:
    """Comments, `accept` and defaults play no part, so a later release gives the same."""
    digest = sha256(write_policy(replace(policy, accept=())).encode()).hexdigest()[:32]
    return digest if policy.tenants or policy.classes else _EMPTY + digest


def is_empty(mark: str) -> bool:
    """Whether that policy had no tenant and no class, and so told no work from any other."""
    return mark.startswith(_EMPTY)


def fingerprints(texts: Iterable[str]) -> list[str]:
    def of(text: str) -> str:
        try:
            return fingerprint(parse_policy(text))
        except InputError:  # Another release read it. It matches nothing, but it was there.
            return ""

    return list(map(of, texts))
