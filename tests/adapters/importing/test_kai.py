"""KAI's queues."""

from fractions import Fraction

import pytest

from apportion import api
from apportion.spec.errors import InputError
from apportion.spec.output.claims import Claim
from support import build
from support.kube.manifests import GPU, thing
from support.kube.queues import doubted, kai, said, volcano

NODE = build.node("n", 8)


def teams(of_both=None, **of_a):
    return [
        kai("dept", -1, **of_both or {}),
        kai("a", **{"gpus": 2, "parentQueue": "dept", **of_a}),
        kai("b", 2, parentQueue="dept"),
    ]


def test_amounts_are_in_gpus_millicores_and_megabytes(run):
    resources = {"cpu": {"quota": 1500, "limit": 4000}, "memory": {"quota": 2000, "limit": -1}}
    tenants = run(*teams(most=6, weight=2.5, resources=resources)).policy.tenants
    own = tenants["a"]
    assert own.guarantee == {GPU: 2, "cpu": 1500, "memory": 2 * 10**9}
    assert (own.limit, own.weight) == ({GPU: 6, "cpu": 4000}, Fraction(5, 2))
    assert (tenants["b"].guarantee, tenants["b"].limit) == ({GPU: 2}, {})
    assert (own.parent, own.queues, tenants["dept"].queues) == ("dept", ("a",), ())


def test_a_limit_that_is_left_out_is_zero(run):
    imported = run(kai("a", 2, resources={"cpu": {"quota": 1000}}))
    assert imported.policy.tenants["a"].limit == {"cpu": 0}


@pytest.mark.parametrize(("class_name", "starts"), [("", 8), ("train", 8), ("inference", 2)])
def test_only_preemptible_work_goes_over_the_quota(run, class_name, starts):
    pods = (build.pod(f"ml/p{n}", 1, queue="a", class_name=class_name) for n in range(8))
    assert len(api.plan(build.cluster(NODE, *pods), run(*teams()).policy).placements) == starts


def test_what_is_over_the_quotas_is_shared_by_weight(run):
    running = (build.pod(f"ml/b{n}", 1, on="n", queue="b") for n in range(8))
    waiting = (build.pod(f"ml/a{n}", 1, queue="a") for n in range(8))
    plan = api.plan(build.cluster(NODE, *running, *waiting), run(*teams(weight=3)).policy)
    assert len(plan.placements) == 2 + 3


def test_any_class_from_100_up_is_not_preemptible(run):
    own = (thing("PriorityClass", f"p{n}", "scheduling.k8s.io/v1", value=n) for n in (99, 100))
    classes = run(*teams(), *own).policy.classes
    assert [n for n, c in classes.items() if not c.preemptible] == ["inference", "build", "p100"]


def test_a_minimum_runtime_is_kept_only_if_all_queues_have_it(run):
    both = {"preemptMinRuntime": "1m30s", "reclaimMinRuntime": "90s"}
    assert run(*teams(both)).policy.classes["train"].min_runtime == 90
    assert run(*teams(**both)).policy.classes["train"].min_runtime == 0
    with pytest.raises(InputError, match="is not a duration"):
        run(*teams(preemptMinRuntime="1d"))


@pytest.mark.parametrize(
    ("objects", "claim", "tenants"),
    [
        (teams(), Claim.RECLAIMABLE, set()),
        (teams(), Claim.NO_NEW_VICTIMS, set()),
        (teams(), Claim.NEVER_EVICTED, {"a", "b"}),
        (teams(gpus=-1), Claim.RECLAIMABLE, {"b"}),
        (teams(gpus=-1, most=4), Claim.RECLAIMABLE, set()),
        (teams(gpus=1.5), Claim.FIT, {"a"}),
        (teams(resources={"cpu": {"quota": 0, "limit": -1}}), Claim.RECLAIMABLE, {"a"}),
        (teams(reclaimMinRuntime="5m"), Claim.RECLAIMABLE, {"b"}),
        (teams(preemptMinRuntime="5m"), Claim.RECLAIMABLE, set()),
        (teams(weight=0), Claim.NO_NEW_VICTIMS, {"a", "b"}),
        (teams(priority=200), Claim.NO_NEW_VICTIMS, {"a", "b"}),
        (teams(priority=200), Claim.RECLAIMABLE, set()),
    ],
)
def test_what_differs_from_kai_bears_on(run, objects, claim, tenants):
    assert doubted(run(*objects), claim) == tenants


def test_plain_queues_are_proved(run):
    assert api.verify(build.cluster(NODE), run(*teams())).verdict == "proved"


@pytest.mark.parametrize(("parent", "why"), [("gone", "lacks the queue"), ("a", "cycle")])
def test_a_queue_without_its_parent_runs_nothing(run, parent, why):
    imported = run(kai("a", 2, parentQueue=parent))
    assert imported.policy.tenants["a"].limit == {"pods": 0}
    assert why in said(imported, "Queue a", "spec.parentQueue")


def test_volcanos_queue_of_the_same_name_is_another(run):
    assert list(run(kai("a", 1), volcano("a")).policy.tenants) == ["a", "kai/a"]
