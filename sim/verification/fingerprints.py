"""How a service knows a policy that was in force before."""

from collections.abc import Iterable, Sequence
from hashlib import sha256

from msgspec.structs import replace

from apportion.adapters.policy.load import parse_policy
from apportion.adapters.policy.text import write_policy
from apportion.spec.errors import InputError
from apportion.spec.model.policy import Policy

_MOST_EARLIER = 20


def latest(policies: Sequence[str]) -> tuple[str, ...]:
    """Of texts or fingerprints, oldest first: the distinct ones that a revert may go back to."""
    return tuple(dict.fromkeys(reversed(policies)))[:_MOST_EARLIER][::-1]


def fingerprint(policy: Policy) -> str:
    """Comments, `accept` and defaults play no part, so a later release gives the same."""
    return sha256(write_policy(replace(policy, accept=())).encode()).hexdigest()[:32]


def fingerprints(texts: Iterable[str]) -> list[str]:
    def of(text: str) -> str:
        try:
            return fingerprint(parse_policy(text))
        except InputError:  # Another release read it. It matches nothing, but it was there.
            return ""

    return list(map(of, texts))
