"""The results of `verify` for policies given as text."""

from apportion.sim.verification.verify import verify
from apportion.spec.output.verification import name_of
from support.build import cluster, node, policy

NODES = node("n1", 8), node("n2", 8)
SIXTEEN = cluster(*NODES)


def results(*texts, facts=SIXTEEN, **options):
    verification = verify(facts, *map(policy, texts), time_limit=600, **options)
    return {name_of(result): result for result in verification.results}


def failing(*texts, **options):
    found = results(*texts, **options).items()
    return {name: result.verdict for name, result in found if result.verdict != "proved"}
