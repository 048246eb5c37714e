"""Kueue's Configuration: fair sharing, the resources that count, and what else its manager does."""

from dataclasses import dataclass

from apportion.adapters.importing.bearing import (
    EVERY_CLAIM,
    OF_ACCESS,
    OF_ANY_EVICTION,
    Reach,
    nothing,
    on,
)
from apportion.adapters.importing.catalogue import NO_BEARING
from apportion.adapters.importing.cursor import Field
from apportion.adapters.importing.kueue.tree import Vertex
from apportion.spec.model.amounts import SLOTS
from apportion.spec.output.claims import OF_WAITS, Claim

_OF_THE_PROCESS = (
    *("namespace", "webhook", "leaderElection", "metrics", "health", "pprofBindAddress", "tls"),
    *("controller", "internalCertManagement", "clientConnection", "queueVisibility"),
    *("visibilityServer", "objectRetentionPolicies"),
)
_STRATEGIES = ("LessThanOrEqualToFinalShare", "LessThanInitialShare")

# The import follows these gates as they are by default.
_GATES_ON = (
    *("FlavorFungibility", "LendingLimit", "HierarchicalCohorts", "QuotaCheckStrategy"),
    *("FairSharingPreemptWithinNominal", "FairSharingPrioritizeNonBorrowing"),
    *("LocalQueueDefaulting", "PrioritySortingWithinCohort"),
)
_GATES_OFF = ("PriorityBoost", "PrioritizePreemptorWorkloads", "SchedulerLibraryIntegration")
# These only report, or act through fields that have findings of their own.
_IDLE_GATES = (
    *("TAS", "TopologyAwareScheduling", "MultiKueue", "AdmissionFairSharing", "KueueDRA"),
    *("DynamicResourceAllocation", "ConcurrentAdmission", "ConfigurableResourceTransformations"),
    *("Visibility", "Metric", "LocalQueueMetrics", "CustomMetricLabels", "TLSOptions"),
    *("UnadmittedWorkloads", "ObjectRetentionPolicies", "DisableWaitForPodsReady"),
    *("PartialAdmission", "ElasticJobs", "ReclaimablePods", "SparkApplicationIntegration"),
    *("ManagedJobsNamespaceSelector", "AssignQueueLabelsForPods", "ShortWorkloadNames"),
)
_THROUGH_QUEUES = nothing("every verdict assumes that work goes through the queues")


@dataclass(frozen=True)
class Settings:
    is_given: bool = False
    fair_sharing: bool = False
    excluded: tuple[str, ...] = ()
    ignores_undeclared: bool = False

    def excludes(self, resource: str) -> bool:
        """Kueue counts pods itself, after it has dropped what is excluded."""
        return resource != SLOTS and resource.startswith(self.excluded)


def read_configuration(root: Field | None, trees: list[Vertex]) -> Settings:
    if root is None:
        return Settings()
    root.belongs_to(each.tenant for each in trees)
    has_switches = root["apiVersion"].read(str, "").endswith("/v1beta1")
    for key in _OF_THE_PROCESS:
        root[key].exact(NO_BEARING)
    _report_managed_jobs(root)
    _report_pods_ready(root["waitForPodsReady"], has_switch=has_switches)
    _report_gates(root["featureGates"])
    if root["multiKueue"].value:
        reason = "it acts only through an admission check, which has its own finding"
        root["multiKueue"].unsupported("a policy is for one cluster", nothing(reason))
    if root["admissionFairSharing"].value:
        why = "LocalQueues are not ordered by their past use"
        root["admissionFairSharing"].unsupported(why, on(OF_WAITS))
    resources = root["resources"]
    _report_derived(resources, trees)
    excluded, strategy = resources["excludeResourcePrefixes"], resources["quotaCheckStrategy"]
    excluded.exact("quotas of these resources are left out")
    ignores = strategy.choice("BlockUndeclared", "IgnoreUndeclared") == "IgnoreUndeclared"
    strategy.exact(f"what a queue does not list gets {'no limit' if ignores else 'a limit of 0'}")
    return Settings(
        is_given=True,
        fair_sharing=_shares_fairly(root["fairSharing"], has_switch=has_switches),
        excluded=excluded.read(tuple[str, ...], ()),
        ignores_undeclared=ignores,
    )


def _is_on(section: Field, *, has_switch: bool) -> bool:
    """v1beta1 has `enable`. In v1beta2 a section is on by being there."""
    if not has_switch:
        return section.given
    is_on = section["enable"].read(bool, False)
    section["enable"].exact(f"it is {'on' if is_on else 'off'}")
    return is_on


def _shares_fairly(section: Field, *, has_switch: bool) -> bool:
    strategies = section["preemptionStrategies"]
    if not _is_on(section, has_switch=has_switch):
        strategies.exact("fair sharing is off")
        return False
    listed = tuple(each.choice(*_STRATEGIES) for each in strategies.each())
    if listed not in (_STRATEGIES, _STRATEGIES[:1], _STRATEGIES[1:]) and (listed or not has_switch):
        fix = f"list {' or '.join(_STRATEGIES)}, or both in that order"
        raise strategies.fault("Kueue does not start with these strategies", fix)
    for each in strategies.each():
        each.exact("it is a strategy of fair sharing")
    strategies.approximated(
        "fair sharing becomes `evict_for_share`: the same queues may evict the same borrowers, but"
        " only up to a fair share of each resource, where Kueue compares dominant shares",
        on(OF_WAITS | {Claim.PROGRESS}),
    )
    return True


def _report_managed_jobs(root: Field) -> None:
    unnamed = root["manageJobsWithoutQueueName"]
    if unnamed.read(bool, False):
        unnamed.unsupported(
            "a job that names no queue runs in its namespace's tenant, where Kueue would hold it",
            on(OF_ACCESS, Reach.ALL),
        )
    else:
        unnamed.exact("a job that names no queue runs in its namespace's tenant")
    for key in ("integrations", "managedJobsNamespaceSelector"):
        if root[key].value:
            why = "a pod belongs to the queue that it names, whatever its kind or namespace"
            root[key].unsupported(why, _THROUGH_QUEUES)


def _report_pods_ready(section: Field, *, has_switch: bool) -> None:
    is_on = _is_on(section, has_switch=has_switch)
    for key in ("timeout", "blockAdmission", "requeuingStrategy", "recoveryTimeout"):
        section[key].exact("it is a setting of waitForPodsReady")
    if is_on:
        section.unsupported(
            "a job whose pods are not ready in time is not evicted, and holds up no other",
            on(OF_WAITS | OF_ANY_EVICTION),
        )


def _report_gates(gates: Field) -> None:
    for name, gate in gates.entries().items():
        if name in (_GATES_ON if gate.read(bool) else _GATES_OFF):
            gate.exact("that is the default, which the import follows")
        elif name.startswith(_IDLE_GATES):
            gate.exact("by itself it changes no quota and no right of eviction")
        else:
            why = "the import follows Kueue's default gates"
            gate.unsupported(why, on(EVERY_CLAIM, fix="remove the gate, if it is not needed"))


def _report_derived(resources: Field, trees: list[Vertex]) -> None:
    """Kueue charges these to other resources than the pods ask for."""

    def covering(names: set[str]) -> list[str]:
        return [t.tenant for t in trees if any(names & each.covered() for each in t.subtree())]

    for each in resources["transformations"].each():
        source, outputs = each["input"].read(str), each["outputs"].entries()
        for output in outputs.values():
            output.exact("it is part of the transformation")
        for key in ("input", "strategy", "multiplyBy", "outputs"):
            each[key].exact("it is part of the transformation")
        why = f"a request for {source} counts as it is written"
        each.unsupported(why, on(EVERY_CLAIM, covering({source, *outputs})))
    for each in resources["deviceClassMappings"].each():
        name = each["name"].read(str)
        for key in ("name", "deviceClassNames", "sources"):
            each[key].exact("it is part of the mapping")
        why = f"claimed devices are not counted as {name}"
        each.unsupported(why, on(EVERY_CLAIM, covering({name})))
