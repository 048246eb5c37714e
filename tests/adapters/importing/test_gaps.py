"""What is not imported exactly withdraws the proofs that it bears on, and no others."""

import pytest

from apportion import api
from apportion.spec.model.constraints import Taint
from apportion.spec.output.claims import OF_WAITS, Claim
from support import build
from support.kube.manifests import thing
from support.kube.queues import KUEUE, configuration, doubted, flavor, kai, local, queue

NODES = build.cluster(*(build.node(name, 8, type=name) for name in "xy"))
RECLAIMS = {"reclaimWithinCohort": "Any"}
CHECK = {"admissionChecksStrategy": {"admissionChecks": [{"name": "budget"}]}}


def stock(x=None, names="ab", **of_a):
    """Queues in a cohort, with two flavors. `x` is the spec of one, which only `a` lists."""
    spec = {"cohortName": "all", "preemption": RECLAIMS}
    return [
        flavor("x", x, type="x"),
        flavor("y", type="y"),
        queue("a", {"x": 8, "y": 2}, **spec | of_a),
        *(queue(name, {"y": 2}, **spec) for name in names[1:]),
        *(local(name, name) for name in names),
    ]


def unproved(*imports):
    results = api.verify(NODES, *imports, mend=False).results
    assert len(results) > 2
    return {f"{r.property}:{r.subject}": r for r in results if r.verdict != "proved"}


def test_a_stock_set_up_is_proved_and_so_is_a_new_team(run):
    assert not unproved(run(*stock()))
    assert not unproved(run(*stock()), run(*stock(names="abc")))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"queueingStrategy": "StrictFIFO"}, "StrictFIFO"),
        (CHECK, "budget"),
        ({"x": {"topologyName": "racks"}}, "racks"),
        ({"x": {"novel": 1}}, "spec.novel"),
        ({"novel": 1}, "spec.novel"),
        ({"namespaceSelector": {"matchLabels": {"team": "a"}}}, "team"),
    ],
)
def test_a_guarantee_is_unknown_only_for_the_queue_concerned(run, change, cause):
    found = unproved(run(*stock(**change)))
    assert found["guarantee-reclaimable:a"].verdict == "unknown"
    assert cause in found["guarantee-reclaimable:a"].message
    assert "guarantee-reclaimable:b" not in found


def test_only_a_new_or_changed_check_puts_access_in_doubt(run):
    def doubts_access(old, new):
        return any(name.startswith("no-access-lost:a") for name in unproved(run(*old), run(*new)))

    other = {"admissionChecksStrategy": {"admissionChecks": [{"name": "other"}]}}
    assert doubts_access(stock(), stock(**CHECK))
    assert doubts_access(stock(**CHECK), stock(**other))
    assert not doubts_access(stock(**CHECK), stock(names="abc", **CHECK))


@pytest.mark.parametrize(
    ("objects", "claim", "tenants"),
    [
        (stock(), Claim.NO_NEW_VICTIMS, set()),
        (stock(), Claim.NEVER_EVICTED, {"a"}),  # It may borrow x though it is guaranteed y.
        (stock(queueingStrategy="StrictFIFO"), Claim.NO_NEW_VICTIMS, set()),
        (stock(stopPolicy="HoldAndDrain"), Claim.NO_NEW_VICTIMS, {"a"}),
        (stock(flavorFungibility={"whenCanPreempt": "Preempt"}), Claim.NO_NEW_VICTIMS, {"all"}),
        (stock(fairSharing={"weight": 2}), Claim.NO_NEW_VICTIMS, {"all"}),
        ([*stock(fairSharing={"weight": 2}), configuration()], Claim.NO_NEW_VICTIMS, set()),
        (stock()[:-2], Claim.RECLAIMABLE, {"a", "b"}),  # The LocalQueues were left out.
        (stock()[:-1], Claim.RECLAIMABLE, set()),  # b only lends its quota.
        (
            [*stock(), thing("ResourceQuota", "q", spec={"hard": {"cpu": 1}})],
            Claim.RECLAIMABLE,
            {"a", "b"},
        ),
        (
            [*stock(), thing("ResourceQuota", "q", spec={"hard": {"secrets": 1}})],
            Claim.RECLAIMABLE,
            set(),
        ),
        ([*stock(), thing("PreemptionConfig", "p", KUEUE)], Claim.NO_NEW_VICTIMS, {"*"}),
        ([*stock(), thing("AdmissionCheck", "unused", KUEUE)], Claim.RECLAIMABLE, set()),
        ([*stock(), flavor("unused", {"topologyName": "t"}, type="z")], Claim.RECLAIMABLE, set()),
        ([*stock(), kai("k")], Claim.RECLAIMABLE, {"*"}),
    ],
)
def test_whom_a_gap_reaches(run, objects, claim, tenants):
    assert doubted(run(*objects), claim) == tenants


def test_no_wait_is_bounded_and_no_room_is_held(run):
    imported = run(*stock())
    assert all("*" in doubted(imported, claim) for claim in OF_WAITS)
    assert imported.policy.ages_after is None


def test_flavors_that_may_overlap_matter_only_where_a_node_has_both(run):
    flavors = flavor("x", type="x"), flavor("s", spot="yes")
    imported = run(*flavors, queue("a", {"x": 1, "s": 1}), local("a", "a"))
    both = build.cluster(build.node("n", 8, type="x", spot="yes"))
    assert doubted(imported, Claim.RECLAIMABLE, both) == {"a"}
    assert doubted(imported, Claim.RECLAIMABLE, NODES) == set()


@pytest.mark.parametrize(
    ("host", "effect", "tenants"),
    [("x", "NoSchedule", set()), ("x", "NoExecute", {"a"}), ("y", "NoSchedule", {"a"})],
)
def test_a_toleration_is_exact_on_its_own_flavor_and_for_scheduling(run, host, effect, tenants):
    imported = run(*stock({"tolerations": [{"key": "gpu", "operator": "Exists"}]}))
    cluster = build.cluster(build.node("n", 8, taints=[Taint("gpu", "", effect)], type=host))
    assert doubted(imported, Claim.RECLAIMABLE, cluster) == tenants


def test_size_proves_nothing_that_verify_would_not(run):
    def fewest(**of_a):
        return api.size(NODES, run(*stock(**of_a)), pool="y", most=4).nodes

    assert (fewest(), fewest(**CHECK)) == (1, None)
