import sqlite3


class Ledger:
    def __init__(self, directory):
        self.db = sqlite3.connect(directory / "ledger.db", timeout=60, isolation_level=None)
        self.db.execute("CREATE TABLE IF NOT EXISTS epochs (epoch INTEGER PRIMARY KEY)")
        self.db.execute("CREATE TABLE IF NOT EXISTS log (n INTEGER PRIMARY KEY, record BLOB)")

    def take_over(self):
        return self.db.execute("INSERT INTO epochs DEFAULT VALUES").lastrowid

    def append(self, epoch, length, records):
        with self.db:
            self.db.execute("BEGIN IMMEDIATE")
            found = self.db.execute("SELECT max(epoch), (SELECT count(*) FROM log) FROM epochs")
            if found.fetchone() != (epoch, length):
                return False
            self.db.executemany("INSERT INTO log VALUES (?, ?)", enumerate(records, length))
            return True

    def read(self, start):
        rows = self.db.execute("SELECT record FROM log WHERE n >= ? ORDER BY n", [start])
        return [record for (record,) in rows]

    def close(self):
        self.db.close()


def test_our_store(apportion_check):
    apportion_check.store(Ledger)
