"""A plan as text: the summary first, then tables that stay short on any cluster."""

from apportion.cli.plan.advice_text import write_defragment, write_demand
from apportion.cli.plan.pods_text import (
    write_evictions,
    write_promises,
    write_starts,
    write_waiting,
)
from apportion.cli.plan.summary_text import write_summary
from apportion.cli.plan.tenants_text import write_tenants
from apportion.cli.terminal.page import Page
from apportion.spec.model.policy import Policy
from apportion.spec.output.plan import Plan


def write_plan(page: Page, plan: Plan, policy: Policy, origin: str | None = None) -> None:
    write_summary(page, plan, policy, origin)
    write_tenants(page, plan.tenants)
    write_starts(page, plan.placements)
    write_evictions(page, plan.preemptions)
    write_promises(page, plan.pending)
    write_waiting(page, plan.pending)
    write_demand(page, plan.demand)
    write_defragment(page, plan.defragment)
