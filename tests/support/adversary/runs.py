"""Runs of the real cycle that heed ResourceQuotas, and stop as soon as the question is settled."""

from msgspec.structs import replace

from apportion.sim.engine import Engine
from apportion.sim.scenario_inputs import ScenarioInputs
from apportion.sim.scenarios.scenario import Scenario
from apportion.sim.schedulers.choice import scheduler
from apportion.spec.model.amounts import SLOTS
from apportion.spec.model.workload import Workload


class _WithQuotas(ScenarioInputs):
    """`simulate` leaves them out, since a cluster's record lacks their scopes. These have none."""

    def __init__(self, scenario):
        super().__init__(scenario)
        self.cluster = replace(self.cluster, quotas=scenario.cluster.quotas)

    def tasks(self, job):
        return [replace(task, quotas=self._charges(task)) for task in super().tasks(job)]

    def _charges(self, task):
        asked = {key if key == SLOTS else f"requests.{key}": n for key, n in task.request.items()}
        return {
            name: charge
            for name, hard in self.cluster.quotas.items()
            if name.startswith(f"{task.namespace}/")
            and (charge := {key: asked[key] for key in hard if key in asked})
        }


class _Settled(Exception):
    pass


class Runner:
    """Its `effort` is counted and not timed, so that a search is the same on any machine."""

    def __init__(self):
        self.runs = self.effort = 0

    def run(self, rules, jobs, until, *, awaited=(), passes=3000, quotas=True):
        """It ends early once all the `awaited` jobs have started, or after so many passes."""
        workload = Workload(jobs=tuple(sorted(jobs, key=lambda job: job.submit)))
        scenario = Scenario(
            workload=workload, cluster=rules.cluster, policy=rules.policy, until=until
        )
        inputs = _WithQuotas(scenario) if quotas and rules.cluster.quotas else None
        engine = Engine(scenario, scheduler("apportion", None), 0, None, inputs)
        record, names = engine.record, {job.name for job in awaited}

        def check():
            started = (job for job in record.jobs if job.attempts and job.submission.name in names)
            if record.cycles >= passes or (names and len(list(started)) == len(names)):
                raise _Settled

        try:
            engine.run(check)
        except _Settled:
            engine.stop()
        assert record.refused_proposals == 0, "the kernel refused a proposal"
        self.runs += 1
        self.effort += 2 + record.cycles + sum(job.submission.size for job in record.jobs) // 3
        return record
