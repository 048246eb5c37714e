"""Each change in examples/changes has the verdict that follows from the rules."""

import pytest

from apportion import api
from apportion.spec.output.verification import name_of
from support.paths import ROOT

CHANGES = ROOT / "examples" / "changes"
OTHER = "other-namespace"


def each(kind, class_name, *tenants):
    return {f"{kind}:{tenant}/{class_name}" for tenant in tenants}


LONGER_WAITS = each("no-longer-wait", "training", "vision", "speech", OTHER)
REFUTED = {
    # Weights only order the borrowers.
    "weight": set(),
    # 8 + 4 + 4 fits the pool of 16, and a lane kept out of the bounded pool adds to no bound.
    "new-service": set(),
    # Its lane makes every bound longer, which is only a note.
    "new-team": set(),
    # research only groups its children, and has no guarantee of its own to lose.
    "guarantee-cut": {"no-guarantee-lost:speech"},
    "accepted": {"no-guarantee-lost:speech"},
    # Either team can then hold so much that the other can only wait for it to end.
    "overcommitted": {"guarantees-fit:cluster"}
    | {"guarantee-reclaimable:vision", "guarantee-reclaimable:speech"},
    # What production borrows can now be reclaimed.
    "production-preemptible": {"expect:production-stays"}
    | each("no-new-victims", "production", "serving", "search", OTHER),
    # Production is not preemptible at any priority, but staging is.
    "priority-raised": each("no-new-victims", "staging", "serving", "search", OTHER),
    # Endless work gets no promise, and may not be in the pool where vision's now runs.
    "endless-training": LONGER_WAITS
    | {"running-work-within-limits:vision", "no-guarantee-lost:vision", "no-guarantee-lost:speech"},
    # Services can fill any node for ever, so no class that claims has a bound.
    "pool-opened": LONGER_WAITS
    | each("bounded-wait", "training", "vision", "speech", OTHER)
    | each("bounded-wait", "production", "serving", "search", OTHER)
    | each("bounded-wait", "staging", "serving", "search", OTHER)
    | each("bounded-wait", "(none)", OTHER)
    | each("bounded-wait", "system-cluster-critical", OTHER)
    | each("bounded-wait", "system-node-critical", OTHER),
    "longer-runtime": LONGER_WAITS,
    "limit-lowered": {"running-work-within-limits:vision"},
    "limit-raised": {"expect:vision-budget"},
    "kueue-quota-moved": {"no-guarantee-lost:speech"},
}


def load(name):
    path = CHANGES / f"{name}.yaml"
    return api.import_policy([path]) if name.startswith("kueue") else api.load_policy(path)


@pytest.fixture(scope="module")
def cluster():
    return api.load_cluster([CHANGES / "cluster.yaml"])


@pytest.mark.parametrize("name", ["base", "kueue-base"])
def test_the_base_is_proved(cluster, name):
    verification = api.verify(cluster, load(name))
    assert (verification.verdict, verification.warnings) == ("proved", ())


@pytest.mark.parametrize(("name", "refuted"), REFUTED.items(), ids=REFUTED)
def test_the_verdict_on_a_change(cluster, name, refuted):
    base = load("kueue-base" if name.startswith("kueue") else "base")
    verification = api.verify(cluster, base, load(name))
    failing = {name_of(r): r for r in verification.results if r.verdict != "proved"}
    assert failing.keys() == refuted
    assert all(failing[key].verdict == "refuted" and failing[key].fix for key in refuted)
    assert verification.verdict == ("refuted" if refuted and name != "accepted" else "proved")
    assert verification.warnings == ()


def test_every_change_is_tested_and_described():
    names = {path.stem for path in CHANGES.iterdir()} - {"cluster", "base", "kueue-base"}
    assert names == REFUTED.keys()
    readme = (CHANGES.parent / "README.md").read_text()
    assert [name for name in names if f"| `{name}` |" not in readme] == []
