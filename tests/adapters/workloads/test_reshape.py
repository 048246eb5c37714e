from collections import Counter
from fractions import Fraction

import pytest

from apportion.adapters.workloads import (
    assign_tenants,
    compress_arrivals,
    parse_workload,
    repeat,
    sample_nodes,
    spread_over,
)
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import Cluster, Node, Task

THREE = parse_workload("name,submit,duration,spread\na,0,50,zone\nb,10,50,\nc,100,50,\n")
CLUSTER = Cluster(
    nodes={name: Node(name, {}) for name in "abcdef"},
    tasks={name: Task(name=name, namespace="x", request={}, node=name) for name in "abcdef"},
)


def test_compression_divides_arrivals_and_keeps_durations():
    jobs = compress_arrivals(THREE, Fraction(3, 2)).jobs
    assert [(job.submit, job.duration) for job in jobs] == [(0, 50), (6, 50), (66, 50)]


def test_copies_follow_one_another():
    jobs = repeat(THREE, 2).jobs
    assert [job.name for job in jobs] == ["a", "b", "c", "a~2", "b~2", "c~2"]
    assert [job.submit for job in jobs] == [0, 10, 100, 150, 160, 250]
    assert len({job.name for job in repeat(repeat(THREE, 3), 3).jobs}) == 27


def test_tenants_follow_their_weights_and_the_seed():
    many, weights = repeat(THREE, 1000), {"big": Fraction(3, 2), "small": Fraction(1, 2)}
    assigned = assign_tenants(many, weights, 1)
    assert Counter(job.tenant for job in assigned.jobs)["big"] == pytest.approx(2250, abs=75)
    assert assigned == assign_tenants(many, dict(reversed(weights.items())), 1)
    assert assigned != assign_tenants(many, weights, 2)


def test_a_draw_is_the_sha256_of_seed_and_name():
    # As sha256sum prints them, the digests of 1:a, 1:b and 1:c begin with these digits.
    tenants = dict.fromkeys("0123456789abcdef", Fraction(1))
    assert "".join(job.tenant for job in assign_tenants(THREE, tenants, 1).jobs) == "46b"


def test_spread_follows_a_job_to_its_new_tenant():
    job = assign_tenants(THREE, {"lab": Fraction(1)}, 0).jobs[0]
    assert job.constraints.spread == (spread_over("zone", "lab", ""),)


def test_a_sample_keeps_only_the_tasks_of_its_nodes():
    sample = sample_nodes(CLUSTER, 3, 1)
    assert "".join(sample.nodes) == "".join(sample.tasks) == "adf"
    assert sample.nodes.keys() < sample_nodes(CLUSTER, 4, 1).nodes.keys()


@pytest.mark.parametrize(
    ("function", "arguments", "words"),
    [
        (compress_arrivals, (THREE, Fraction(0)), "above 0"),
        (compress_arrivals, (THREE, Fraction(1, 10**9)), "limit of 36500d"),
        (assign_tenants, (THREE, {}, 0), "no tenant"),
        (assign_tenants, (THREE, {"a": Fraction(0)}, 0), "'a' has the weight 0"),
        (repeat, (THREE, 0), "1 or more"),
        (repeat, (THREE, 10**12), "more tasks than"),
        (sample_nodes, (CLUSTER, 7, 0), "has 6 nodes"),
        (sample_nodes, (CLUSTER, 0, 0), "at least one"),
    ],
)
def test_bad_arguments(function, arguments, words):
    with pytest.raises(InputError, match=words):
        function(*arguments)
