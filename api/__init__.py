"""The public Python interface. Only the names in `__all__` are kept from release to release."""

from apportion.adapters.importing import Imported, import_policy
from apportion.adapters.kubernetes import cluster_from_objects, load_cluster
from apportion.adapters.policy.load import load_policy, parse_policy
from apportion.adapters.workloads import load_workload
from apportion.api.planning import explain, plan
from apportion.api.simulating import built_in_scenario, render_html, simulate
from apportion.api.sizing import size
from apportion.api.verifying import verify
from apportion.service.client.failover import ServiceError
from apportion.service.client.jobs import Client
from apportion.service.wire.jobs import Job, Submission
from apportion.sim.report import Simulation
from apportion.sim.scenarios.scenario import Outage, PolicyChange, Scenario
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.output.plan import Plan, Story
from apportion.spec.output.sizing import Sizing
from apportion.spec.output.verification import Verification

__all__ = [
    "Client",
    "Cluster",
    "Imported",
    "InputError",
    "Job",
    "Outage",
    "Plan",
    "Policy",
    "PolicyChange",
    "Scenario",
    "ServiceError",
    "Simulation",
    "Sizing",
    "Story",
    "Submission",
    "Verification",
    "built_in_scenario",
    "cluster_from_objects",
    "explain",
    "import_policy",
    "load_cluster",
    "load_policy",
    "load_workload",
    "parse_policy",
    "plan",
    "render_html",
    "simulate",
    "size",
    "verify",
]
