"""What a ledger does in any database. A subclass gives the fixtures `place` and `sql`."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from apportion.adapters.ledger import open_ledger, schema
from apportion.core.ledger import journal
from apportion.core.ledger.books import Books
from apportion.core.ledger.journal import Replica
from apportion.core.ledger.leader import Leader
from apportion.core.ledger.store import DeposedError, StoreError
from apportion.spec.errors import InputError
from apportion.spec.model.events import LeaseRenewed, Recorded
from support.samples.histories import History


def notes(*keys):
    return [Recorded(at=0, kind="note", key=str(key), value=b"") for key in keys]


DAMAGE = [
    ("DELETE FROM apportion_batches WHERE length = 3", "do not match their checksum"),
    ("DELETE FROM apportion_batches WHERE length = 4", "from 3 on are missing"),
    ("UPDATE apportion_batches SET body = digest WHERE length = 1", "from 0 on do not match"),
    ("UPDATE apportion_batches SET epoch = 0 WHERE length = 3", "from 2 on do not match"),
    ("UPDATE apportion_head SET length = 3", "its head does not match"),
    ("UPDATE apportion_head SET epoch = 0", "its head does not match"),
    ("DELETE FROM apportion_head", "its head cannot be read"),
    ("UPDATE apportion_snapshot SET length = 1", "its snapshot does not match"),
    ("DROP TABLE apportion_batches", "apportion_batches is missing"),
    ("DELETE FROM apportion_format", "its format is not recorded"),
    ("UPDATE apportion_format SET version = 2", "a newer apportion wrote this ledger"),
]


class LedgerCases:
    @pytest.fixture
    def opened(self, place):
        with ExitStack() as stack:
            yield lambda **options: stack.enter_context(open_ledger(place, **options))

    @pytest.fixture
    def filled(self, place):
        with open_ledger(place) as ledger:
            epoch = ledger.take_over()
            for length in range(4):
                if length == 2:
                    assert ledger.save_snapshot(epoch, 2, Books(notes(0, 1)).snapshot())
                assert ledger.append(epoch, length, notes(length))

    def test_an_append_needs_the_latest_epoch_and_the_exact_length(self, opened):
        one, other = opened(), opened()
        first = one.take_over()
        assert one.append(first, 0, notes(0, 1, 2))
        assert not one.append(first, 2, notes("short"))
        assert not one.append(first, 4, notes("long"))
        assert other.take_over() == first + 1
        assert not one.append(first, 3, notes("late"))
        assert not one.save_snapshot(first, 3, Books().snapshot())
        assert (one.append(first, 3, []), other.append(first + 1, 3, [])) == (False, True)
        assert other.append(first + 1, 3, notes(3))
        assert [one.read(n) for n in range(6)] == [notes(*range(n, 4)) for n in range(6)]

    def test_of_racing_appends_one_wins_each_place(self, opened):
        ledgers = [opened() for _ in range(3)]
        epoch = ledgers[0].take_over()

        def race(ledger):
            return [n for n in range(20) if ledger.append(epoch, n, notes(n))]

        with ThreadPoolExecutor() as pool:
            won = [n for places in pool.map(race, ledgers) for n in places]
        assert sorted(won) == list(range(20))
        assert ledgers[0].read() == notes(*range(20))

    def test_servers_that_start_at_once_make_one_ledger_and_one_leader(self, opened):
        with ThreadPoolExecutor() as pool:
            epochs = list(pool.map(lambda _: opened().claim(silence=600), range(4)))
        assert sorted(epochs, key=bool) == [None, None, None, 1]

    def test_a_standby_follows_and_takes_over_when_the_leader_closes(self, opened):
        first, second = opened(), opened()
        old = Leader(first, 0, 60, epoch=first.claim())
        replica = Replica(second)
        old.put(1, "note", "a", b"1")
        assert (second.claim(silence=600), replica.catch_up()) == (None, 2)
        old.put(2, "note", "b", b"2")
        assert first.heartbeat(old.epoch)
        first.close()
        new = Leader(second, 3, 60, epoch=second.claim(silence=600), replica=replica)
        assert new.books.records == {"note": {"a": b"1", "b": b"2"}}
        assert not first.heartbeat(old.epoch)
        with pytest.raises(DeposedError):
            old.put(4, "note", "c", b"3")

    def test_a_snapshot_and_its_tail_are_the_fold_of_everything(self, opened, monkeypatch):
        monkeypatch.setattr(journal, "SNAPSHOT_EVERY", 25)
        ledger = opened()
        History(ledger, seed=1).play(200)
        replica = Replica(opened(read_only=True))
        assert 0 < replica.catch_up() < replica.length / 2
        restored, whole = replica.books, Books(ledger.read())
        for part in ("cluster", "policy", "phases", "attempts", "ended", "records"):
            assert getattr(restored, part) == getattr(whole, part)

    def test_an_event_that_could_not_be_read_back_is_not_stored(self, opened):
        ledger = opened()
        with pytest.raises(StoreError, match="cannot be stored"):
            ledger.append(ledger.take_over(), 0, [*notes(0), LeaseRenewed(at=0.5, task="a")])
        assert ledger.read() == []

    def test_a_reader_cannot_write_nor_make_a_ledger(self, opened):
        with pytest.raises(InputError, match=r"no ledger here|No such file"):
            opened(read_only=True)
        epoch = opened().take_over()
        with pytest.raises(StoreError):
            opened(read_only=True).append(epoch, 0, notes(0))

    @pytest.mark.parametrize(("statement", "message"), DAMAGE)
    def test_damage_is_refused_and_left(self, filled, place, sql, contents, statement, message):
        sql(statement)
        before = contents()
        for read_only in (False, True):
            with pytest.raises(InputError, match=message):
                open_ledger(place, read_only=read_only)
        assert contents() == before

    def test_another_programs_database_is_refused_and_left(self, place, sql, contents):
        sql("CREATE TABLE customers (name TEXT)")
        before = contents()
        with pytest.raises(InputError, match="not an apportion ledger"):
            open_ledger(place)
        assert contents() == before

    def test_a_field_of_a_newer_version_stops_a_standby(self, opened, monkeypatch):
        standby, newer = opened(), opened()
        with monkeypatch.context() as patch:
            words = schema.known_words() | {"event(Placed).colour:str"}
            patch.setattr(schema, "known_words", lambda: words)
            patch.setattr(schema, "_vocabulary", schema._vocabulary.__wrapped__)
            epoch = newer.take_over()
        for use in (standby.read, standby.take_over, opened):
            with pytest.raises(InputError, match=r"newer apportion.*colour"):
                use()
        assert newer.append(epoch, 0, notes(0))

    def test_a_migration_is_whole_or_not_at_all(self, filled, opened, sql, monkeypatch):
        steps = ["CREATE TABLE apportion_extra (n BIGINT)", "SELECT * FROM nowhere"]
        migrations = [*schema.MIGRATIONS, lambda _, run: [run(step) for step in steps]]
        monkeypatch.setattr(schema, "MIGRATIONS", migrations)
        monkeypatch.setattr(schema, "VERSION", len(migrations))
        with pytest.raises(InputError, match="which migrates it"):
            opened(read_only=True)
        with pytest.raises(InputError, match="nowhere"):
            opened()
        assert sql("SELECT version FROM apportion_format") == [(len(migrations) - 1,)]
        steps.pop()
        ledger = opened()
        assert (ledger.read(), sql("SELECT * FROM apportion_extra")) == (notes(0, 1, 2, 3), [])
        assert not ledger.append(1, 4, notes("from the older leader"))
