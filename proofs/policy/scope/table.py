"""Every key of a policy, every input and every freedom of a tenant, against every claim.

On a claim, each is modelled, or makes it unknown where it occurs, or is assumed aloud, or has no
bearing for the reason given. A field that has no row keeps every claim from a proof.
"""

from collections.abc import Callable, Iterable, Mapping, Set
from typing import NamedTuple

from apportion.proofs.policy.model.policy_model import PolicyModel
from apportion.proofs.policy.scope import unmodelled
from apportion.proofs.policy.scope.unmodelled import GETS_ROOM, STARTS
from apportion.spec.model.cluster import Cluster, Node, Task
from apportion.spec.model.constraints import Constraints
from apportion.spec.model.policy import ClassPolicy, Expectation, Policy, TenantPolicy
from apportion.spec.output.claims import (
    OF_AMOUNTS,
    OF_EXPECTATIONS,
    OF_LIMITS,
    OF_VICTIMS,
    OF_WAITS,
    Claim,
    Gap,
)

Finder = Callable[[PolicyModel, Policy | None], Iterable[Gap]]
"""Given the model of a policy, and the policy before it."""

NONE: frozenset[Claim] = frozenset()
ALL = frozenset(Claim)


class Row(NamedTuple):
    modelled: Set[Claim] = NONE
    why: str = ""  # It has no bearing on the claims that the row does not name.
    doubted: Set[Claim] = NONE  # These are unknown wherever `find` finds it.
    find: Finder | None = None
    assumed: Set[Claim] = NONE
    assumption: str = ""  # Shown with any of those claims.
    kubernetes_only: bool = False
    applies: Callable[[PolicyModel], bool] = lambda _: True  # Whether the assumption is needed.


_ROOM = OF_AMOUNTS | OF_WAITS
_LOSSES = frozenset({Claim.NO_GUARANTEE_LOST, Claim.NO_ACCESS_LOST})
_NOT_FIT = ALL - {Claim.FIT}
_TOLERATED = _ROOM | {Claim.FIT, Claim.NO_ACCESS_LOST}

_EVERYWHERE = Row(ALL)
_OF_WORK = Row(_NOT_FIT, "The guarantees' sums do not depend on what may run.")
_OF_RIGHTS = Row(_ROOM | OF_VICTIMS, "A right to evict changes no amount and no limit.")
_BY_PRIORITY = Row(OF_VICTIMS, "A budget can stop such an eviction, so no claim counts on one.")
_ORDER = Row(why="It chooses among legal plans, and each claim holds of them all.")
_SECOND_START = Row(
    why="It bears on a job that has run. Waits are to a first start, and failure is no eviction."
)
_WORDS = Row(why="It only names, explains or excuses.")
_SAYS = Row(OF_EXPECTATIONS, "It is a part of the claim.")
_QUEUE = Row(
    _ROOM | _LOSSES | OF_VICTIMS | {Claim.AT_MOST},
    "A job that is refused holds nothing, and a bounded wait counts from admission.",
)
_OWN_CHOICE = Row(
    why="It only narrows where its own pod runs, and others' work is taken to lie anywhere."
)
_IN_ANY_STATE = Row(why="The model covers every stage of a task's life at once.")

_STAYS = "The nodes and the classes stay as they are, and so do the system's own {task}s."
_STARTED = (
    "Whatever runs is in {source}, or was started by the scheduler under this policy and keeps "
    "the marks that it had then. No promise of an earlier policy is open."
)
_ON_TIME = "The scheduler makes a pass in every `tick`, and a {task} stops within its grace."
_PASSES = Row(_ROOM | OF_VICTIMS, "It is no amount.", assumed=OF_WAITS, assumption=_ON_TIME)
_FACT = Row(ALL, assumed=ALL, assumption=_STAYS)
_EARLIER = Row(why="It only delays a start.", assumed=_NOT_FIT, assumption=_STARTED)
_VERSIONS = Row(
    why="It changes the terms of no job that is yet to come.",
    doubted=GETS_ROOM | {Claim.NEVER_EVICTED, Claim.PROGRESS},
    find=unmodelled.earlier_terms,
)

_POLICY = {
    "aging": Row(_NOT_FIT, "Promises change no guarantee."),
    "drain_timeout": Row(why="No claim counts on a reservation, and any may last for ever."),
    "max_deadline": _OF_WORK,
    "reclaim_delay": Row(OF_WAITS, "It only delays a reclaim."),
    "evict_for_share": Row(OF_VICTIMS, "No claim counts on it, and it takes from no guarantee."),
    "tick": _PASSES,
    "priority_scope": _BY_PRIORITY,
    "victim_cost": _ORDER,
    "own_victim_weight": _ORDER,
    "half_life": _ORDER,
    "borrow_for": Row({Claim.ALWAYS_GETS}, "It makes no victim legal, and stops only borrowing."),
    "restart_rate": _SECOND_START,
    "jitter_seed": _SECOND_START,
    "refuse_unfit": Row(why="It refuses only jobs that could never start."),
    "versioned": _VERSIONS,
    "bounded_pool": _OF_WORK,
    "pools": _EVERYWHERE,
    "classes": _OF_WORK,
    "tenants": _EVERYWHERE,
    "maintenance": Row(
        why="It only delays starts, and evicts nothing.",
        doubted=OF_WAITS,
        find=unmodelled.maintenance,
        assumed=OF_AMOUNTS | {Claim.PROGRESS},
        assumption="A job first waits out any maintenance window that closes its nodes to it.",
        applies=unmodelled.has_maintenance,
    ),
    "assume_tolerated": Row(_TOLERATED, "Work in the way is taken to tolerate any taint."),
    "expect": _SAYS,
    "accept": _WORDS,
}

_CLASS = {
    "priority": _OF_WORK,
    "preempts": _BY_PRIORITY,
    "preemptible": _OF_WORK,
    "opt_out": _OF_WORK,
    "min_runtime": _OF_RIGHTS,
    "max_runtime": _OF_WORK,
    "grace": Row(OF_WAITS, "It only delays a start."),
    "yields": _OF_WORK,
    "term": _OF_RIGHTS,
    "claims": Row(_ROOM | OF_VICTIMS | _LOSSES, "Held room is under the same limits."),
    "headroom": Row(_NOT_FIT, "It is a limit on classes, which `guarantee-reclaimable` covers."),
    "checkpoint": Row(
        {Claim.PROGRESS},
        "It only orders victims.",
        assumed={Claim.PROGRESS},
        assumption="Jobs save their work as often as their class's `checkpoint` says.",
    ),
    "required_topology": Row(_ROOM, "It only narrows where a gang runs."),
    "preferred_topology": _ORDER,
    "cooldown": _SECOND_START,
    "retries": _SECOND_START,
    "retry_delay": _SECOND_START,
    "max_retry_delay": _SECOND_START,
    "repeatable": Row({Claim.PROGRESS}, "It bears only on a job that is cut short."),
    "reserved_pending": _QUEUE,
}

_TENANT = {
    "parent": _EVERYWHERE,
    "namespaces": _OF_WORK,
    "queues": _OF_WORK,
    "weight": Row(why="It orders jobs, and any work is taken to be beyond its fair share."),
    "guarantee": _EVERYWHERE,
    "limit": _EVERYWHERE,
    "borrowing_limit": _EVERYWHERE,
    "lending_limit": Row(
        _ROOM | {Claim.AT_MOST}, "It keeps only what is guaranteed, and gives no right to evict."
    ),
    "classes": _OF_WORK,
    "class_limits": _OF_WORK,
    "max_pending": _QUEUE,
    "submit_rate": _QUEUE,
    "eviction_budget": Row(_ROOM | OF_VICTIMS, "It only spares work that is within its limits."),
    "retry_budget": _SECOND_START,
    "borrow_for": _POLICY["borrow_for"],
    "default_class": _OF_WORK,
    "pools": Row(_ROOM, "An order of preference forbids nothing by itself."),
    "one_pool_per_role": Row(_ROOM, "It only narrows where a gang runs."),
    "tolerations": _POLICY["assume_tolerated"],
    "reclaims": _OF_RIGHTS,
    "preempts_own": _BY_PRIORITY,
    "preempts_while_borrowing": _BY_PRIORITY,
    "max_victim_priority": _BY_PRIORITY,
}

_EXPECTATION = {
    "name": _WORDS,
    **dict.fromkeys(("tenant", "class_name", "request", "tasks"), _SAYS),
    **dict.fromkeys(("never_evicted", "at_most", "always_gets", "starts_within"), _SAYS),
}

_BUDGETS = Row(
    _ROOM,
    "A budget only spares work.",
    assumed=STARTS,
    assumption="No disruption budget is made for a pod that already runs in the `bounded_pool`.",
    kubernetes_only=True,
)
_QUOTAS = Row(
    _NOT_FIT,
    "It is a limit on namespaces, which `guarantee-reclaimable` covers.",
    doubted={Claim.BOUNDED_WAIT},
    find=unmodelled.shared_quotas,
    assumed=_NOT_FIT,
    assumption="The ResourceQuotas are those in {source}.",
    kubernetes_only=True,
)

_CLUSTER = {
    "nodes": _FACT,
    "tasks": Row(ALL, assumed=_NOT_FIT, assumption=_STARTED),
    "classes": _FACT,
    "default_class": _FACT,
    "gangs": Row(
        _ROOM,
        "A gang is no easier to evict than its members, and is under the same limits.",
        doubted=OF_AMOUNTS | {Claim.STARTS_WITHIN},
        find=unmodelled.shielded_gangs,
        assumed=OF_AMOUNTS | {Claim.STARTS_WITHIN},
        assumption="A running gang is joined only by {task}s like those that it started with.",
        kubernetes_only=True,
    ),
    "quotas": _QUOTAS,
    "quota_scopes": _QUOTAS,
    "budgets": _BUDGETS,
    **dict.fromkeys(("promises", "reservations", "lanes"), _EARLIER),
    "history": Row(why="Any order and any spent budget is among the cases."),
    "policy_version": _VERSIONS,
    "policies": _VERSIONS,
    "observed": Row({Claim.RUNNING_WORK}, "No other claim is about one instant."),
    **dict.fromkeys(("skipped", "other_schedulers", "warnings"), _WORDS),
}

_NODE = {
    "name": _WORDS,
    "allocatable": Row(
        ALL,
        doubted=OF_AMOUNTS | {Claim.STARTS_WITHIN},
        find=unmodelled.scarce_slots,
        assumed=OF_AMOUNTS | {Claim.STARTS_WITHIN},
        assumption="Other tenants do not use up a node's {task} slots.",
    ),
    "labels": _FACT,
    "taints": _FACT,
}

_TASK = {
    **dict.fromkeys(("namespace", "tenant", "queue", "request", "class_name"), _OF_WORK),
    **dict.fromkeys(("priority", "preempts", "opts_out", "max_runtime"), _OF_WORK),
    **dict.fromkeys(("name", "owner", "source"), _WORDS),
    "labels": Row(why="Only constraints read them, which have their own rows."),
    "constraints": Row(why="Each kind has its own row."),
    **dict.fromkeys(("gang", "role", "gang_terms", "replaces"), _CLUSTER["gangs"]),
    "immovable": _FACT,
    "fixed": _FACT,
    "service": Row(why="All endless work is taken to run for ever."),
    "grace": _CLASS["grace"],
    "repeatable": Row(why="A job that asks not to be repeated claims no progress."),
    "quotas": _QUOTAS,
    "budgets": _BUDGETS,
    "gates": _OWN_CHOICE,
    "unsupported": _OWN_CHOICE,
    "node": Row(
        {Claim.RUNNING_WORK},
        "Where work runs gives nobody a right, and changes no guarantee.",
        doubted=GETS_ROOM | {Claim.AT_MOST},
        find=unmodelled.misplaced_work,
        assumed=_ROOM | OF_LIMITS,
        assumption=_STARTED,
    ),
    "policy_version": _VERSIONS,
    **dict.fromkeys(("created", "started", "nominated", "terminating", "deletion"), _IN_ANY_STATE),
    **dict.fromkeys(("since", "until", "on_promise", "checkpointed"), _IN_ANY_STATE),
    **dict.fromkeys(("borrows", "judged"), _IN_ANY_STATE),
    **dict.fromkeys(("evicted", "retried", "retry_delay", "retry_at"), _SECOND_START),
}

_CONSTRAINTS = {
    **dict.fromkeys(("node_filters", "affinity", "spread", "together"), _OWN_CHOICE),
    "tolerations": _OF_WORK,
    "host_ports": Row(OF_VICTIMS, "The job of a claim asks for no port."),
    "anti_affinity": Row(
        why="It changes no amount, and gives no right to evict.",
        doubted=GETS_ROOM,
        find=unmodelled.wide_anti_affinity,
        assumed=GETS_ROOM,
        assumption="No other tenant's anti-affinity selects the job in question.",
        kubernetes_only=True,
    ),
    **dict.fromkeys(("preferred_nodes", "preferred_neighbours", "preferred_spread"), _ORDER),
}

TABLE: Mapping[type, Mapping[str, Row]] = {
    Policy: _POLICY,
    ClassPolicy: _CLASS,
    TenantPolicy: _TENANT,
    Expectation: _EXPECTATION,
    Cluster: _CLUSTER,
    Node: _NODE,
    Task: _TASK,
    Constraints: _CONSTRAINTS,
}

ARGUMENTS = {
    **dict.fromkeys(("cluster", "new_cluster", "policy", "new_policy"), _EVERYWHERE),
    "survive": Row({Claim.FIT}, "Every other claim is about the nodes as they are."),
    "time_limit": Row(why="What it cuts short is unknown."),
    "accept": _WORDS,
    "mend": _WORDS,
}
"""Those of `api.verify`."""
