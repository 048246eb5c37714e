"""Random policies in which chosen keys bear on evictions. Every key of the format has an entry."""

import json
from contextlib import suppress
from dataclasses import dataclass

from apportion.adapters.policy.keys import CLASS_KEYS, POLICY_KEYS, TENANT_KEYS
from apportion.spec.errors import InputError
from support.build import policy

KEYS = [
    *POLICY_KEYS,
    *(f"classes.{key}" for key in CLASS_KEYS),
    *(f"tenants.{key}" for key in TENANT_KEYS),
]
CLASSES, TENANTS = ("low", "mid", "high"), ("a", "b", "c", "org")
LONGEST_WAIT = 400  # No duration below, nor two in a row, holds a job back for as long.
_MOST_TRIES = 1000


@dataclass(frozen=True)
class Values:
    choices: tuple
    needs: tuple[str, ...] = ()  # Keys without which it does nothing.


def _among(*choices, needs=""):
    return Values(choices, tuple(needs.split()))


def _gpus(*counts):
    return [{"GPU": count} for count in counts]


BEARING = {
    "aging": _among("5s", "20s", "60s", "never"),
    "drain_timeout": _among("10s", "40s", needs="aging"),
    "max_deadline": _among("10s", "1d", needs="aging"),
    "reclaim_delay": _among("0s", "15s", "60s", needs="tenants.guarantee"),
    "evict_for_share": _among(True),
    "tick": _among("1s", "3s", "20s"),
    "priority_scope": _among("tenant"),
    "victim_cost": _among("work"),
    "own_victim_weight": _among(3, 1000),
    "half_life": _among("5s", "60s"),
    "borrow_for": _among("0s", "4s", "30s", needs="tenants.guarantee"),
    "versioned": _among(True),
    "bounded_pool": _among("x", needs="aging classes.yields"),
    "pools": _among(
        {"x": {"zone": "x"}, "y": {"zone": "y"}}, {"x": {"zone": "x"}, "y": {"r": "1"}}
    ),
    "classes.priority": _among(0, 1, 2, 3),
    "classes.preempts": _among(False),
    "classes.preemptible": _among(False),
    "classes.opt_out": _among(True),
    "classes.min_runtime": _among("3s", "30s"),
    "classes.max_runtime": _among("150s", "1d"),
    "classes.grace": _among("0s", "1s", "15s"),
    "classes.yields": _among(True, needs="aging classes.term"),
    "classes.term": _among("90s", "150s", needs="classes.yields"),
    "classes.claims": _among(False, needs="aging"),
    "classes.headroom": _among(*_gpus(1, 2)),
    "classes.checkpoint": _among("5s", "20s", needs="victim_cost"),
    "classes.required_topology": _among("zone"),
    "classes.preferred_topology": _among("zone"),
    "classes.cooldown": _among("2s", "25s"),
    "classes.repeatable": _among(False),
    "tenants.parent": _among("org", "org", "org", "a"),
    "tenants.namespaces": _among(["d"], ["c", "d"]),
    "tenants.queues": _among(["q"]),
    "tenants.weight": _among(2, 3, 0.5, needs="evict_for_share"),
    "tenants.guarantee": _among(
        *_gpus(1, 2, 2, 2, 3, 4), {"GPU": 2, "cpu": 4}, {"cpu": 4}, {"GPU@x": 2}
    ),
    "tenants.limit": _among(*_gpus(3, 4, 5), {"cpu": 7}, {"GPU@x": 3}),
    "tenants.borrowing_limit": _among(*_gpus(0, 1, 2), needs="tenants.guarantee"),
    "tenants.lending_limit": _among(*_gpus(0, 1), needs="tenants.guarantee"),
    "tenants.classes": _among(["low", "mid"], ["mid", "high"]),
    "tenants.class_limits": _among({"high": {"GPU": 2}}, {"low": {"GPU": 3}}),
    "tenants.eviction_budget": _among("1/20s", "2/60s"),
    "tenants.borrow_for": _among("0s", "4s", "30s", needs="tenants.guarantee"),
    "tenants.default_class": _among(*CLASSES),
    "tenants.pools": _among(["x", "y"], ["y", "x"], ["y"]),
    "tenants.one_pool_per_role": _among(True, needs="tenants.pools"),
    "tenants.reclaims": _among("never", "lower", "lower"),
    "tenants.preempts_own": _among("never", "lower_or_newer", "lower_or_newer", "lower_or_newer"),
    "tenants.preempts_while_borrowing": _among(False),
    "tenants.max_victim_priority": _among(0, 1),
}

_ADMISSION = "It decides which jobs there are, and a loop is among a fixed set of them."
_FAILURES = "It is read only when a task fails or is lost, and an eviction is neither."
IDLE = {
    "version": "It names the format.",
    "expect": "Only `verify` reads it.",
    "accept": "Only `verify` reads it.",
    "assume_tolerated": "Only `verify` reads it.",
    "tenants.tolerations": "It does what a pod's own toleration does, the same at all times.",
    "classes": "It only holds other keys.",
    "tenants": "It only holds other keys.",
    "maintenance": "It closes nodes only until its last window ends, and gives no right to evict.",
    "refuse_unfit": _ADMISSION,
    "classes.reserved_pending": _ADMISSION,
    "tenants.max_pending": _ADMISSION,
    "tenants.submit_rate": _ADMISSION,
    "restart_rate": _FAILURES,
    "jitter_seed": _FAILURES,
    "classes.retries": _FAILURES,
    "classes.retry_delay": _FAILURES,
    "classes.max_retry_delay": _FAILURES,
    "tenants.retry_budget": _FAILURES,
}

# Most rights of eviction come from these, so they are often drawn unasked.
_CHANCES = {"pools": 1, "tenants.guarantee": 0.7, "tenants.parent": 0.5}


def draw_policy(dice, keys):
    """A valid policy, as plain data, that sets at least these keys."""
    wanted = [*keys, *(key for key, chance in _CHANCES.items() if dice.random() < chance)]
    for key in wanted:
        wanted += [need for need in BEARING[key].needs if need not in wanted]
    for _ in range(_MOST_TRIES):
        document = {
            "classes": {name: {"priority": level} for level, name in enumerate(CLASSES)},
            "tenants": {name: {} for name in TENANTS},
        }
        for key in dict.fromkeys(wanted):
            for holder in _holders(dice, document, key):
                holder[key.rpartition(".")[2]] = dice.choice(BEARING[key].choices)
        with suppress(InputError):
            parsed(document)
            return document
    raise AssertionError(f"no valid policy sets {keys}")


def _holders(dice, document, key):
    section = key.rpartition(".")[0]
    if not section:
        return [document]
    entries = document[section]
    names = [name for name in entries if name != "org" or dice.random() < 0.2]
    return [entries[name] for name in dice.sample(names, dice.choice((1, 2, 2, 3)))]


def keys_in(document):
    sections = [(name, document[name].values()) for name in ("classes", "tenants")]
    nested = (f"{name}.{key}" for name, entries in sections for each in entries for key in each)
    return {*document, *nested}


def text_of(document):
    return "".join(f"{key}: {json.dumps(value)}\n" for key, value in document.items())


def parsed(document):
    return policy(text_of(document))
