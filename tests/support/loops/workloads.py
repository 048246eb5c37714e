"""A few jobs that never end, on nodes too small for them all."""

import random
from dataclasses import dataclass

from msgspec.structs import replace

from apportion.spec.model.cluster import GangTerms, Task
from apportion.spec.model.constraints import Constraints, Together
from support.build import node, pod
from support.loops.policies import CLASSES

BUDGET = "a/budget"
# The GPUs of each member of a gang.
_PAIRS = (1, 1), (2, 2), (0, 2), (1, 2)
_TRIOS = (1, 1, 1), (0, 1, 1), (2, 1, 1), (1, 2, 1)


@dataclass(frozen=True)
class Entrant:
    tasks: tuple[Task, ...]
    min_member: int | None = None


def draw_nodes(dice):
    """Their GPUs bring different amounts of CPU."""
    first = node("m", 4, cpus=8, zone="x", r="1")
    second = node("n", dice.choice((2, 4, 4)), cpus=dice.choice((8, 12)), zone="y", r="1")
    return [first, second][: dice.choice((1, 2, 2))]


def draw_jobs(dice, count):
    # With fewer tenants or classes, more jobs are equals.
    namespaces, classes = (
        dice.choice(("ab", "ab", "abc", "aabbcd")),
        dice.choice((CLASSES, CLASSES, (*CLASSES, ""), ("low", "high"), ("mid",))),
    )
    is_elastic = not dice.randrange(4)  # Then half the jobs are gangs with a member to spare.
    return [
        _draw_job(dice, f"{dice.choice(namespaces)}/j{number}", classes, is_elastic)
        for number in range(count)
    ]


def _draw_job(dice, name, classes, is_elastic):
    def one_in(count):
        return not dice.randrange(count)

    fields = {
        "priority": None,
        "class_name": dice.choice(classes),
        "grace": dice.choice((0, 2, 2, 12)),
        "opts_out": one_in(7),
        "service": one_in(4),
        "budgets": (BUDGET,) * one_in(7),
        "queue": "q" if one_in(5) else None,
        "max_runtime": 3600 if one_in(7) else None,
    }
    if not one_in(2 if is_elastic else 4):
        gpus, cpus = dice.choice((1, 1, 2, 2, 2, 3, 4, 4, 0)), dice.choice((1, 1, 1, 2, 5, 7))
        return Entrant((pod(name, gpus, cpus=cpus, **fields),))
    sizes = dice.choice(_TRIOS if is_elastic else (*_PAIRS, *_TRIOS))
    members = [
        pod(f"{name}-{number}", gpus, cpus=1 if gpus else 4, gang=name, **fields | own)
        for number, gpus in enumerate(sizes)
        for own in [{"class_name": dice.choice(classes)} if one_in(6) else {}]
    ]
    return Entrant(_with_terms(members), len(sizes) - (is_elastic or one_in(3)))


def _with_terms(members):
    """A head, indivisibility or one zone, each for some gangs."""
    dice = random.Random(repr(members))
    terms = GangTerms((("head", 1),) * (dice.random() < 0.3), indivisible=dice.random() < 0.2)
    rules = Constraints(together=(Together(members[0].gang, "zone"),) * (dice.random() < 0.15))
    head = dice.choice(members)
    return tuple(
        replace(each, role="head" * (each is head), gang_terms=terms, constraints=rules)
        for each in members
    )
