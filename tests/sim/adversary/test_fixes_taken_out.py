"""With one cause of false proofs put back, the search finds a break that turns on that cause.

The policies are those of the ordinary search, from its first seed on. To save time, it attacks
only the results that the missing fix has changed.
"""

from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from apportion.core.state.bookings import Bookings
from apportion.core.state.jobs import Job
from apportion.core.state.state import State
from apportion.proofs.policy.model import holdings, taints
from apportion.proofs.policy.model.policy_model import PolicyModel
from apportion.proofs.policy.model.quotas import Quotas
from apportion.proofs.policy.properties import progress, task_sizes
from apportion.proofs.policy.properties.other_limits import OtherLimits
from apportion.sim.verification.verify import Replayer
from apportion.spec.output.verification import name_of
from support.adversary.cases import draw_case
from support.adversary.search import attack

MOST_POLICIES = 1500
EFFORT = 600


class Fix(NamedTuple):
    take_out: Callable  # Given a MonkeyPatch.
    may_matter: Callable  # To a case.
    explains: Callable  # A break.
    rests_on: str = ""  # The property that rests on a fix in the kernel, and does not change.


def eviction_budgets(patch):
    for module in (holdings, task_sizes):
        patch.setattr(module, "eviction_allowance", lambda work: None)


def resource_quotas(patch):
    read = Quotas.__init__

    def read_none(self, dump, tree):
        read(self, State(replace(dump.cluster, quotas={}, tasks={}), dump.policy, dump.now), tree)

    patch.setattr(Quotas, "__init__", read_none)


def mixed_gangs(patch):
    """Neither the model nor rule 8 sees that one member can shield the others."""
    patch.setattr(PolicyModel, "_find_mates", lambda self, tenant: [])
    patch.setattr(Job, "permanent", property(lambda job: all(w.permanent for w in job.tasks)))


def opting_out(patch):
    marked = PolicyModel._marked
    patch.setattr(PolicyModel, "_marked", lambda *a: (t for t in marked(*a) if not t.opts_out))


def tainted_nodes(patch):
    patch.setattr(taints, "against", lambda work, group, tolerated: [])


def sizes_of_tasks(patch):
    """Any size that an empty node holds."""

    def sizes(want):
        rooms = (node.allocatable for group in want.groups for node in group.nodes)
        most = min(want.amount, *(room[want.holdings.resource] for room in rooms))
        return takewhile(most.__ge__, (1, 2, 4, 8))

    patch.setattr(task_sizes, "sure_sizes", sizes)


def other_limits(patch):
    patch.setattr(OtherLimits, "tight", lambda *_: None)


def disruption_budgets(patch):
    patch.setattr(Bookings, "may_linger", Bookings.is_endless)


def unsaved_terms(patch):
    patch.setattr(progress, "_check", lambda *given: given[-1].proved("it saves its work"))


def tenants(case):
    return case.new.policy.tenants.values()


def classes(case):
    return case.new.policy.classes.values()


def uses(trait):
    """The search has dropped every trait that a break does not need."""
    return lambda found: any(trait(job.submission) for job in found.record.jobs)


def says(*words):
    return lambda found: any(word in found.told for word in words)


FIXES = [
    Fix(
        eviction_budgets,
        lambda case: any(each.eviction_budget for each in tenants(case)),
        says("`eviction_budget`"),
    ),
    Fix(resource_quotas, lambda case: case.cluster.quotas, says("ResourceQuota")),
    Fix(
        mixed_gangs,
        lambda case: any(not (each.preemptible or each.max_runtime) for each in classes(case)),
        uses(lambda job: any(role.class_name != job.class_name for role in job.roles)),
        rests_on="guarantee-reclaimable",
    ),
    Fix(
        opting_out,
        lambda case: any(each.opt_out for each in classes(case)),
        uses(lambda job: not job.preemptible),
    ),
    Fix(
        tainted_nodes,
        lambda case: any(node.taints for node in case.cluster.nodes.values()),
        says("tainted"),
    ),
    Fix(sizes_of_tasks, lambda case: len(case.cluster.nodes) > 1, says("fragmentation")),
    Fix(
        other_limits,
        lambda case: any(each.limit.keys() & {"cpu", "memory"} for each in tenants(case)),
        lambda found: says("quota:")(found) and says("cpu", "memory")(found),
    ),
    Fix(
        disruption_budgets,
        lambda case: case.new.policy.bounded_pool and any(each.yields for each in classes(case)),
        uses(lambda job: job.disruption_budget is not None),
        rests_on="bounded-wait",
    ),
    Fix(
        unsaved_terms,
        lambda case: any(each.yields for each in classes(case)),
        says("nothing of that attempt is kept"),
    ),
]


def claim(result):
    return name_of(result), result.verdict, result.covers, result.bound


def breaks(fix, seed):
    if not fix.may_matter(case := draw_case(seed)):
        return []
    sound = list(map(claim, case.verify()))

    def is_affected(result):
        return result.property == fix.rests_on or claim(result) not in sound

    with pytest.MonkeyPatch.context() as patch:
        fix.take_out(patch)
        return attack(case, seed, EFFORT, only=is_affected).breaks


@pytest.mark.long
@pytest.mark.parametrize("fix", FIXES, ids=lambda fix: fix.take_out.__name__)
def test_the_search_finds_the_false_proof(fix, monkeypatch):
    monkeypatch.setattr(Replayer, "pursue", lambda self, finding: finding.result)  # Not needed.
    found = (each for seed in range(MOST_POLICIES) for each in breaks(fix, seed))
    first = next((each for each in found if each.record and fix.explains(each)), None)
    assert first is not None
    assert first.result.verdict == "proved"
