"""Every key of a policy file, with its kind and meaning. The reader and the schema follow it."""

from itertools import combinations

from apportion.adapters.policy import values, windows
from apportion.adapters.policy.kinds import (
    AGING,
    AMOUNTS,
    BOOLEAN,
    DURATION,
    NAME,
    NAMESPACE,
    PHRASE,
    POOL,
    POSITIVE_DURATION,
    TAINT_KEY,
    TIME,
    TOLERATION,
    WEIGHT,
    Keys,
    Kind,
    integer,
    items,
    list_of,
    named,
    one_of,
    rate,
    record,
)
from apportion.spec.model.policy import ClassPolicy, Expectation, TenantPolicy, Window

VERSION = 1

_MOST = 2**31 - 1
_MOST_TASKS = 100_000

CLASS_KEYS: Keys = {
    "priority": (
        integer(-_MOST - 1, _MOST),
        "Higher goes first. The default is the PriorityClass's value.",
    ),
    "preempts": (
        BOOLEAN,
        "Whether its jobs may evict lower priorities. The default follows preemptionPolicy.",
    ),
    "preemptible": (BOOLEAN, "Whether its jobs may be evicted."),
    "opt_out": (
        BOOLEAN,
        'Whether a pod marked preemptible: "false" is spared outside its own guarantee too.',
    ),
    "min_runtime": (DURATION, "A job is not evicted before it has run this long."),
    "max_runtime": (
        POSITIVE_DURATION,
        "The longest that a job runs. A pod's shorter activeDeadlineSeconds wins.",
    ),
    "grace": (
        DURATION,
        "The longest that a task takes to stop. A pod's shorter grace period wins.",
    ),
    "yields": (BOOLEAN, "Whether its jobs give way to a claim at the end of a term."),
    "term": (
        POSITIVE_DURATION,
        "How long a job that yields runs between chances to take its room.",
    ),
    "claims": (BOOLEAN, "Whether its jobs may claim room once they have waited for aging."),
    "headroom": (AMOUNTS, "Amounts that all other classes together must leave to this one."),
    "checkpoint": (
        POSITIVE_DURATION,
        "How often its jobs save their work. Only the time since then counts as lost.",
    ),
    "required_topology": (
        NAME,
        "A node label. All members of a gang run on nodes with one value of it.",
    ),
    "preferred_topology": (
        NAME,
        "A node label. A gang runs on nodes with one value of it where it can without "
        "more victims.",
    ),
    "cooldown": (DURATION, "How long an evicted job waits before it may start again."),
    "retries": (integer(0, _MOST), "How often a job runs again after it fails or is lost."),
    "retry_delay": (
        DURATION,
        "The delay before the first retry. It doubles with each, less up to half as jitter.",
    ),
    "max_retry_delay": (DURATION, "The longest delay before a retry."),
    "repeatable": (BOOLEAN, "A job that is cut short may run again."),
    "reserved_pending": (
        integer(0, _MOST),
        "How many jobs of this class each tenant may have waiting, whatever max_pending "
        "and submit_rate say.",
    ),
}

TENANT_KEYS: Keys = {
    "parent": (NAME, "The tenant above it."),
    "namespaces": (
        list_of(NAMESPACE),
        "The namespaces that it owns. The default is the one of its name.",
    ),
    "queues": (
        list_of(NAME),
        "Pods that name one of these queues, as NAME or NAMESPACE/NAME, are its own.",
    ),
    "weight": (WEIGHT, "Its share beside its siblings."),
    "guarantee": (
        AMOUNTS,
        "What it can take back from borrowers. The default is the sum of its children's.",
    ),
    "limit": (AMOUNTS, "The most that it and the tenants below it may hold."),
    "borrowing_limit": (AMOUNTS, "The most that it may hold above its guarantee."),
    "lending_limit": (AMOUNTS, "The most of its guarantee that others may use while it does not."),
    "classes": (list_of(NAME), "The classes that it may use. The default is any."),
    "class_limits": (
        named(AMOUNTS),
        "For each class, the most that it and the tenants below it may run at that class.",
    ),
    "max_pending": (integer(0, _MOST), "The most jobs that it may have waiting."),
    "submit_rate": (rate(1), "How fast it and the tenants below it may submit jobs."),
    "eviction_budget": (
        rate(0),
        "How many of its tasks, and those of the tenants below it, may be evicted.",
    ),
    "retry_budget": (
        rate(1),
        "How fast its jobs, and those of the tenants below it, may be retried.",
    ),
    "borrow_for": (DURATION, "Overrides borrow_for for it and the tenants below it."),
    "default_class": (NAME, "The class of its tasks that name none."),
    "pools": (list_of(NAME), "The pools that its jobs try, the preferred first."),
    "one_pool_per_role": (BOOLEAN, "Whether equal members of a gang all run in one of its pools."),
    "tolerations": (
        list_of(TOLERATION),
        "Taints that its pods tolerate without saying so: key, key=value or key=value:NoSchedule.",
    ),
    "reclaims": (
        one_of("never", "lower", "any"),
        "From which priorities it takes back what is its own. The default is any.",
    ),
    "preempts_own": (
        one_of("never", "lower", "lower_or_newer"),
        "Which of its own jobs a job may evict. The default is those of a lower priority.",
    ),
    "preempts_while_borrowing": (
        BOOLEAN,
        "Whether a job that borrows may evict other borrowers of a lower priority. The default "
        "is true.",
    ),
    "max_victim_priority": (
        integer(-_MOST - 1, _MOST),
        "The highest priority that a job which borrows may evict from another tenant.",
    ),
}

EXPECTATION_KEYS: Keys = {
    "name": (PHRASE, "What results call it."),
    "tenant": (NAME, "The tenant that it is about, with the tenants below it."),
    "class": (NAME, "The class that it is about."),
    "request": (AMOUNTS, "For starts_within: what each task of the job asks for."),
    "tasks": (integer(1, _MOST_TASKS), "For starts_within: how many tasks start together."),
    "never_evicted": (Kind(values.boolean, {"const": True}), "No such job is ever evicted."),
    "at_most": (AMOUNTS, "The tenant never holds more than this."),
    "always_gets": (AMOUNTS, "The tenant can always get this much."),
    "starts_within": (DURATION, "The job starts within this time."),
}

WINDOW_KEYS: Keys = {
    "name": (NAME, "What messages call it."),
    "start": (TIME, "When it begins."),
    "end": (TIME, "When it is over."),
    "duration": (POSITIVE_DURATION, "How long it lasts, in place of end."),
    "pool": (NAME, "It is of the nodes of this pool."),
    "labels": (POOL, "It is of the nodes that have these labels."),
    "nodes": (list_of(NAME), "It is of the nodes with these names."),
    "lead_time": (
        DURATION,
        "For this long before it, work with no known end does not start there.",
    ),
}

WINDOW = record(
    "window",
    Window,
    WINDOW_KEYS,
    windows.settled,
    type="object",
    required=["start"],
    oneOf=[{"required": ["end"]}, {"required": ["duration"]}],
    **{"not": {"anyOf": [{"required": two} for two in combinations(windows.SELECTORS, 2)]}},
)
CLASS = record("class", ClassPolicy, CLASS_KEYS)
TENANT = record("tenant", TenantPolicy, TENANT_KEYS)
EXPECTATION = record(
    "expectation",
    Expectation,
    EXPECTATION_KEYS,
    type="object",
    oneOf=[
        {
            "required": ["never_evicted"],
            "anyOf": [{"required": ["tenant"]}, {"required": ["class"]}],
        },
        {"required": ["at_most", "tenant"]},
        {"required": ["always_gets", "tenant"]},
        {"required": ["starts_within", "tenant", "request"]},
    ],
    dependencies={"request": ["starts_within"], "tasks": ["starts_within"]},
)

POLICY_KEYS: Keys = {
    "version": (
        Kind(values.text, {"enum": [VERSION, str(VERSION)]}),
        "The version of this format.",
    ),
    "aging": (
        AGING,
        "After this wait a job gets a binding promise. Left out, room is held for a job after 1h, "
        "but more urgent jobs may take it. With never, no room is held.",
    ),
    "drain_timeout": (
        POSITIVE_DURATION,
        "How long nodes stay reserved, at least, while nothing that is in the way ends.",
    ),
    "max_deadline": (
        DURATION,
        "The longest deadline of a pod's own that counts as a known end. The default is 14d or, "
        "with a bounded_pool, the longest max_runtime of any class.",
    ),
    "reclaim_delay": (
        DURATION,
        "The longest that a borrower's disruption budget, and then its grace, delays a reclaim.",
    ),
    "evict_for_share": (
        BOOLEAN,
        "Whether a tenant below its fair share may evict what another holds above its own.",
    ),
    "tick": (
        POSITIVE_DURATION,
        "The longest time between two passes of the scheduler. Bookings and start_by allow for it.",
    ),
    "priority_scope": (
        one_of("global", "tenant"),
        "With tenant, priority orders and preempts only within one tenant.",
    ),
    "victim_cost": (
        one_of("tasks", "work"),
        "What evictions keep low: the number of tasks, or lost work first and then that number.",
    ),
    "own_victim_weight": (
        integer(1, 1000),
        "How many of a tenant's own victims cost as much as one of another tenant's.",
    ),
    "half_life": (
        POSITIVE_DURATION,
        "Past use counts in the order of tenants, and fades by half in this time.",
    ),
    "borrow_for": (
        DURATION,
        "After this long, borrowed work is reclaimed first, and its tenant borrows no "
        "more while others wait.",
    ),
    "restart_rate": (
        rate(1),
        "How fast failed and lost jobs may come back, over the whole cluster.",
    ),
    "jitter_seed": (integer(0, _MOST), "Seeds the jitter of retry delays."),
    "refuse_unfit": (
        BOOLEAN,
        "Refuse at submission a job that could not start even on the empty cluster.",
    ),
    "versioned": (BOOLEAN, "Jobs admitted under an earlier policy keep its classes and its aging."),
    "bounded_pool": (
        NAME,
        "A pool kept for work that ends or yields. Promises are made only there.",
    ),
    "pools": (
        named(POOL, may_be_null=True),
        "Named sets of nodes. An amount may name one, as in nvidia.com/gpu@a100.",
    ),
    "classes": (
        named(CLASS, may_be_null=True),
        "Merged key by key over the cluster's PriorityClasses of the same names.",
    ),
    "tenants": (named(TENANT, may_be_null=True), "The tree of organisations, teams and queues."),
    "maintenance": (
        items(WINDOW),
        "Windows in which nodes take no new work. Nothing starts that one would cut off.",
    ),
    "assume_tolerated": (
        list_of(TAINT_KEY),
        "Keys of the taints that jobs are written to tolerate. Only verify reads it.",
    ),
    "expect": (items(EXPECTATION), "The team's own assertions, which verify proves or refutes."),
    "accept": (
        list_of(PHRASE),
        "Results of verify that are intended, each as PROPERTY:SUBJECT. A * stands for anything.",
    ),
}
