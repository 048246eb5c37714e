"""The words that differ between those who read a dump, those who run `kube`, and `serve`."""

from typing import NamedTuple


class Vocabulary(NamedTuple):
    kubernetes: bool
    task: str
    job: str
    namespace: str
    source: str  # Where the nodes and the work are known from.


PLAN = Vocabulary(True, "pod", "pod", "namespace", "the input")
KUBE = PLAN._replace(source="the cluster")
SERVE = Vocabulary(False, "task", "job", "tenant", "the cluster")
