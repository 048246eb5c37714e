"""A number of nodes passes if a replay of the workload with it meets every objective."""

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from itertools import accumulate
from math import ceil

from apportion.proofs.policy.model.smt import Deadline
from apportion.sim import engine
from apportion.sim.metrics import measure
from apportion.sim.metrics.catalogue import METRICS
from apportion.sim.objectives import judge, read_goals
from apportion.sim.report import Run
from apportion.sim.scenarios.scenario import Scenario
from apportion.sim.sizing.by_policy import ample_for
from apportion.sim.sizing.node_group import NodeGroup
from apportion.sim.sizing.search import Outcome
from apportion.spec.model.amounts import SLOTS, Amounts
from apportion.spec.model.policy import Policy
from apportion.spec.model.workload import Workload
from apportion.spec.output.sizing import Failure
from apportion.spec.output.units import show_count, show_names

_RATIOS = ("fraction", "index")  # Such as utilisation, which idle nodes lower.
_ALL_START = "cluster:jobs-start"


class WorkloadJudge:
    patience = 2

    def __init__(
        self,
        group: NodeGroup,
        policy: Policy,
        workload: Workload,
        objectives: Sequence[str],
        most: int,
        clock: Deadline,
    ) -> None:
        self._group, self._policy, self._workload, self._clock = group, policy, workload, clock
        self._goals = read_goals(1, (), None, objectives)
        self.ample = 2 * _peak(workload, group.room) + ample_for(policy, group.room)
        self._top, self._run = min(most, max(self.ample, group.today)), cache(self._replay)

    def outcome(self, nodes: int) -> Outcome:
        run, failures, fewer_may_help = self._run(nodes), {}, True
        for goal in self._goals:
            for check in judge([goal], [run], 0, None, ran_out=True).checks:
                name = f"{check.subject}:{check.metric}{goal.comparison}{goal.bound_text}"
                if not check.passed:
                    failures[name] = Failure(name=name, verdict="missed", message=check.message)
                    fewer_may_help &= METRICS[goal.metric].unit in _RATIOS
        # Or too few nodes would meet an objective by leaving out the jobs that would miss it.
        left_out = _unstarted(run)
        if left_out and (lost := sorted(left_out - _unstarted(self._run(self._top)))):
            message = f"{show_names(lost)} would start only with more nodes"
            failures[_ALL_START] = Failure(name=_ALL_START, verdict="missed", message=message)
        note = f"{show_count(len(left_out), 'job')} never started: {show_names(sorted(left_out))}."
        return Outcome(
            failing=tuple(failures),
            explain=lambda names: [each for name, each in failures.items() if name in names],
            fewer_may_help=fewer_may_help,
            notes=(note,) * bool(left_out),
        )

    def _replay(self, nodes: int) -> Run:
        self._clock.left()
        cluster = self._group.cluster_with(nodes)
        scenario = Scenario(workload=self._workload, cluster=cluster, policy=self._policy)
        record = engine.run(scenario, check=self._clock.left)
        return measure(record, policy=None, scheduler="apportion")


def _unstarted(run: Run) -> set[str]:
    return {job.name for job in run.jobs if not job.attempts}


def _peak(workload: Workload, room: Amounts) -> int:
    """The most nodes in use at once, were each job started as it came, beside its like only."""
    steps: dict[int, Fraction] = defaultdict(Fraction)
    for job in workload.jobs:
        fits = [room.get(resource, 0) // amount for resource, amount in job.request.items()]
        if each := min([*fits, room.get(SLOTS, job.tasks)]):
            apart = job.constraints.anti_affinity or job.constraints.host_ports
            nodes = Fraction(job.tasks, 1 if apart else each)
            steps[job.submit] += nodes
            if job.duration is not None:
                steps[job.submit + job.duration + job.grace + 1] -= nodes
    return ceil(max(accumulate(steps[time] for time in sorted(steps)), default=0))
