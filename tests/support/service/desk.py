"""The real loop and its metrics, on a cluster and a clock that a test sets."""

from prometheus_client.parser import text_string_to_metric_families

from apportion.core.state.fold import fold
from apportion.core.state.state import State
from apportion.service.loop import Loop
from apportion.service.metrics import Metrics
from support.build import NOW, policy


class Desk:
    """An adapter that commits whatever it is handed."""

    def __init__(self, facts, text="", **options):
        self.cluster, self.policy, self.now, self.cycles = facts, policy(text), NOW, 0
        self.metrics = Metrics()
        self.loop = Loop(self, self.metrics, clock=lambda: self.now, **options)

    def observe(self, now):
        return self.cluster and State(self.cluster, self.policy, now)

    def apply(self, outcome):
        self.cycles += 1
        self.cluster = fold(self.cluster, outcome.events, self.policy)
        return outcome

    def samples(self, name):
        families = text_string_to_metric_families(self.metrics.render().decode())
        return {
            tuple(value for _, value in sorted(sample.labels.items())): sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"apportion_{name}"
        }
