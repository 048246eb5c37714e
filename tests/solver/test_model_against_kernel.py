"""CP-SAT's model against the kernel, on the rules that the exhaustive search leaves out.

Those are affinity, spread, nominations, room kept for a guarantee, and promises. The best plan
for a list of jobs is found by putting every possible one to the kernel.
"""

from itertools import product
from unittest.mock import patch

import numpy as np
from hypothesis import event, given
from hypothesis import strategies as st

from apportion.core.commit.kernel import review
from apportion.core.reservations.keeper import keep_room
from apportion.core.state.draft import Draft, Start
from apportion.core.state.fold import fold
from apportion.solver.cpsat.queries import Query
from apportion.solver.placement.greedy import Greedy
from apportion.solver.preemption.layout import Scope
from apportion.solver.problem.costs import victims_of
from apportion.solver.problem.effort import Effort
from apportion.spec.model.constraints import HostPort
from support.build import cluster, node, plan, pod, spread, state, term
from support.examples import search

APPS = st.sampled_from(["web", "db"])
KEYS = st.sampled_from(["zone", "kubernetes.io/hostname"])
TERMS = st.tuples(st.builds(term, APPS, KEYS))
RULES = st.one_of(
    st.just({}),
    st.fixed_dictionaries({"affinity": TERMS}),
    st.fixed_dictionaries({"anti_affinity": TERMS}),
    st.fixed_dictionaries({"spread": st.tuples(st.builds(spread, APPS, KEYS))}),
    st.just({"host_ports": (HostPort(80),)}),
)
NODES = [node("n0", 3, zone="a"), node("n1", 2, zone="a"), node("n2", 3, zone="b")]
NAMES = st.sampled_from([each.name for each in NODES])
POLICY = """classes:
  young: {min_runtime: 500}
  firm: {max_runtime: 300}
  short: {max_runtime: 20}
  yielding: {yields: true, term: 100}
tenants: {a: {guarantee: {GPU: 3}}, b: {limit: {GPU: 5}}}
"""


def pods(prefix, most, **fields):
    common = st.fixed_dictionaries(
        {
            "tenant": st.sampled_from("ab"),
            "gpus": st.integers(1, 3),
            "age": st.sampled_from([0, 100, 200]),
            "class_name": st.sampled_from(["", "young", "firm", "short", "yielding"]),
            "labels": st.fixed_dictionaries({"app": APPS}),
            "rules": RULES,
            **fields,
        }
    )

    def named(drawn):
        return [
            pod(f"{each['tenant']}/{prefix}{n}", **{k: v for k, v in each.items() if k != "tenant"})
            for n, each in enumerate(drawn)
        ]

    return st.lists(common, min_size=2, max_size=most).map(named)


CLUSTERS = st.builds(
    lambda running, waiting: cluster(*NODES, *running, *waiting),
    pods(
        "r",
        4,
        on=NAMES,
        priority=st.integers(0, 1),
        terminating=st.sampled_from([False] * 5 + [True]),
    ),
    pods("w", 3, priority=st.integers(0, 2), nominated=st.sampled_from([None] * 8 + ["n0", "n2"])),
)
POLICIES = st.sampled_from([POLICY, POLICY + "aging: 150"])


def accepted_plans(built, pinned, jobs):
    candidates = [work for work in built.staying if built.is_evictable(work)]
    for nodes in product(range(len(NODES)), repeat=len(jobs)):
        for owners in product([None, *jobs], repeat=len(candidates)):
            starts = [
                Start(
                    job,
                    (place,),
                    tuple(v for v, o in zip(candidates, owners, strict=True) if o is job),
                )
                for job, place in zip(jobs, nodes, strict=True)
            ]
            if isinstance(review(built, pinned + starts), Draft):
                yield starts


@search(150, quick=40)
@given(CLUSTERS, POLICIES)
def test_what_the_model_proves_is_true_of_the_kernel(facts, text):
    built = state(fold(facts, keep_room(state(facts, text)).events), text)
    greedy = Greedy(built)
    jobs = [job for job in built.waiting if job not in greedy.draft.entries][:2]
    costs = [
        greedy.costs.of(victims_of(s)) for s in accepted_plans(built, greedy.draft.starts, jobs)
    ]
    scope = Scope(
        np.ones(len(NODES), dtype=bool), np.ones(len(greedy.candidates.works), dtype=bool)
    )
    answer = Query(greedy, jobs, scope).cheapest(Effort(60, 60), [])

    event(f"possible: {bool(costs)}, proved: {answer.proved}")
    # Only the delay that victims put on a job, beside a promise, is beyond the model.
    assert answer.proved or built.promises
    if answer.proved:
        found = None if answer.starts is None else greedy.costs.of(victims_of(answer.starts))
        assert found == min(costs, default=None)


@search(150, quick=40)
@given(CLUSTERS, POLICIES, st.booleans())
def test_no_proposal_is_refused_whole_or_by_neighbourhoods(facts, text, large):
    with patch("apportion.solver.improve.neighbourhoods._MOST_TASKS", 0 if large else 400):
        result = plan(facts, text)
    listed = sorted(entry.task for entry in (*result.placements, *result.pending))
    assert listed == sorted(name for name, task in facts.tasks.items() if not task.node)
