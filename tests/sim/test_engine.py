import os
import subprocess
import sys
from unittest.mock import patch

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from apportion import api
from apportion.core.ledger.leader import Leader
from apportion.sim.engine import LOSS_NOTICED_AFTER, Engine, run
from apportion.sim.metrics import measure
from apportion.sim.scenarios.scenario import Outage, PolicyChange, Scenario
from apportion.sim.schedulers import choice
from apportion.spec.errors import InputError
from apportion.spec.model.workload import Role, Submission, Workload
from support.build import GPU, cluster, node, pod, policy
from support.examples import search

CLASSES = "classes: {low: {priority: 0}, high: {priority: 9}}\n"


def job(name, gpus=1, submit=0, duration=100, tenant="a", **fields):
    request = {GPU: gpus}
    return Submission(
        name=name, tenant=tenant, submit=submit, duration=duration, request=request, **fields
    )


def scenario(jobs, text="", nodes=(4,), **fields):
    facts = cluster(*(node(f"n{n}", gpus) for n, gpus in enumerate(nodes)))
    return Scenario(
        workload=Workload(jobs=tuple(jobs)), cluster=facts, policy=policy(text), **fields
    )


def play(*jobs, text="", **fields):
    record = run(scenario(jobs, text, **fields))
    assert record.refused_proposals == 0
    return {each.submission.name: each for each in record.jobs}


def spans(record):
    return [(each.start, each.end, each.outcome, each.lost) for each in record.attempts]


def test_a_job_starts_at_the_first_pass_that_has_room():
    jobs = play(job("first", 4, submit=3, duration=25), job("second", 4, submit=4))
    assert spans(jobs["first"]) == [(10, 35, "succeeded", 0)]
    assert spans(jobs["second"]) == [(40, 140, "succeeded", 0)]


def test_a_role_starts_with_its_job_and_counts_in_its_figures():
    gang = job("gang", 2, submit=10, roles=(Role(tasks=2, request={GPU: 1}),))
    record = run(scenario([job("first", duration=45), gang]))
    assert spans(record.jobs[1]) == [(50, 150, "succeeded", 0)]
    assert record.jobs[1].attempts[0].nodes == ("n0",) * 3
    figures = measure(record, policy=None, scheduler="apportion")
    assert figures.overall.billed[GPU] == pytest.approx(445 / 3600, abs=1e-4)
    assert [role.tasks for role in figures.jobs[1].roles] == [2]


@pytest.mark.parametrize(("launcher", "start"), [("low", 130), ("fixed", 1000)])
def test_one_protected_role_shields_its_gang(launcher, start):
    text = "classes: {low: {priority: 0}, high: {priority: 9}, "
    text += "fixed: {priority: 0, preemptible: false}}"
    gang = job("gang", 4, duration=1000, class_name="low", roles=(Role(launcher),))
    jobs = play(gang, job("urgent", submit=100, class_name="high"), text=text)
    assert jobs["urgent"].attempts[0].start == start


def test_a_gang_ends_at_the_first_deadline_of_any_role():
    gang = job("gang", 4, duration=1000, roles=(Role(max_runtime=100),))
    jobs = play(gang, job("next", 4, submit=1))
    assert (jobs["gang"].state, spans(jobs["gang"])) == ("failed", [(0, 130, "timed_out", 130)])
    assert jobs["next"].attempts[0].start == 130


def test_a_gang_stops_within_the_shortest_grace_of_its_tasks():
    text = "classes: {low: {priority: 0}, high: {priority: 9}, quick: {priority: 0, grace: 5}}"
    gang = job("gang", 4, duration=1000, class_name="low", roles=(Role("quick"),))
    jobs = play(gang, job("urgent", submit=100, class_name="high"), text=text)
    assert spans(jobs["gang"])[0] == (0, 105, "evicted", 105)


@pytest.mark.parametrize(("budget", "evictions"), [(0, 0), (1, 0), (2, 2), (None, 2)])
def test_a_disruption_budget_must_let_the_whole_gang_go_and_is_renewed(budget, evictions):
    gang = job("gang", 2, duration=1000, tasks=2, class_name="low", disruption_budget=budget)
    urgent = (job(f"u{at}", submit=at, class_name="high") for at in (100, 500))
    assert len(play(gang, *urgent, text=CLASSES)["gang"].attempts) == 1 + evictions


def test_a_disruption_budget_only_delays_a_reclaim():
    text = "reclaim_delay: 5m\ntenants: {b: {guarantee: {GPU: 4}}}"
    borrower = job("borrower", 4, duration=None, disruption_budget=0)
    jobs = play(borrower, job("owner", submit=100, tenant="b"), text=text)
    assert jobs["owner"].attempts[0].start == 430


def test_a_check_comes_before_each_pass_and_can_end_the_run():
    calls = []
    record = run(scenario([job("one")]), check=lambda: calls.append(None))
    assert len(calls) == record.cycles + 1
    with pytest.raises(StopIteration):
        run(scenario([job("one")]), check=iter([None]).__next__)


def test_a_victim_takes_its_grace_and_starts_again_from_nothing():
    jobs = play(
        job("long", 4, duration=1000, class_name="low", grace=25),
        job("urgent", 1, submit=200, class_name="high"),
        text=CLASSES,
    )
    assert spans(jobs["urgent"]) == [(230, 330, "succeeded", 0)]
    assert spans(jobs["long"]) == [(0, 225, "evicted", 225), (330, 1330, "succeeded", 0)]
    assert (jobs["long"].attempts[0].reason, jobs["long"].attempts[0].evicted_for) == (
        "priority",
        "urgent",
    )


@pytest.mark.parametrize("own", [True, False])
def test_a_victim_resumes_from_its_checkpoint(own):
    jobs = play(
        job("long", 4, duration=1000, class_name="low", grace=25, checkpoint=100 if own else None),
        job("urgent", 1, submit=200, class_name="high"),
        text=CLASSES if own else CLASSES.replace("priority: 0", "priority: 0, checkpoint: 100"),
    )
    assert spans(jobs["long"]) == [(0, 225, "evicted", 25), (330, 1130, "succeeded", 0)]


def test_a_reported_checkpoint_makes_an_old_job_the_cheaper_victim():
    jobs = play(
        job("old", 2, duration=5000, class_name="low", checkpoint=300),
        job("young", 2, submit=400, duration=5000, class_name="low"),
        job("urgent", 2, submit=620, class_name="high"),
        text=CLASSES,
    )
    assert [len(jobs[name].attempts) for name in ("old", "young")] == [2, 1]


def test_a_victim_that_ends_within_its_grace_has_succeeded():
    jobs = play(
        job("long", 4, duration=215, class_name="low"),
        job("urgent", submit=200, class_name="high"),
        text=CLASSES,
    )
    assert spans(jobs["long"]) == [(0, 215, "succeeded", 0)]
    assert jobs["long"].attempts[0].reason is None


def test_a_job_is_stopped_at_its_maximum_runtime():
    (record,) = play(job("slow", duration=900, max_runtime=95, grace=5)).values()
    assert (spans(record), record.state) == ([(0, 105, "timed_out", 105)], "failed")


def test_losing_one_node_costs_a_gang_its_attempt():
    outage = Outage(50, ("n1",), 450)
    (record,) = play(job("gang", 4, tasks=2), nodes=(4, 4), outages=(outage,)).values()
    assert spans(record) == [(0, 50, "lost", 50), (500, 600, "succeeded", 0)]


def test_lost_work_comes_back_only_once_its_loss_is_noticed():
    jobs = [job("j", 4, duration=1000)]
    first = play(*jobs, nodes=(4, 4))["j"].attempts[0].nodes
    record = play(*jobs, nodes=(4, 4), outages=(Outage(50, first),))["j"]
    assert record.attempts[1].start == 50 + LOSS_NOTICED_AFTER


def test_a_node_is_back_only_when_every_outage_is_over():
    outages = (Outage(0, ("n0",), 100), Outage(50, ("n0",), 150))
    assert play(job("j"), outages=outages)["j"].attempts[0].start == 200


def test_failures_spend_retries_until_none_is_left():
    text = "classes: {low: {priority: 0, retries: 1}}"
    jobs = play(
        job("once", class_name="low", failures=1),
        job("twice", class_name="low", failures=2),
        text=text,
    )
    assert [each.outcome for each in jobs["once"].attempts] == ["failed", "succeeded"]
    assert (jobs["twice"].state, len(jobs["twice"].attempts)) == ("failed", 2)
    assert "2 attempts" in jobs["twice"].cause


def test_a_refusal_and_an_endless_wait_each_give_their_cause():
    jobs = play(job("huge", 9), job("late", submit=1), text="tenants: {a: {max_pending: 1}}")
    assert (jobs["huge"].state, jobs["huge"].cause.partition(":")[0]) == ("pending", "shape")
    assert (jobs["late"].state, "max_pending" in jobs["late"].cause) == ("refused", True)


def test_a_policy_change_binds_from_its_time():
    change = PolicyChange(300, policy("tenants: {a: {limit: {GPU: 4}}}"))
    jobs = play(job("j", 2), text="tenants: {a: {limit: {GPU: 1}}}", changes=(change,))
    assert jobs["j"].attempts[0].start == 300


def test_a_promise_is_recorded_and_kept():
    small = [
        job(f"s{n}", submit=n * 20, duration=90, max_runtime=100, tenant="b") for n in range(40)
    ]
    text = "aging: 60\nclasses: {small: {priority: 0, claims: false}}"
    small = [msgspec.structs.replace(each, class_name="small") for each in small]
    large = play(*small, job("large", 4, submit=5), text=text)["large"]
    (promise,) = large.promises
    assert promise.outcome == "kept"
    assert 65 < large.attempts[0].start <= promise.start_by < 300


def promised(*later):
    """`b` is promised the node for when `a` ends."""
    jobs = [job("a", 4, duration=500, max_runtime=500), job("b", 4, submit=1, tenant="b")]
    return scenario(jobs, "aging: 60", changes=tuple(PolicyChange(200, policy(t)) for t in later))


def outcomes(record):
    return [promise.outcome for promise in record.jobs[1].promises]


def test_a_promise_that_a_new_limit_rules_out_is_withdrawn_and_not_missed():
    record = run(promised("aging: 60\ntenants: {b: {limit: {GPU: 2}}}"))
    assert outcomes(record) == ["withdrawn"]
    assert "tenant b" in record.jobs[1].promises[0].cause


@pytest.mark.parametrize(("until", "outcome"), [(400, "open"), (700, "missed"), (2000, "missed")])
def test_a_promise_is_missed_if_its_time_passes_in_silence(until, outcome):
    class Sleeper(Engine):
        def _pass_by(self, time):
            super()._pass_by(time if time < 300 else max(time, 1000))

    late = msgspec.structs.replace(promised(), until=until)
    record = Sleeper(late, choice.scheduler("apportion", None), 0, None).run()
    assert outcomes(record)[0] == outcome


def test_a_misspelt_class_gets_a_note(tmp_path):
    file = tmp_path / "jobs.csv"
    file.write_text("name,class,submit,duration,cpu\na,high,0,5,1\nb,hihg,0,5,1\n")
    misspelt = msgspec.structs.replace(scenario([], CLASSES), workload=api.load_workload(file))
    assert run(misspelt).notes == ("Nothing gives a priority to the class hihg, so it is 0.",)


def test_a_run_ends_at_until_and_leaves_out_later_jobs():
    jobs = play(job("endless", duration=None), job("later", submit=501), until=500)
    assert {name: spans(each) for name, each in jobs.items()} == {
        "endless": [(0, 500, "running", 0)]
    }


def test_jobs_that_take_turns_for_ever_end_the_run_with_a_note():
    text = "aging: 1h\nclasses: {c: {priority: 0, yields: true, term: 1h}}"
    jobs = [job(name, 4, tenant=name, duration=3 * 3600, class_name="c") for name in "ab"]
    record = run(scenario(jobs, text))
    assert "no job had finished for 1d" in record.notes[-1]
    assert all(len(each.attempts) > 5 for each in record.jobs)


def test_the_systems_own_pods_keep_their_room_and_other_pods_do_not():
    facts = cluster(node("n", 4), pod("sys/d", 1, on="n", immovable=True), pod("a/p", 2, on="n"))
    record = run(Scenario(workload=Workload(jobs=(job("j", 3),)), cluster=facts))
    assert (record.nodes["n"].allocatable[GPU], record.jobs[0].state) == (3, "succeeded")
    assert "without its 1 pod" in record.notes[0]


def test_a_name_that_clashes_with_a_gangs_member_is_bad_input():
    with pytest.raises(InputError, match="another job"):
        play(job("g", tasks=2), job("g[1]"))


def test_the_same_seed_gives_the_same_bytes_in_any_process():
    code = (
        "import msgspec, sys; from apportion.sim import engine;"
        "from apportion.sim.scenarios.built_in import BUILT_IN;"
        "flood = msgspec.structs.replace(BUILT_IN['flood'].build(3), until=9000);"
        "sys.stdout.buffer.write(msgspec.json.encode(engine.run(flood).jobs, enc_hook=str))"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": salt}
        )
        for salt in "12"
    }
    assert len(outputs) == 1
    assert b'"evicted"' in outputs.pop()


RULES = (
    "",
    "half_life: 200",
    "aging: 50",
    "aging: 90\nborrow_for: 70",
    "borrow_for: 40\nvictim_cost: work",
)
TERMS = """
classes:
  low: {priority: 0, cooldown: 45, min_runtime: 35, retries: 1, retry_delay: 50}
  firm: {priority: 0, preemptible: false, max_runtime: 120}
  high: {priority: 9, max_runtime: 200}
tenants:
  a: {guarantee: {GPU: 3}, eviction_budget: 2/150}
  b: {guarantee: {GPU: 4}, limit: {GPU: 7}}
"""


@st.composite
def crowds(draw):
    """On one node, where packing has no say. Many jobs are equal, so that some are hidden."""
    kinds = st.fixed_dictionaries(
        {
            "tenant": st.sampled_from("abc"),
            "class_name": st.sampled_from(("low", "low", "firm", "high")),
            "gpus": st.sampled_from((1, 1, 2, 3)),
            "tasks": st.sampled_from((1, 1, 2)),
        }
    )
    jobs = []
    for kind in draw(st.lists(kinds, min_size=2, max_size=4)):
        submit = draw(st.integers(0, 150))
        for duration in draw(st.lists(st.integers(20, 300), min_size=3, max_size=7)):
            failures = int(duration % 5 == 0)
            jobs.append(
                job(
                    f"j{len(jobs):02}",
                    submit=submit,
                    duration=duration,
                    failures=failures,
                    grace=15,
                    **kind,
                )
            )
    jobs.sort(key=lambda each: each.submit)
    return scenario(jobs, draw(st.sampled_from(RULES)) + TERMS, nodes=(8,), until=700)


class Plodder(Engine):
    """It makes every pass, and looks at every job in each."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        leader = self._leader
        leader.tick = lambda *given, abridged: Leader.tick(leader, *given)

    def _make_pass(self):
        super()._make_pass()
        self._pass_by(self._now)


@search(25, quick=6)
@given(crowds())
def test_skipping_passes_and_hiding_jobs_changes_nothing(crowd):
    plain = Plodder(crowd, choice.scheduler("apportion", None), 0, None).run()
    assert run(crowd).jobs == plain.jobs
    assert plain.refused_proposals == 0


def test_a_search_by_neighbourhoods_needs_no_clock():
    jobs = [job(f"a{n}", 2, class_name="low") for n in range(4)]
    jobs += [job(f"b{n}", 2, submit=50, class_name="high") for n in range(2)]
    with patch("apportion.solver.improve.improver.whole_scope", return_value=None):
        record = run(scenario(jobs, CLASSES, nodes=(4, 4)), time_limit=1)
    assert sum(each.outcome == "evicted" for j in record.jobs for each in j.attempts) == 2


def test_a_larger_budget_can_be_given():
    jobs = [job("a1", 3), job("a2", 3), job("b", 2, submit=50, class_name="high", tasks=2)]
    record = run(scenario(jobs, CLASSES, nodes=(4, 4)), time_limit=1)
    assert sum(each.outcome == "evicted" for j in record.jobs for each in j.attempts) == 1


def test_a_gang_takes_what_a_limit_on_one_pool_allows_and_the_rest_elsewhere():
    text = "pools: {p: {kubernetes.io/hostname: n0}}\ntenants: {a: {limit: {GPU@p: 3}}}"
    jobs = play(job("gang", tasks=7), text=text, nodes=(4, 4))
    assert sorted(jobs["gang"].attempts[0].nodes) == ["n0"] * 3 + ["n1"] * 4
