import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from apportion.adapters.ledger import open_ledger
from apportion.adapters.ledger import postgres as adapter
from apportion.core.ledger.leader import Leader
from apportion.core.ledger.store import StoreError
from apportion.service.audit.replay import Auditor
from apportion.service.audit.usage import Window
from apportion.spec.errors import InputError
from support.samples.histories import History
from support.service.ledger_cases import LedgerCases, notes
from support.service.postgres import PASSWORD
from support.service.relay import Relay
from support.service.upgrade import OLD_LEDGER, check_that_serve_carries_on
from support.waiting import PATIENCE, until

PAUSES_IN_AN_APPEND = """
import os, signal, sys
from apportion.adapters.ledger import chain, open_ledger
from apportion.core.ledger.leader import Leader
from apportion.core.ledger.store import DeposedError
from apportion.core.ledger.store import StoreError
ledger = open_ledger(sys.argv[1])
leader = Leader(ledger, 0, 60, epoch=ledger.claim())
leader.put(0, "job", "acknowledged", b"")
digest_of = chain.digest_of
def pause(*arguments):
    chain.digest_of = digest_of
    os.kill(os.getpid(), signal.SIGSTOP)
    return digest_of(*arguments)
chain.digest_of = pause
try:
    leader.put(1, "job", "unanswered", b"")
except StoreError:
    try:
        leader.reload(2)
    except DeposedError:
        print("deposed")
"""


@pytest.fixture
def place(postgres_url):
    return postgres_url


@pytest.fixture
def sql(postgres, place):
    return lambda statement: postgres.sql(statement, place)


@pytest.fixture
def contents(sql):
    """With the transaction that wrote each row, so that even an idle update shows."""
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    return lambda: {name: sql(f"SELECT xmin::text, * FROM {name}") for (name,) in sql(tables)}


@pytest.fixture
def relayed(postgres, place):
    with (
        Relay(postgres.port) as relay,
        open_ledger(place.replace(f":{postgres.port}/", f":{relay.port}/")) as ledger,
    ):
        yield relay, ledger


class TestPostgres(LedgerCases):
    pass


def test_a_heartbeat_holds_off_standbys_and_silence_lets_in_one(place, sql):
    with open_ledger(place) as ledger, open_ledger(place) as one, open_ledger(place) as other:
        epoch = ledger.claim()
        sql("UPDATE apportion_head SET heartbeat = heartbeat - 3600")
        assert ledger.heartbeat(epoch)
        assert sql("SELECT extract(epoch FROM now()) - heartbeat < 600 FROM apportion_head")[0][0]
        assert ledger.read() == []

        def contend():
            with ThreadPoolExecutor() as pool:
                epochs = list(pool.map(lambda standby: standby.claim(silence=3), (one, other)))
            return [each for each in epochs if each]

        assert until(contend) == [epoch + 1]
        assert not ledger.heartbeat(epoch)


def test_the_time_before_the_database_started_is_not_silence(place, sql):
    with open_ledger(place) as ledger, open_ledger(place) as standby:
        ledger.claim()
        sql("UPDATE apportion_head SET heartbeat = 0")
        assert standby.claim(silence=86_400) is None
        assert standby.claim(silence=0) == 2


def test_a_leader_paused_with_the_row_locked_is_replaced_and_stores_nothing(place, sql):
    command = [sys.executable, "-c", PAUSES_IN_AN_APPEND, place]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as old:
        try:
            assert os.WIFSTOPPED(os.waitpid(old.pid, os.WUNTRACED)[1])
            assert sql("SELECT 1 FROM apportion_head FOR UPDATE SKIP LOCKED") == []
            with open_ledger(place) as standby:
                heir = Leader(standby, 3, 60, epoch=until(lambda: standby.claim(silence=1)))
                old.send_signal(signal.SIGCONT)
                assert old.communicate(timeout=PATIENCE)[0] == b"deposed\n"
                assert heir.put(4, "job", "later", b"")
                assert list(heir.books.records["job"]) == ["acknowledged", "later"]
        finally:
            old.kill()


def test_a_leader_that_stalls_halfway_through_a_statement_is_replaced(relayed, place):
    relay, ledger = relayed
    leader, stalled = Leader(ledger, 0, 60, epoch=ledger.claim()), threading.Event()

    def swallow_the_body(data, upstream):
        if upstream and stalled.is_set():
            return b""
        if upstream and len(data) > 10_000:
            stalled.set()
            return data[:5000]
        return data

    relay.meddle = swallow_the_body
    with ThreadPoolExecutor() as pool, open_ledger(place) as standby:
        put = pool.submit(leader.put, 1, "job", "large", random.Random(0).randbytes(100_000))
        assert stalled.wait(PATIENCE)
        assert until(lambda: standby.claim(silence=1)) == leader.epoch + 1
        assert isinstance(put.exception(PATIENCE), StoreError)
    relay.mend()


@pytest.mark.parametrize("committed", [False, True])
def test_a_connection_cut_at_the_commit_is_settled_by_a_reload(relayed, committed):
    relay, ledger = relayed
    leader, sent = Leader(ledger, 0, 60), threading.Event()

    def cut(data, upstream):
        if upstream and b"apportion_head SET length" in data:
            sent.set()
        at_commit = upstream != committed and sent.is_set() and b"COMMIT" in data
        return None if at_commit else data

    relay.meddle = cut
    with pytest.raises(StoreError), leader.batch():
        leader.put(1, "job", "unanswered", b"")
    relay.mend()
    leader.reload(2)
    leader.put(2, "job", "later", b"")
    assert list(leader.books.records["job"]) == ["unanswered"] * committed + ["later"]


def test_a_server_that_never_answers_is_given_up(relayed, monkeypatch):
    relay, ledger = relayed
    epoch = ledger.take_over()
    relay.meddle = lambda data, upstream: b""
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(adapter, "PATIENCE_SECONDS", 0.2)
        ledger.append(epoch, 0, notes(0))
    relay.mend()
    assert ledger.append(epoch, 0, notes(1))


def test_a_crash_of_the_database_loses_nothing_and_keeps_the_leader(postgres, place):
    postgres.sql(f"ALTER DATABASE {place.rpartition('/')[2]} SET synchronous_commit = off")
    with open_ledger(place) as ledger:
        history = History(ledger, seed=2).play(100)
        leader, acknowledged = history.leader, ledger.read()
        leader.put(history.now, "job", "last", b"")
        postgres.crash()
        for request in (lambda now: leader.put(now, "job", "refused", b""), leader.reload):
            with pytest.raises(StoreError) as caught:
                request(history.now)
            assert PASSWORD not in str(caught.value)
        postgres.start()
        leader.reload(history.now)
        assert ledger.read()[: len(acknowledged)] == acknowledged
        assert list(leader.books.records["job"]) == ["last"]
        history.play(100)
    with open_ledger(place, read_only=True) as ledger:
        assert Auditor(ledger, Window()).run(0).violations == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(PASSWORD, f"{PASSWORD}x", "authentication failed"), ("/ledger", "/absent", "does not exist")],
)
def test_a_refusal_to_connect_is_explained_without_the_password(place, old, new, message):
    with pytest.raises(InputError, match=message) as caught:
        open_ledger(place.replace(old, new))
    assert str(caught.value).startswith("postgresql://apportion@127.0.0.1:")
    assert PASSWORD not in str(caught.value)


def test_serve_carries_on_from_a_ledger_of_earlier_rules(place, tmp_path):
    """Both databases hold the same rows, so those that the old release wrote are copied."""
    open_ledger(place).close()
    old = sqlite3.connect(shutil.copy(OLD_LEDGER, tmp_path))
    with closing(old), psycopg.connect(place) as new:
        for (table,) in old.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
            new.execute(f"DELETE FROM {table}")
            for row in old.execute(f"SELECT * FROM {table}"):
                new.execute(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", row)
    check_that_serve_carries_on(tmp_path, place)
