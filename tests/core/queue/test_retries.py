"""Retries: what runs again, and when."""

from bisect import insort
from collections import Counter
from random import Random

import pytest

from apportion.core.state.quota.history import Historian, retry_rates, retry_slot
from apportion.spec.model.lifecycle import Phase
from support.build import node, pod, policy
from support.ledger import Story

JOB = "a/job"
AGAIN, FAILS = Phase.PENDING, Phase.FAILED


def running(terms, more="", **fields):
    story = Story(f"classes: {{batch: {{{terms}}}}}\n{more}", lease=1000)
    story.start(JOB, 8, "batch", **fields)
    return story


def fail(story):
    story.fail(JOB)


def lose_node(story):
    story.leader.lose_node(story.now, "n")
    story.at(2000).tick()


def lose_lease(story):
    story.leader.tick(2000)


def evict(story, ending=Story.release):
    story.submit(urgent := f"ops/urgent-{story.fence(JOB)}", 8, priority=9)
    story.tick()
    ending(story, JOB)
    story.leader.cancel(story.now, urgent)


def time_out(story):
    story.leader.renew(5000, JOB, 1)
    story.at(5000).tick()
    story.release(JOB)


@pytest.mark.parametrize(
    ("end", "plain", "with_retries", "spent"),
    [
        (fail, FAILS, AGAIN, 1),
        (lose_node, AGAIN, AGAIN, 1),
        (lose_lease, AGAIN, AGAIN, 1),
        (evict, AGAIN, AGAIN, 0),
        (lambda story: evict(story, Story.fail), AGAIN, AGAIN, 0),
        (time_out, FAILS, FAILS, None),
    ],
    ids=["fails", "node", "lease", "evicted", "fails as it is evicted", "maximum runtime"],
)
def test_the_table_of_sequels(end, plain, with_retries, spent):
    stories = [
        running("", max_runtime=5000),
        running("retries: 2", max_runtime=5000),
        running("repeatable: false", max_runtime=5000),
        running("retries: 2", max_runtime=5000, repeatable=False),
    ]
    for story in stories:
        end(story)
    assert [story.phase(JOB) for story in stories] == [plain, with_retries, FAILS, FAILS]
    assert spent is None or stories[1].task(JOB).retried == spent


@pytest.mark.parametrize("retries", [0, 3])
def test_a_job_with_no_retry_left_fails_however_often_it_was_evicted(retries):
    story = running(f"retries: {retries}")
    for _ in range(retries + 1):
        evict(story)
        assert story.tick() == {JOB}
        story.fail(JOB)
        story.change_leader()
        story.tick()
    assert (story.phase(JOB), story.fence(JOB)) == (FAILS, 2 * (retries + 1))
    assert "`retries`" in story.leader.books.causes[JOB]


def test_a_cancelled_job_is_not_retried():
    story = running("retries: 3")
    story.leader.cancel(0, JOB)
    story.fail(JOB)
    assert story.phase(JOB) is Phase.CANCELLED


def test_a_job_that_is_not_repeatable_may_still_succeed_as_it_is_evicted():
    story = running("repeatable: false")
    evict(story, Story.finish)
    assert story.phase(JOB) is Phase.SUCCEEDED


def delays(more=""):
    story, found = running("retries: 6, retry_delay: 30, max_retry_delay: 200", more), []
    for _ in range(6):
        story.fail(JOB)
        found.append((back := story.task(JOB).retry_at) - story.now)
        assert story.at(back - 1).tick() == set()
        assert story.reasons() == {JOB: "backoff"}
        assert story.at(back).tick() == {JOB}
    return found


def test_the_delay_doubles_up_to_its_cap_less_a_seeded_jitter():
    first, other = delays(), delays("jitter_seed: 1")
    assert first == delays() != other
    for delay, full in zip(first + other, [30, 60, 120, 200, 200, 200] * 2, strict=True):
        assert full / 2 <= delay <= full
    assert len(set(first[3:])) > 1


def test_the_wait_for_aging_begins_when_the_delay_ends():
    story = running("retries: 1, retry_delay: 100", "aging: 20")
    story.fail(JOB)
    back = story.task(JOB).retry_at
    story.start("b/other", 8, max_runtime=500)
    story.at(back + 19).tick()
    assert story.phase(JOB) is Phase.PENDING
    story.at(back + 20).tick()
    assert story.phase(JOB) is Phase.PROMISED


def mass_failure(text, names, terms="retries: 1"):
    """When each comes back."""
    story = Story(f"classes: {{batch: {{{terms}}}}}\n{text}", node("n", 64))
    for name in names:
        story.submit(name, 1, "batch")
    story.tick()
    for name in names:
        story.release(name)
        story.change_leader()
    return [story.task(name).retry_at for name in names]


@pytest.mark.parametrize("terms", ["retries: 1", ""])
def test_the_restart_rate_staggers_a_mass_failure(terms):
    names = [f"{tenant}/{number}" for tenant in "ab" for number in range(3)]
    assert mass_failure("restart_rate: 2/m", names, terms) == [0, 0, 60, 60, 120, 120]


def test_jitter_spreads_jobs_that_fail_together():
    names = [f"a/{number}" for number in range(10)]
    assert len(set(mass_failure("", names, "retries: 1, retry_delay: 600"))) >= 8


def test_a_spent_budget_delays_its_own_branch_alone():
    text = "restart_rate: 1/10\ntenants: {lab: {retry_budget: 1/h}, a: {parent: lab}}"
    assert mass_failure(text, ["a/0", "lab/0", "b/0", "b/1"]) == [0, 3600, 10, 20]


def test_retries_that_their_budgets_put_off_still_keep_the_restart_rate():
    budgets = "".join(f"\n  {tenant}: {{retry_budget: 1/h}}" for tenant in "abcd")
    text = f"restart_rate: 2/m\ntenants:{budgets}"
    times = mass_failure(text, [f"{tenant}/{number}" for number in range(2) for tenant in "abcd"])
    assert Counter(times) == {0: 2, 60: 2, 3600: 2, 3660: 2}


def test_retries_that_the_restart_rate_puts_off_still_keep_their_budget():
    text = "restart_rate: 2/10m\ntenants: {a: {retry_budget: 1/m}}"
    assert mass_failure(text, ["b/0", "b/1", "a/0", "a/1"]) == [0, 0, 600, 660]


def test_a_gang_comes_back_together_as_one():
    story = Story("restart_rate: 2/h\nclasses: {batch: {retries: 1, retry_delay: 100}}")
    members = story.submit_gang("a/gang", 3, 1, "batch")
    story.start("a/single", 1, "batch")
    for now, name in enumerate([*members, "a/single"]):
        story.at(now).fail(name)
    (back,) = {story.task(name).retry_at for name in members}
    assert story.at(back - 1).tick() <= {"a/single"}
    assert story.at(back).tick() >= set(members)
    assert "a/single" in story.at(103).tick()


def test_one_member_rejoins_its_running_gang():
    story = Story("classes: {batch: {retries: 1, retry_delay: 100}}")
    first, second = story.submit_gang("a/gang", 2, 1, "batch")
    story.tick()
    story.fail(first)
    assert story.at(49).tick() == {second}
    assert story.at(100).tick() == {first, second}


def test_the_rest_of_a_gang_is_retried_after_a_member_has_succeeded():
    story = Story("classes: {batch: {retries: 1}}")
    done, *rest = story.submit_gang("a/gang", 3, 1, "batch")
    story.tick()
    story.finish(done)
    story.fail(*rest)
    assert story.tick() == set(rest)


@pytest.mark.parametrize("seed", range(5))
def test_any_bookings_keep_every_rate(seed):
    dice, now, booked = Random(seed), 0, {"": [], "a": [], "b": []}
    terms = policy("restart_rate: 3/7\ntenants: {a: {retry_budget: 2/50}, b: {retry_budget: 1/9}}")
    historian = Historian({}, terms)
    for _ in range(300):
        now, task = now + dice.choice((0, 0, 0, 1, 9)), pod(dice.choice("abc") + "/job")
        rates = list(retry_rates(historian.tenants.of(task), terms))
        slot = retry_slot(historian.history, rates, now)
        assert slot >= now
        historian.retried(task, now)
        for name, rate in rates:
            insort(times := booked[name], slot)
            assert all(b - a >= rate.per for a, b in zip(times, times[rate.count :], strict=False))
