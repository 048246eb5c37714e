"""Which kinds of running job a starting job may evict. The answers last from cycle to cycle."""

from collections import defaultdict
from collections.abc import Collection, Hashable
from operator import attrgetter
from weakref import WeakKeyDictionary

import numpy as np
from msgspec.structs import replace

from apportion.core.state.jobs import Job
from apportion.core.state.nodes import Nodes
from apportion.core.state.rights import Exposure, Rights
from apportion.core.state.state import State
from apportion.solver.problem.node_table import Mask
from apportion.spec.model.tenants import Tenant

_FIELDS = attrgetter("tenant", "guarantor", "priority", "holds", "created", "excess")
_SPARE_KINDS = 64
_tables: WeakKeyDictionary[Nodes, "RightsTable"] = WeakKeyDictionary()


def possible_guarantors(job: Job) -> list[Tenant]:
    """Every vertex that might hold a waiting job, the deepest first and the root last."""
    root = job.tenant.path[0].parent or job.tenant
    return [*(vertex for vertex in reversed(job.tenant.path) if vertex.guarantee), root]


def rights_table(state: State, kinds: Collection[Exposure]) -> "RightsTable":
    """A table that lists these kinds, and perhaps some that ran earlier."""
    table = _tables.get(state.nodes)
    if table is None or not all(_FIELDS(kind) in table.columns for kind in kinds):
        earlier = table.kinds if table and len(table.kinds) < len(kinds) + _SPARE_KINDS else ()
        table = _tables[state.nodes] = RightsTable([*earlier, *kinds])
    return table


class RightsTable:
    def __init__(self, kinds: Collection[Exposure]) -> None:
        self.kinds = list({_FIELDS(kind): kind for kind in kinds}.values())
        self.columns = {_FIELDS(kind): column for column, kind in enumerate(self.kinds)}
        self._families: dict[Tenant, list[int]] = defaultdict(list)
        for column, kind in enumerate(self.kinds):
            self._families[kind.tenant.path[0]].append(column)
        self._strangers: dict[Hashable, Mask] = {}
        self._legal: dict[Rights, Mask] = {}

    def column(self, kind: Exposure) -> int:
        return self.columns[_FIELDS(kind)]

    def exposed_to(self, state: State, rights: Rights) -> Mask:
        """Only the tenant's own family is judged afresh: a thousand tenants share the rest."""
        if (legal := self._legal.get(rights)) is None:
            if (key := rights.to_strangers) not in self._strangers:
                nobody = replace(rights, tenant=state.tenants.root)
                verdicts = [bool(state.evictions.reason(nobody, kind)) for kind in self.kinds]
                self._strangers[key] = np.array(verdicts, dtype=np.bool_)
            legal = self._strangers[key].copy()
            for column in self._families.get(rights.tenant.path[0], ()):
                legal[column] = bool(state.evictions.reason(rights, self.kinds[column]))
            self._legal[rights] = legal
        return legal
