"""Random small clusters, policies and workloads, for setting `verify` against the simulator."""

from hypothesis import strategies as st
from msgspec.structs import replace

from apportion.spec.model.policy import ClassPolicy, Expectation, Policy, Rate, TenantPolicy
from apportion.spec.model.workload import Submission
from support.build import GPU, cluster, node

POOL_GPU = f"{GPU}@fast"
TENANTS = ("a", "b", "c")
CLASSES = ("one", "two", "three")
_TERMS = (
    ClassPolicy(),
    ClassPolicy(preempts=False),
    ClassPolicy(min_runtime=300),
    ClassPolicy(max_runtime=600),
    ClassPolicy(max_runtime=1200, preemptible=False),
    ClassPolicy(yields=True, term=300),
    ClassPolicy(max_runtime=600, opt_out=True),
    ClassPolicy(yields=True, term=300, opt_out=True),
    # A promise to permanent work is outside the assumptions.
    ClassPolicy(preemptible=False, claims=False),
)

clusters = st.lists(st.sampled_from([2, 4, 4]), min_size=2, max_size=3).map(
    lambda sizes: cluster(
        *(node(f"n{n}", gpus, tier="slow" if n else "fast") for n, gpus in enumerate(sizes))
    )
)
_classes = st.builds(replace, st.sampled_from(_TERMS), priority=st.sampled_from([0, 5, 9]))


def _amounts(least, most):
    keys = st.sampled_from([(), (GPU,), (GPU,), (GPU,), (POOL_GPU,), (GPU, POOL_GPU)])
    sizes = st.integers(least, most)
    return keys.flatmap(lambda chosen: st.fixed_dictionaries(dict.fromkeys(chosen, sizes)))


def _seldom(*values):
    return st.sampled_from([None] * 3 * len(values) + list(values))


_tenants = st.builds(
    TenantPolicy,
    parent=st.sampled_from([None, "org"]),
    guarantee=_amounts(1, 3).map(lambda amounts: amounts or None),
    limit=st.just({}) | _amounts(2, 6),
    lending_limit=st.sampled_from([{}, {}, {}, {GPU: 0}, {GPU: 1}]),
    eviction_budget=st.sampled_from([None] * 5 + [Rate(0, 3600)]),
    classes=st.none() | st.sets(st.sampled_from(CLASSES), min_size=1).map(sorted).map(tuple),
    default_class=_seldom(*CLASSES),
    pools=_seldom(("fast",)),
    one_pool_per_role=_seldom(True),
    reclaims=_seldom("never", "lower"),
    preempts_own=_seldom("never", "lower_or_newer"),
    preempts_while_borrowing=_seldom(False),
    max_victim_priority=_seldom(0, 5),
)
_parents = st.builds(
    TenantPolicy,
    namespaces=st.just(()),
    guarantee=st.none() | st.integers(2, 6).map(lambda n: {GPU: n}),
    limit=st.just({}) | _amounts(3, 8),
)
_who = {"tenant": st.sampled_from(TENANTS), "class_name": st.sampled_from(CLASSES)}
_gpus = st.builds(lambda key, n: {key: n}, st.sampled_from([GPU, POOL_GPU]), st.integers(1, 5))
_expectations = st.one_of(
    st.builds(Expectation, never_evicted=st.just(True), **_who),
    st.builds(Expectation, at_most=_gpus, tenant=_who["tenant"]),
    st.builds(Expectation, always_gets=_gpus, tenant=_who["tenant"]),
    st.builds(
        Expectation,
        starts_within=st.sampled_from([120, 300, 86_400]),
        request=st.integers(1, 2).map(lambda n: {GPU: n}),
        tasks=st.integers(1, 2),
        **_who,
    ),
)
_waiting = st.sampled_from(
    [(None, None), ("never", None), (300, "fast"), (300, "fast"), (300, None)]
)


@st.composite
def policies(draw):
    aging, pool = draw(_waiting)
    expected = draw(st.lists(_expectations, min_size=2, max_size=4))
    return Policy(
        aging=aging,
        bounded_pool=pool,
        max_deadline=draw(st.sampled_from([600, 1200])),
        reclaim_delay=draw(st.sampled_from([60, 600])),
        evict_for_share=draw(st.sampled_from([False, False, True])),
        priority_scope=draw(st.sampled_from(["global", "global", "tenant"])),
        pools={"fast": {"tier": "fast"}},
        classes={name: draw(_classes) for name in CLASSES},
        tenants={"org": draw(_parents), **{name: draw(_tenants) for name in TENANTS}},
        expect=tuple(replace(each, name=str(number)) for number, each in enumerate(expected)),
    )


@st.composite
def changes(draw):
    """A policy, and the same with one class or tenant drawn again."""
    old = draw(policies())
    if draw(st.booleans()):
        return old, replace(old, classes={**old.classes, draw(_who["class_name"]): draw(_classes)})
    return old, replace(old, tenants={**old.tenants, draw(_who["tenant"]): draw(_tenants)})


_jobs = st.builds(
    Submission,
    name=st.just(""),
    tenant=st.sampled_from([*TENANTS, "other-namespace"]),
    class_name=st.sampled_from(CLASSES),
    submit=st.integers(0, 40).map(lambda n: n * 10),
    duration=st.sampled_from([100, 500, None, None]),
    tasks=st.sampled_from([1, 1, 2]),
    request=st.sampled_from([{GPU: 1}, {GPU: 2}, {GPU: 1}, {GPU: 2}, {"cpu": 64_000}]),
    max_runtime=_seldom(600, 100_000),
    preemptible=st.sampled_from([True, True, True, False]),
    grace=st.sampled_from([30, 30, 30, 5000]),
)
workloads = st.lists(_jobs, min_size=8, max_size=16).map(
    lambda jobs: [replace(job, name=f"j{number}") for number, job in enumerate(jobs)]
)
