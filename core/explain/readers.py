"""What a tenant may read: its own pods, gangs, budgets and quotas by name, and no other's."""

import re
from collections.abc import Hashable
from functools import cached_property

from apportion.core.memo import memoized
from apportion.core.state.state import State
from apportion.spec.model.cluster import real_budgets
from apportion.spec.model.tenants import Tenant
from apportion.spec.output.phrases import Phrase, show
from apportion.spec.output.units import show_names
from apportion.spec.output.vocabulary import KUBE

_ANOTHER = "another tenant"
_POD = f"{_ANOTHER}'s pod"
_NAMED = re.compile(
    r"(?<![\w./-])(?P<noun>(?:budget|gang|quota) )?(?P<name>[\w.-]+/[\w./-]*\w)"
    r"|(?P<key>`eviction_budget` of )(?P<tenant>[^\s,]+)"
)
_TENANTS = frozenset({"tenant", "by", "lane"})  # The values of a phrase that name one.
# These repeat what the pod itself says, which could be a guess at another's name.
_OWN_WORDS = frozenset({"fields", "gates", "resource", "key", "role"})


class Reader:
    """Whoever reads one tenant's pods and Events. Every text for them goes through here."""

    def __init__(self, state: State, tenant: Tenant) -> None:
        self._state, self._tenant = state, tenant
        self._above = {vertex.name for vertex in tenant.path}
        self._phrases: dict[Phrase, Phrase] = {}

    def show(self, phrase: Phrase) -> str:
        return show(self._phrase(phrase), KUBE)

    def text(self, text: str) -> str:
        """For a sentence that is already made, such as the cause in an event."""
        return _NAMED.sub(self._hidden, text)

    def names(self, names: tuple[str, ...]) -> str:
        """A list of pods, with those of other tenants as a count."""
        own = [name for name in names if not self._is_foreign_pod(name)]
        others = len(names) - len(own)
        counted = f"{others:,} pods of other tenants" if others > 1 else _POD * others
        return " and ".join(filter(None, (show_names(own), counted)))

    def _phrase(self, phrase: Phrase) -> Phrase:
        if phrase not in self._phrases:
            values = tuple((key, self._value(key, value)) for key, value in phrase.values)
            self._phrases[phrase] = Phrase(phrase.code, values)
        return self._phrases[phrase]

    def _value(self, key: str, value: Hashable) -> Hashable:
        match value:
            case Phrase():
                return self._phrase(value)
            case _ if key in _OWN_WORDS:
                return value
            case str() if key in _TENANTS:
                return value if value in self._above else _ANOTHER
            case str() if key in ("name", "budget", "gang") and self._is_foreign_object(value):
                return f"of {_ANOTHER}"
            case str():
                return self.text(value)
            case tuple() if any(map(self._is_foreign_pod, value)):
                return (self.names(value),)
            case tuple():
                return tuple(self._value(key, v) if isinstance(v, Phrase) else v for v in value)
        return value

    def _hidden(self, match: re.Match[str]) -> str:
        if match["key"]:
            return match[0] if match["tenant"] in self._above else match["key"] + _ANOTHER
        name, noun = match["name"], match["noun"] or ""
        if self._is_foreign_pod(name) and not noun:
            return _POD
        if self._is_foreign_pod(name) or self._is_foreign_object(name):
            return f"{noun or 'one '}of {_ANOTHER}"
        return match[0]

    def _is_foreign_pod(self, name: object) -> bool:
        work = self._state.works.get(name) if isinstance(name, str) else None
        return work is not None and work.tenant is not self._tenant

    def _is_foreign_object(self, name: str) -> bool:
        """A gang, a disruption budget or a quota."""
        state = self._state
        if gang := state.gangs.get(name):
            return all(work.tenant is not self._tenant for work in (*gang.running, *gang.waiting))
        known = (state.cluster.gangs, state.cluster.budgets, state.cluster.quotas)
        return any(
            any(part in each for each in known) and part.partition("/")[0] not in self._namespaces
            for part in real_budgets((name,))
            if " " not in part  # That one stands for a refused eviction, and names its pod.
        )

    @cached_property
    def _namespaces(self) -> set[str]:
        return _namespaces_by_tenant(self._state).get(self._tenant, set())


def reader_of(state: State, task: str) -> Reader:
    """For what is written on this task, or on its owner."""
    readers, tenant = _readers(state), state.works[task].tenant
    if tenant not in readers:
        readers[tenant] = Reader(state, tenant)
    return readers[tenant]


@memoized
def _readers(state: State) -> dict[Tenant, Reader]:
    return {}


@memoized
def _namespaces_by_tenant(state: State) -> dict[Tenant, set[str]]:
    found: dict[Tenant, set[str]] = {}
    for work in state.works.values():
        found.setdefault(work.tenant, set()).add(work.task.namespace)
    return found
