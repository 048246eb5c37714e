"""Disruption budgets: how many more of their tasks may be stopped."""

from collections import Counter

from apportion.service.server.leader.office import Office


def declare(office: Office, budget: str) -> None:
    if budget not in office.books.cluster_of({}).budgets:
        office.leader.set_budget(office.now, budget, 0)


def refresh(office: Office) -> None:
    """A task is unavailable from when it must stop until it runs again. The strictest job rules."""
    most: dict[str, int] = {}
    unavailable: Counter[str] = Counter()
    for run in office.runs.budgeted.values():
        job, budget = run.submission, run.budget or ""
        most[budget] = min(most.get(budget, job.max_unavailable), job.max_unavailable)
        if run.progress.attempts and run.state != "running":
            unavailable[budget] += job.tasks
    stored = office.books.cluster_of({}).budgets if most else {}
    for budget, limit in most.items():
        if (allowed := max(0, limit - unavailable[budget])) != stored[budget]:
            office.leader.set_budget(office.now, budget, allowed)
            office.stirred = True
