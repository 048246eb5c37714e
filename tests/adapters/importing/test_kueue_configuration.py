"""Kueue's Configuration, and its flavors' taints and tolerations."""

import pytest
import yaml

from apportion.adapters.importing import import_policy
from apportion.spec.errors import InputError
from apportion.spec.model.constraints import Toleration
from apportion.spec.output.claims import Claim
from support.kube.manifests import GPU, thing
from support.kube.queues import configuration, doubted, flavor, local, queue, said

STRATEGIES = {"preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]}
PREEMPTION = {"reclaimWithinCohort": "Any", "borrowWithinCohort": {"policy": "LowerPriority"}}
QUEUES = [
    flavor("any"),
    queue("a", cohortName="all", fairSharing={"weight": 3}, preemption=PREEMPTION),
    queue("b", cohortName="all"),
    queue("c", resource="cpu"),
    *(local(name, name) for name in "abc"),
]


def in_config_map(text):
    return thing("ConfigMap", "kueue-manager-config", data={"controller_manager_config.yaml": text})


@pytest.mark.parametrize("wrap", [dict, lambda tree: in_config_map(yaml.safe_dump(tree))])
@pytest.mark.parametrize(
    ("given", "is_on"),
    [
        (configuration(), False),
        (configuration(fairSharing=STRATEGIES), True),
        (configuration("v1beta1", fairSharing=STRATEGIES), False),
        (configuration("v1beta1", fairSharing={"enable": True}), True),
    ],
)
def test_fair_sharing(run, wrap, given, is_on):
    imported = run(*QUEUES, wrap(given))
    terms = imported.policy.tenants["a"]
    assert imported.policy.evict_for_share is is_on
    assert (terms.weight, terms.preempts_while_borrowing) == ((3, False) if is_on else (1, True))
    assert not doubted(imported, Claim.RECLAIMABLE)


@pytest.mark.parametrize(
    ("objects", "error"),
    [
        ([configuration(fairSharing={})], "does not start with these strategies"),
        ([configuration(), configuration(fairSharing=STRATEGIES)], "differs from its copy"),
        ([in_config_map("apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: [")], "cannot be read"),
    ],
)
def test_a_configuration_that_cannot_be_followed_is_refused(run, objects, error):
    with pytest.raises(InputError, match=error):
        run(*QUEUES, *objects)


def test_a_field_in_a_config_map_has_the_line_of_its_entry(tmp_path):
    text = yaml.safe_dump(in_config_map(yaml.safe_dump(configuration(novel=1))))
    (tmp_path / "map.yaml").write_text("\n" * 9 + text)
    (found,) = import_policy([tmp_path]).inexact
    assert (found.object, found.field, found.line) == ("Configuration", "novel", 12)


def test_an_excluded_resource_has_no_quota(run):
    excluding = configuration(resources={"excludeResourcePrefixes": ["nvidia.com"]})
    tenants = run(*QUEUES, excluding).policy.tenants
    assert (tenants["a"].guarantee, tenants["c"].limit) == (None, {"cpu": 4000})


def test_what_is_undeclared_may_be_ignored_and_is_then_never_taken_back(run):
    assert run(*QUEUES).policy.tenants["c"].limit[GPU] == 0
    imported = run(*QUEUES, configuration(resources={"quotaCheckStrategy": "IgnoreUndeclared"}))
    assert GPU not in imported.policy.tenants["c"].limit
    assert doubted(imported, Claim.RECLAIMABLE) == {"a", "b", "c"}


@pytest.mark.parametrize(
    ("fields", "claim", "tenants"),
    [
        ({"resources": {"transformations": [{"input": GPU}]}}, Claim.AT_MOST, {"all"}),
        ({"resources": {"transformations": [{"input": "a.io/b"}]}}, Claim.AT_MOST, set()),
        (
            {"resources": {"transformations": [{"input": "a.io/b", "outputs": {"cpu": 1}}]}},
            Claim.AT_MOST,
            {"c"},
        ),
        ({"waitForPodsReady": {"timeout": "5m"}}, Claim.NEVER_EVICTED, {"all", "c"}),
        ({"waitForPodsReady": {"timeout": "5m"}}, Claim.RECLAIMABLE, set()),
        ({"featureGates": {"LendingLimit": False}}, Claim.RECLAIMABLE, {"all", "c"}),
        ({"featureGates": {"LendingLimit": True, "TASProfileMixed": False}}, Claim.FIT, set()),
        ({"integrations": {"frameworks": ["batch/job"]}, "metrics": {"a": 1}}, Claim.FIT, set()),
        ({"novel": True}, Claim.FIT, {"all", "c"}),
    ],
)
def test_what_the_other_fields_bear_on(run, fields, claim, tenants):
    assert doubted(run(*QUEUES, configuration(**fields)), claim) == tenants


def test_a_flavors_tolerations_go_to_its_queues_and_its_other_taints_are_assumed(run):
    spec = {
        "tolerations": [
            {"key": "own", "value": "1", "effect": "NoSchedule"},
            {"operator": "Exists"},
        ],
        "nodeTaints": [
            {"key": "own", "value": "1", "effect": "NoSchedule"},
            {"key": "spot", "effect": "NoSchedule"},
            {"key": "soft", "effect": "PreferNoSchedule"},
        ],
    }
    imported = run(flavor("x", spec, type="x"), flavor("any"), queue("a", {"x": 1}), queue("b"))
    tenants = imported.policy.tenants
    assert [tenants[n].tolerations for n in "ab"] == [(Toleration("own", "1", "NoSchedule"),), None]
    assert imported.policy.assume_tolerated == ("spot",)
    assert "cannot grant *" in said(imported, "ResourceFlavor x", "spec.tolerations[1]")


def test_kueue_does_not_read_a_classes_preemption_policy(run):
    fields = {"value": 9, "preemptionPolicy": "Never", "globalDefault": True}
    policy = run(*QUEUES, thing("PriorityClass", "p", "scheduling.k8s.io/v1", **fields)).policy
    assert (policy.classes["p"].preempts, policy.tenants["all"].default_class) == (True, "p")
