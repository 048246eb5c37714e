"""A scenario's cluster and jobs, as the leader is given them."""

from functools import cache

from msgspec.structs import replace

from apportion.core.state.state import State
from apportion.sim.scenarios.scenario import Scenario
from apportion.spec.model.amounts import SLOTS, add_to, is_device
from apportion.spec.model.cluster import Cluster, PriorityClass, Task
from apportion.spec.model.constraints import Constraints, Toleration
from apportion.spec.model.policy import Policy, owned_names
from apportion.spec.model.workload import Role, Submission
from apportion.spec.output.units import show_count, show_names, show_time


class ScenarioInputs:
    """The cluster starts empty, but for the room that the system's own pods take."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario, given, jobs = scenario, scenario.cluster, scenario.workload.jobs
        self._start = given.observed if scenario.start is None else scenario.start
        works = State(given, scenario.policy, given.observed).works.values()
        rooms = {name: dict(node.allocatable) for name, node in given.nodes.items()}
        for work in works:
            if work.system and (room := rooms.get(work.task.node or "")):
                add_to(room, {r: min(n, room[r]) for r, n in work.request.items() if r in room}, -1)
        roles = [role for job in jobs for role in job.all_roles]
        self._without_priority = {role.class_name for role in roles if role.priority is None}
        self.cluster = Cluster(
            nodes={name: replace(n, allocatable=rooms[name]) for name, n in given.nodes.items()},
            classes={
                **{role.class_name: PriorityClass(0) for role in roles if role.class_name},
                **scenario.workload.classes,
                **given.classes,
            },
            default_class=given.default_class,
        )
        self._left_out = sum(not work.system for work in works)
        # Equal jobs are told apart by nothing that no rule reads.
        self._labelled = any(_reads_labels(rules) for rules in {job.constraints for job in jobs})
        self._taints = {taint.key for node in given.nodes.values() for taint in node.taints}
        self._admitted = cache(self._with_tolerations)
        self._requests: dict[frozenset[tuple[str, int]], dict[str, int]] = {}

    def on_own_clock(self, policy: Policy) -> Policy:
        """With its maintenance windows in seconds from the start."""
        moved = (
            replace(window, start=window.start - self._start, end=window.end - self._start)
            for window in policy.maintenance
        )
        return replace(policy, maintenance=tuple(moved))

    def tasks(self, job: Submission) -> list[Task]:
        """The job's own, then those of its roles."""
        if job.size == 1:
            return [self._task(job, job.all_roles[0])]
        members = [task for role in job.all_roles for task in [self._task(job, role)] * role.tasks]
        return [
            replace(task, name=f"{task.name}[{member}]", gang=task.name)
            for member, task in enumerate(members)
        ]

    def _task(self, job: Submission, role: Role) -> Task:
        labels = {
            "apportion/job": job.name,
            "apportion/tenant": job.tenant,
            "apportion/class": role.class_name,
        }
        return Task(
            name=full_name(job),
            namespace=job.tenant,
            tenant=job.tenant,
            request=self._requests.setdefault(
                frozenset(role.request.items()), {**role.request, SLOTS: 1}
            ),
            labels=labels if self._labelled else {},
            constraints=self._admitted(job.constraints, *role.request),
            source=self._scenario.workload.source,
            class_name=role.class_name,
            priority=role.priority,
            opts_out=not role.preemptible,
            service=job.duration is None,
            max_runtime=role.max_runtime,
            grace=job.grace,
            repeatable=job.repeatable,
            budgets=() if job.disruption_budget is None else (full_name(job),),
        )

    def _with_tolerations(self, rules: Constraints, *resources: str) -> Constraints:
        """Admission adds one for each device that a pod asks for, and the policy names others."""
        keys = {
            *filter(is_device, resources),
            *self._scenario.policy.assume_tolerated,
        } & self._taints
        added = tuple(Toleration(key) for key in sorted(keys))
        return replace(rules, tolerations=(*rules.tolerations, *added)) if added else rules

    def notes(self) -> list[str]:
        scenario, notes = self._scenario, []
        if self._left_out:
            pods = show_count(self._left_out, "pod")
            notes.append(f"The cluster starts without its {pods}; only the system's own are kept.")
        if scenario.cluster.quotas or scenario.cluster.budgets:
            notes.append(
                "ResourceQuotas and disruption budgets are not simulated; a policy's limits are, "
                "and so are the workload's own budgets."
            )
        if any(
            each.maintenance for each in (scenario.policy, *(c.policy for c in scenario.changes))
        ):
            notes.append(
                f"For its maintenance windows, the run starts at {show_time(self._start)}; "
                "--start gives another time."
            )
        known = {"", *scenario.workload.classes, *scenario.cluster.classes}
        known.update(
            name for name, terms in scenario.policy.classes.items() if terms.priority is not None
        )
        unknown = self._without_priority - known
        unknown |= {each.default_class or "" for each in scenario.policy.tenants.values()} - known
        if unknown:
            notes.append(
                f"Nothing gives a priority to the class {show_names(sorted(unknown))}, so it is 0."
            )
        owned = owned_names(scenario.policy)
        if owned and (strangers := {job.tenant for job in scenario.workload.jobs} - owned):
            notes.append(
                f"The policy has no tenant {show_names(sorted(strangers))}, so such jobs have no "
                "guarantee and no limit."
            )
        return notes


def full_name(job: Submission) -> str:
    """Of its one task or its gang, and of its disruption budget."""
    return f"{job.tenant}/{job.name}"


def _reads_labels(rules: Constraints) -> bool:
    soft = rules.preferred_neighbours or rules.preferred_spread
    return bool(rules.affinity or rules.anti_affinity or rules.spread or soft)
