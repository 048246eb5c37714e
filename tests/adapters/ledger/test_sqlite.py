import random
import resource
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from apportion.adapters.ledger import open_ledger
from apportion.core.ledger.leader import Leader
from apportion.core.ledger.store import StoreError
from apportion.spec.errors import InputError
from support.service.ledger_cases import LedgerCases, notes

WRITER = """
import itertools, sys
from apportion.adapters.ledger import open_ledger
from apportion.core.ledger.leader import Leader
ledger = open_ledger(sys.argv[1])
leader = Leader(ledger, 0, 60, epoch=ledger.claim())
for n in itertools.count():
    with leader.batch():
        leader.put(0, "first", str(n), b"")
        leader.put(0, "second", str(n), b"")
    print(n, flush=True)
"""


@pytest.fixture
def place(tmp_path):
    return tmp_path / "a ledger?#%41.db"


@pytest.fixture
def sql(place):
    def run(statement):
        with closing(sqlite3.connect(place, isolation_level=None)) as connection:
            return connection.execute(statement).fetchall()

    return run


@pytest.fixture
def contents(tmp_path):
    """The index of the log is only shared memory."""
    return lambda: {
        each.name: (each.read_bytes(), each.stat().st_mode)
        for each in tmp_path.iterdir()
        if not each.name.endswith("-shm")
    }


@contextmanager
def live_writer(place):
    with subprocess.Popen([sys.executable, "-c", WRITER, place], stdout=subprocess.PIPE) as process:
        try:
            acknowledged = [process.stdout.readline() for _ in range(30)]
            yield acknowledged
        finally:
            process.kill()
        acknowledged += process.stdout.readlines()


class TestSqlite(LedgerCases):
    pass


def test_a_killed_leader_loses_nothing_acknowledged_and_is_replaced_at_once(place):
    with live_writer(place) as acknowledged:
        ledger = open_ledger(place)
        assert ledger.claim(silence=0) is None
        with open_ledger(place, read_only=True) as reader:
            assert len(reader.read()) > 60
    with ledger:
        records = Leader(ledger, 0, 60, epoch=ledger.claim()).books.records
    assert records["first"] == records["second"]
    assert {line.decode().strip() for line in acknowledged} <= records["first"].keys()


def test_a_refused_ledger_keeps_even_the_log_of_a_crash(place, contents):
    with live_writer(place):
        pass
    crash = "import os, sqlite3, sys; c = sqlite3.connect(sys.argv[1], isolation_level=None)\n"
    crash += "c.execute('UPDATE apportion_format SET version = 9'); os._exit(0)"
    subprocess.run([sys.executable, "-c", crash, place], check=True)
    before = contents()
    assert before[f"{place.name}-wal"][0]
    with pytest.raises(InputError, match="has format 9"):
        open_ledger(place)
    assert contents() == before


def test_a_log_without_its_file_is_not_a_new_ledger(place, contents):
    with live_writer(place):
        pass
    place.unlink()
    before = contents()
    with pytest.raises(InputError, match="only its write-ahead log"):
        open_ledger(place)
    assert contents() == before


def test_a_full_disk_acknowledges_nothing_and_the_leader_goes_on(place):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with open_ledger(place) as ledger:
        leader = Leader(ledger, 0, 60)
        leader.put(0, "job", "kept", b"")
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
        try:
            with pytest.raises(StoreError), leader.batch():
                leader.put(1, "job", "lost", random.Random(0).randbytes(400_000))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        leader.reload(2)
        leader.put(2, "job", "later", b"")
        assert list(leader.books.records["job"]) == ["kept", "later"]
    with open_ledger(place) as ledger:
        assert list(Leader(ledger, 3, 60).books.records["job"]) == ["kept", "later"]


def test_books_that_only_grow_get_snapshots_too(place, monkeypatch):
    monkeypatch.setattr("apportion.core.ledger.journal.SNAPSHOT_EVERY", 10)
    with open_ledger(place) as ledger:
        leader = Leader(ledger, 0, 60)
        for n in range(100):
            leader.put(0, "job", str(n), b"")
        assert ledger.load_snapshot()[0] > 75


def test_every_file_is_private(place, tmp_path):
    place.touch(0o644)
    with open_ledger(place) as ledger, open_ledger(tmp_path / "new" / "ledger") as other:
        assert ledger.claim() == other.claim() == 1
        files = [each for each in tmp_path.rglob("*") if each.is_file()]
        assert [each.stat().st_mode & 0o777 for each in files] == [0o600] * 8


def test_no_changed_byte_or_lost_tail_is_misread(place, contents):
    events = notes(*range(300))
    with open_ledger(place) as ledger:
        epoch = ledger.take_over()
        for n in range(0, 300, 3):
            ledger.append(epoch, n, events[n : n + 3])
    sound, dice, refused = place.read_bytes(), random.Random(0), 0
    versions = [sound[:n] for n in range(1, len(sound), 2048)]
    for at in [*range(110), *dice.sample(range(len(sound)), 300)]:
        versions.append(sound[:at] + bytes([sound[at] ^ 1 << dice.randrange(8)]) + sound[at + 1 :])
    for version in versions:
        place.write_bytes(version)
        before = contents()
        try:
            with open_ledger(place) as ledger:
                assert ledger.read() == events
        except InputError:
            refused += 1
            assert contents() == before
    assert refused > 100


@pytest.mark.parametrize("text", [b"x", b"version: 1\n" * 500])
def test_a_file_of_another_kind_is_refused_and_left(place, contents, text):
    place.write_bytes(text)
    before = contents()
    with pytest.raises(InputError, match="not an apportion ledger"):
        open_ledger(place)
    assert contents() == before


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="must be a regular file"):
        open_ledger(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "mysql://me:s3cret@127.0.0.1/db",
        "host=127.0.0.1 password=s3cret",
        "postgresql:/me:s3cret@127.0.0.1/db",
        "postgresql://me:s3cret/db",
        "postgresql://me:a@s3cret@127.0.0.1/db",
        "postgresql://me:12/s3cret@127.0.0.1/db",
        "postgresql://me:s3cret%zz@127.0.0.1/db",
        "postgresql://127.0.0.1/db?password=a&s3cret",
        "postgresql://127.0.0.1?password=s3cret@b",
    ],
)
def test_a_bad_url_is_refused_without_its_password(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"cannot be read|neither a path") as caught:
        open_ledger(text)
    assert "s3cret" not in str(caught.value)
    assert not list(tmp_path.iterdir())
