"""What the state machines are run on."""

import dataclasses
from contextlib import contextmanager
from unittest.mock import patch

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test
from msgspec.structs import replace

from apportion.adapters.memory_store import MemoryStore
from apportion.core.reservations import drains
from apportion.proofs.machines.subject import Subject
from apportion.solver.scout import EarliestScout
from apportion.solver.search import propose
from apportion.spec.model import policy as policies
from support.build import GPU, cluster, node, policy

ROUND = 10  # Examples for each seed. Later ones are mostly small changes of earlier ones.
PATIENCE = 400  # A search for one thing ends when it is found, which is far sooner.
HOUR = 6  # In seconds, under `short_hour`.

POLICY = """
aging: 2s
tick: 2s
bounded_pool: short
pools: {short: {pool: short}}
classes:
  batch: {priority: 0, yields: true, term: 4s}
  steady: {priority: 1, yields: true, term: 3s, min_runtime: 5s, grace: 1s}
  urgent: {priority: 9, max_runtime: 5s}
  pinned: {priority: 2, preemptible: false, max_runtime: 4s}
  service: {priority: 5}
tenants:
  lab: {namespaces: [], limit: {GPU@short: 5}}
  vision: {parent: lab, guarantee: {GPU: 4}}
  speech: {parent: lab, guarantee: {GPU: 2}, limit: {GPU: 5}}
  ads: {guarantee: {GPU: 3}}
"""
EDITS = (
    ("aging: 2s\n", ""),
    ("aging: 2s", "aging: never"),
    ("bounded_pool: short\n", ""),
    ("yields: true, term: 4s", "term: 4s"),
    ("term: 4s", "term: 9s, min_runtime: 12s"),
    ("tick: 2s", "tick: 1s"),
    ("max_runtime: 5s", "max_runtime: 15s"),
    ("priority: 5", "priority: 5, yields: true, term: 2s"),
    ("speech: {parent: lab,", "speech: {"),
)
# The same cluster under every rule over time.
PACED = """
aging: 4s
tick: 2s
half_life: 10s
borrow_for: 3s
restart_rate: 2/9s
refuse_unfit: true
versioned: true
bounded_pool: short
pools: {short: {pool: short}}
classes:
  batch: {priority: 0, yields: true, term: 4s, cooldown: 6s}
  flaky: {priority: 1, yields: true, term: 3s, retries: 2, retry_delay: 4s, max_retry_delay: 6s}
  eager: {priority: 1, yields: true, term: 3s, retries: 1, cooldown: 3s}
  near: {priority: 2, yields: true, term: 4s, required_topology: rack, repeatable: false}
  urgent: {priority: 9, max_runtime: 5s, reserved_pending: 2, headroom: {GPU@short: 1}}
  service: {priority: 5, cooldown: 5s, claims: false}
tenants:
  lab: {namespaces: [], max_pending: 5, eviction_budget: 1/12s, retry_budget: 1/7s}
  vision: {parent: lab, guarantee: {GPU: 4}, class_limits: {batch: {GPU: 4}, urgent: {GPU: 2}}}
  speech: {parent: lab, guarantee: {GPU: 2}, submit_rate: 2/8s}
  ads: {guarantee: {GPU: 3}, eviction_budget: 2/20s}
"""
PACED_EDITS = (
    ("yields: true", "min_runtime: 7s, yields: true"),
    ("yields: true, ", ""),
    ("versioned: true\n", ""),
    ("aging: 4s\n", ""),
    ("restart_rate: 2/9s\n", ""),
    ("retries: ", "repeatable: false, retries: "),
    ("cooldown: ", "required_topology: rack, cooldown: 1"),
    ("speech: {parent: lab,", "speech: {"),
    ("claims: false", "headroom: {GPU: 2}"),
)
# No promises, which would outrank rule 8.
LENDING = """
aging: never
tick: 2s
pools: {short: {pool: short}}
classes:
  batch: {priority: 0}
  steady: {priority: 1, min_runtime: 20s}
  brief: {priority: 1, preemptible: false, max_runtime: 15s}
  pinned: {priority: 6, preemptible: false}
  polite: {priority: 7, preempts: false, opt_out: true}
  urgent: {priority: 9}
tenants:
  lab: {namespaces: [], guarantee: {GPU: 7}}
  vision: {parent: lab, guarantee: {GPU: 4}}
  speech: {parent: lab, guarantee: {GPU: 2}, borrowing_limit: {GPU: 4}, weight: 2}
  ads: {guarantee: {GPU: 4}, classes: [batch, steady, pinned, urgent]}
"""
LENDING_EDITS = (
    ("tick: 2s", "tick: 2s\npriority_scope: tenant"),
    ("aging: never", "aging: 6s"),
    ("aging: never", ""),
    ("tick: 2s", "tick: 2s\nborrow_for: 4s"),
    ("ads: {", "ads: {lending_limit: {GPU: 1}, "),
    ("vision: {", "vision: {lending_limit: {GPU: 2}, "),
    ("ads: {guarantee: {GPU: 4}", "ads: {guarantee: {GPU@short: 4}"),
    ("ads: {guarantee: {GPU: 4}", "ads: {guarantee: {GPU: 4, cpu: 2}"),
)
# The default `aging`, and each tenant's own rights of eviction.
RIGHTS = """
tick: 2s
reclaim_delay: 6s
drain_timeout: 20s
max_deadline: 4s
evict_for_share: true
classes:
  batch: {priority: 0}
  steady: {priority: 1, min_runtime: 6s}
  turns: {priority: 1, yields: true, term: 4s}
  brief: {priority: 2, preemptible: false, max_runtime: 9s}
  urgent: {priority: 9}
tenants:
  lab: {namespaces: [], guarantee: {GPU: 6}, preempts_own: lower_or_newer}
  vision: {parent: lab, guarantee: {GPU: 4}, max_victim_priority: 0}
  speech: {parent: lab, guarantee: {GPU: 1}, reclaims: lower, limit: {GPU: 6}, weight: 2}
  ads: {guarantee: {GPU: 3}, preempts_own: never, preempts_while_borrowing: false}
"""
RIGHTS_EDITS = (
    ("evict_for_share: true", ""),
    ("tick: 2s", "tick: 2s\naging: 4s"),
    ("tick: 2s", "tick: 2s\naging: never"),
    ("tick: 2s", "tick: 2s\npriority_scope: tenant"),
    ("max_deadline: 4s", ""),
    ("reclaims: lower", "reclaims: never"),
    ("ads: {", "ads: {classes: [batch, urgent], "),
)
RANKS = "classes: {low: {priority: -1}, high: {priority: 9}}\n"


def subject(text=POLICY, edits=EDITS, **changes):
    nodes = [
        node("a", 4, 4, pool="short", rack="1"),
        node("b", 4, 4, pool="short", rack="2"),
        node("c", 4, 4, rack="2"),
    ]
    fields = {
        "cluster": cluster(*nodes, budgets={"any/budget": 2}, quotas={"any/quota": {GPU: 5}}),
        "policy": policy(text),
        "other_policies": tuple(policy(text.replace(*edit)) for edit in edits),
        "new_store": MemoryStore,
    }
    return Subject(**fields | changes)


def paced(**changes):
    return subject(PACED, PACED_EDITS, **changes)


def lending(**changes):
    return subject(LENDING, LENDING_EDITS, **changes)


def rights(**changes):
    return subject(RIGHTS, RIGHTS_EDITS, **changes)


@contextmanager
def short_hour():
    """A policy that sets `aging` binds its promises, so the default itself is made shorter."""
    with patch.object(policies, "DEFAULT_AGING", HOUR), patch.object(drains, "PATIENCE", HOUR):
        yield


def under(text, *edits, nodes=3, **changes):
    """A policy with few rules, which then come into play in most runs."""
    whole = subject(f"tick: 2s\n{text}", edits, **changes)
    kept = dict(list(whole.cluster.nodes.items())[:nodes])
    return dataclasses.replace(whole, cluster=replace(whole.cluster, nodes=kept))


def solved(kind=subject):
    return kind(
        proposer=lambda state: propose(state, 1, clocked=False),
        scout=lambda calendar, job: EarliestScout(1, clocked=False)(calendar, job),
    )


def run(machine, examples, steps=20, first_seed=0):
    # No shrinking: a long run is slow to repeat, and the message names what went wrong.
    repeatable = settings(
        max_examples=min(ROUND, max(2, examples)),
        stateful_step_count=steps,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    for number in range(max(1, examples // ROUND)):
        seeded = seed(first_seed + number)(lambda: machine())
        run_state_machine_as_test(seeded, settings=repeatable)
