"""Disruption budgets: how many more of their tasks may be stopped."""

from collections import Counter

from apportion.service.server.leader.server_state import ServerState


def declare(server: ServerState, budget: str) -> None:
    if budget not in server.books.cluster_of({}).budgets:
        server.leader.set_budget(server.now, budget, 0)


def refresh(server: ServerState) -> None:
    """A task is unavailable from when it must stop until it runs again. The strictest job rules."""
    most: dict[str, int] = {}
    unavailable: Counter[str] = Counter()
    for run in server.runs.budgeted.values():
        job, budget = run.submission, run.budget or ""
        most[budget] = min(most.get(budget, job.max_unavailable), job.max_unavailable)
        if run.progress.attempts and run.state != "running":
            unavailable[budget] += job.tasks
    stored = server.books.cluster_of({}).budgets if most else {}
    for budget, limit in most.items():
        if (allowed := max(0, limit - unavailable[budget])) != stored[budget]:
            server.leader.set_budget(server.now, budget, allowed)
            server.needs_cycle = True
