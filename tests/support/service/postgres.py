"""A real PostgreSQL on loopback, which a test can stop, crash and restart.

    with Postgres() as server:
        url = server.new_database()

tests/service_real/conftest.py offers one as the fixtures `postgres` and `postgres_url`.
"""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import psycopg

from support.waiting import PATIENCE, until

USER, PASSWORD = "apportion", "hunter2-in-a-test"


def _programs():
    """Debian keeps them off the PATH."""
    on_path = shutil.which("initdb")
    found = (
        [Path(on_path).resolve()] if on_path else Path("/usr/lib/postgresql").glob("*/bin/initdb")
    )
    folders = sorted(each.parent for each in found)
    assert folders, "these tests need PostgreSQL: install it, or put initdb on the PATH"
    return folders[-1]


def _account():
    """It refuses to run as root."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Postgres:
    def __init__(self, *, fsync=False):
        """Without `fsync` it still survives its own crash, though not the machine's."""
        self._settings = ["-c", f"fsync={fsync}"]
        self._programs, self._account, self._serial = _programs(), _account(), count()
        self._process = None
        # Not under pytest's own folder, which only its owner may enter.
        self._folder = Path(tempfile.mkdtemp(prefix="apportion-postgres-"))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self):
        try:
            (self._folder / "password").write_text(PASSWORD)
            for each in (self._folder, self._folder / "password") if self._account else ():
                os.chown(each, self._account["user"], self._account["group"])
            options = ["--username=admin", "--pwfile=password", "--auth=scram-sha-256"]
            made = self._run("initdb", "data", *options, "--no-sync", "--no-locale", "-EUTF8")
            assert made.wait(PATIENCE) == 0, self.log()
            self.start()
            self.sql(f"CREATE ROLE {USER} LOGIN PASSWORD '{PASSWORD}'")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        """Does nothing if it runs."""
        if not self._process:
            place = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
            self._process = self._run("postgres", "-D", "data", *place, *self._settings)
            until(self._answers, "PostgreSQL to start")

    def stop(self):
        """In good order, cutting every connection."""
        self._end(signal.SIGINT)

    def crash(self):
        """At once, so that the next start must recover from the write-ahead log."""
        self._end(signal.SIGQUIT)

    def restart(self):
        self.stop()
        self.start()

    def new_database(self, tablespace="DEFAULT"):
        """The URL of an empty one, for an ordinary user who owns it."""
        name = f"ledger{next(self._serial)}"
        self.sql(f"CREATE DATABASE {name} OWNER {USER} TABLESPACE {tablespace}")
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_tablespace(self, folder):
        """Its name. Anyone must be able to reach the folder, which this makes."""
        folder.mkdir()
        if self._account:
            os.chown(folder, self._account["user"], self._account["group"])
        name = f"space{next(self._serial)}"
        self.sql(f"CREATE TABLESPACE {name} LOCATION '{folder}'")
        return name

    def sql(self, statement, url=None):
        """As the superuser, unless given a URL."""
        url = url or f"postgresql://admin:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def log(self):
        return (self._folder / "log").read_text()

    def _run(self, program, *arguments):
        with (self._folder / "log").open("a") as log:
            command = [self._programs / program, *arguments]
            return subprocess.Popen(
                command, cwd=self._folder, stdout=log, stderr=log, **self._account
            )

    def _answers(self):
        assert self._process.poll() is None, self.log()
        try:
            return self.sql("SELECT 1")
        except psycopg.OperationalError:
            return None

    def _end(self, how):
        if process := self._process:
            self._process = None
            process.send_signal(how)
            process.wait(PATIENCE)
