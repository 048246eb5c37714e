from hypothesis import given
from hypothesis import strategies as st

from apportion.core.reservations.calendar import Calendar, Span
from apportion.core.reservations.witness import find_place
from apportion.solver.scout import EarliestScout
from support.build import NOW, cluster, node, pod, state
from support.examples import repeatable

HOSTS = st.sampled_from([0, 1])
BOOKINGS = st.tuples(HOSTS, st.integers(1, 3), st.integers(0, 12), st.integers(1, 9))


@repeatable(150)
@given(st.lists(BOOKINGS, max_size=7), st.integers(1, 4), st.none() | st.integers(1, 5))
def test_no_earlier_second_would_do(bookings, gpus, runtime):
    others = [pod(f"a/b{n}", size) for n, (_, size, _, _) in enumerate(bookings)]
    facts = cluster(
        node("n0", 4), node("n1", 3), *others, pod("a/p", gpus, max_runtime=runtime, grace=0)
    )
    built = state(facts, "tick: 1\ntenants: {a: {limit: {GPU: 6}}}")
    calendar, job = Calendar(built), built.job_of[built.works["a/p"]]
    for other, (host, _, begin, length) in zip(others, bookings, strict=True):
        calendar.book([Span(built.works[other.name], host, NOW + begin, NOW + begin + length)])
    earliest = next(due for due in range(NOW, NOW + 30) if find_place(calendar, job, due))
    assert EarliestScout(60)(calendar, job).due == earliest
