import json
import shutil

import pytest
from msgspec.structs import replace

from apportion import api
from apportion.adapters.ledger import open_ledger
from apportion.cli.app import app
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import Node
from apportion.spec.model.constraints import CORDON
from apportion.spec.model.events import Evicted, EvictionReason, NodeChanged, NodeLost, Placed
from support.build import GPU
from support.samples.loan_story import POLICY, loan_story
from support.service.upgrade import OLD_LEDGER

TEXT = """\
No violation in 23 events and 5 scheduling passes.

Tenants, until 1970-01-01T02:20:30Z
  TENANT  JOBS  STARTS  EVICTED  LOANS  RESOURCE        HOURS  BORROWED
  a          2       2        1      2  nvidia.com/gpu  14.73     14.73
                                        cpu              1.84      1.84
  b          1       2                  nvidia.com/gpu   2.00
                                        cpu              1.00

Priorities
  PRIORITY  CLASS   TENANT  JOBS  STARTS  VICTIMS  TASK HOURS
         7  urgent  b          1       2        1        1.00
         1  batch   a          2       2                 1.84

Evictions, latest first
  TIME                  TASK     NODE  REASON   FOR       LOST
  1970-01-01T01:00:00Z  a/train  n     reclaim  b/pair-0   10m
"""


@pytest.fixture
def stored(tmp_path):
    def store(events):
        with open_ledger(path := tmp_path / "ledger") as ledger:
            ledger.append(ledger.take_over(), 0, events)
        return path

    return store


def test_the_text(stored, output_of):
    path = stored(loan_story())
    before = path.read_bytes()
    assert output_of("audit", "--state", path) == TEXT
    assert path.read_bytes() == before


def test_it_says_how_many_passes_it_could_not_replay(tmp_path, output_of):
    text = output_of("audit", "--state", shutil.copy(OLD_LEDGER, tmp_path))
    assert text.startswith(
        "No violation in 79 events and 6 scheduling passes.\n6 of the passes ran under earlier"
    )


def test_an_eviction_shows_the_budgets_that_it_overrode(stored, command):
    changes = {"reason": EvictionReason.FAIR_SHARE, "overrides": ("a/careful",)}
    events = [replace(e, **changes) if isinstance(e, Evicted) else e for e in loan_story()]
    assert "fair_share, overriding a/careful" in command("audit", "--state", stored(events)).stdout


def test_an_empty_ledger(stored, output_of):
    assert output_of("audit", "--state", stored([])).startswith("No violation in 0 events")


def test_a_window_in_json(stored, output_of):
    window = "--since", "1970-01-01", "--until", "1970-01-01T01:30:00+01:00"
    report = json.loads(output_of("audit", "--state", stored(loan_story()), "-o", "json", *window))
    assert [(each["tenant"], each["used"][GPU]) for each in report["tenants"]] == [("a", 8 * 1800)]
    assert (report["priorities"][0]["class"], report["evictions"]) == ("batch", [])


def test_a_violation_exits_1_and_names_stay_text(stored, command):
    forged = Placed(at=9000, task="a/never", node="n", after=(), until=None)
    done = command("audit", "--state", stored([*loan_story("a/\x1b[2Jtrain"), forged]))
    assert (done.returncode, done.stderr) == (1, "")
    assert "node_full" in done.stdout
    assert "a/\\x1b[2Jtrain" in done.stdout


def test_simulate_replays_the_exported_history(stored, output_of, dump, tmp_path):
    jobs, policy = tmp_path / "jobs.csv", tmp_path / "policy.yaml"
    policy.write_text("version: 1" + POLICY.replace("GPU", GPU))
    output_of("audit", "--state", stored(loan_story()), "--workload", jobs)
    assert jobs.read_text().splitlines() == [
        f"name,tenant,class,submit,duration,tasks,cpu,{GPU}",
        "a/train,a,batch,0,6000,1,1,8",
        "b/pair,b,urgent,3600,1800,2,1,2",
    ]
    assert "2 jobs" in output_of("simulate", jobs, "--cluster", dump({"n": 8}, {}), "-p", policy)


def test_the_nodes_of_the_default_ledger_are_a_cluster(stored, output_of, monkeypatch, tmp_path):
    late = Node("late", {"cpu": 1500, "memory": 2**30 + 1}, {"disk": "007"}, (CORDON,))
    more = NodeChanged(at=9000, node=late), NodeLost(at=9000, node="n")
    stored([*loan_story(), *more]).rename(tmp_path / "apportion.db")
    monkeypatch.chdir(tmp_path)
    output_of("audit", "--nodes", "now.yaml")
    assert api.load_cluster("now.yaml").nodes == {
        "late": Node("late", late.allocatable, late.labels)
    }

    (tmp_path / "policy.yaml").write_text("version: 1" + POLICY.replace("GPU", GPU))
    output_of(
        "audit", "--until", "1970-01-01T02:25:00Z", "--nodes", "n.json", "--workload", "j.csv"
    )
    assert list(api.load_cluster("n.json").nodes) == ["n"]
    assert "2 jobs" in output_of("simulate", "j.csv", "--cluster", "n.json", "-p", "policy.yaml")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--since", "yesterday"], "--since: 'yesterday' is not"),
        (["--until", "3d7d"], "--until: '3d7d' is not a duration"),
        (["--since", "1h", "--until", "2h"], "not before --until"),
        (["--workload", "ledger"], "would overwrite the ledger"),
        (["--workload", "absent/jobs.csv"], "cannot write there"),
        (["--nodes", "ledger"], "--nodes: that would overwrite the ledger"),
        (["--nodes", "out", "--workload", "out"], "also the --workload"),
        (["--state", "absent"], "No such file"),
    ],
)
def test_bad_flags_are_refused_and_lose_nothing(stored, monkeypatch, tmp_path, flags, message):
    before = stored(loan_story()).read_bytes()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        app(["audit", "--state", "ledger", *flags])
    assert (tmp_path / "ledger").read_bytes() == before
    assert not (tmp_path / "absent").exists()
