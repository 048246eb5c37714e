"""Two servers of one ledger and three agents, with a line that can be cut between any two."""

import random
import signal
import threading
from contextlib import ExitStack, contextmanager

from apportion.service.client.admin import AdminClient
from apportion.service.wire.jobs import Submission
from support.service.lab import TOKEN, Lab
from support.service.postgres import Postgres
from support.service.relay import Relay
from support.service.server import Server
from support.service.small_disk import SmallDisk
from support.waiting import PATIENCE, until

NODES = ("n1", "n2", "n3")  # Of two GPUs each.
POLICY = """
version: 1
classes:
  batch: {priority: 1}
  urgent: {priority: 9}
tenants:
  lab: {guarantee: {nvidia.com/gpu: 2}}
  capped: {guarantee: {nvidia.com/gpu: 1}, limit: {nvidia.com/gpu: 2}}
"""
# It takes a number of beats. It ignores SIGTERM, so only the deadline of its lease ends it, and it
# exits with 0 or with a code that tells which attempt it was.
_JOB = """
trap '' TERM
say() {
  echo "$APPORTION_JOB $APPORTION_ATTEMPT $APPORTION_RANK $$ $NODE $CUDA_VISIBLE_DEVICES $1" >>diary
}
for ((beat = 0; beat < $1; beat++)); do
  say -
  for sign in end "end-$APPORTION_JOB-"{any,$APPORTION_ATTEMPT}; do [ -e "$sign" ] && break 2; done
  sleep 0.1
done
say $(($2 * APPORTION_ATTEMPT))
exit $(($2 * APPORTION_ATTEMPT))
"""


class Line(Relay):
    """While it is cut, what is sent waits and comes late. It drops a share of its connections."""

    def __init__(self, port, seed):
        super().__init__(port)
        self.up, self.loss, self._dice = threading.Event(), 0, random.Random(seed)
        self.up.set()
        self.meddle = self._carry

    def _carry(self, data, upstream):
        self.up.wait()
        return None if self._dice.random() < self.loss else data


class Site:
    def __init__(self, folder, database, lease, *, seed=0, patch=""):
        self.folder, self._database, self._lease = folder, database, lease
        self._seed, self._patch = seed, patch
        self.acknowledged, self.agents = {}, {}
        self.lines = {}  # By who dials: the client, a node or a server.

    def __enter__(self):
        with ExitStack() as self._stack:
            self._build(self._stack.enter_context)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        (self.folder / "end").touch()
        for lines in self.lines.values():
            for line in lines:
                line.up.set()
        self._stack.close()
        print(self.server_logs())

    def _build(self, keep):
        self.ledger_disk, self.agents_disk = keep(SmallDisk()), keep(SmallDisk())
        self.postgres, self.state = None, str(self.ledger_disk.path / "ledger.db")
        if self._database == "postgres":
            self.postgres = keep(Postgres())
            space = self.postgres.new_tablespace(self.ledger_disk.path / "tables")
            self.state = self.postgres.new_database(space)
        self.servers = [keep(self._server()) for _ in range(2)]
        self._lab = keep(Lab(self.folder))
        self._urls = {who: self._dial_servers(who) for who in ("client", *NODES)}
        self.client = keep(AdminClient(self._urls["client"], token=TOKEN, patience=PATIENCE))
        for node in NODES:
            self.start_agent(node)

    def _line_to(self, port):
        seed = f"{self._seed} {len(self.lines)}"
        return self._stack.enter_context(Line(port, seed))

    def _server(self):
        state, lines = self.state, []
        if self.postgres:
            lines = [self._line_to(self.postgres.port)]
            state = state.replace(f":{self.postgres.port}/", f":{lines[0].port}/")
        flags = "--lease", f"{self._lease}s", "--logs", str(self.folder / "logs")
        options = {"policy": POLICY, "state": state, "token": TOKEN, "patch": self._patch}
        self.lines[server := Server(self.folder, *flags, **options)] = lines
        return server

    def _dial_servers(self, who):
        self.lines[who] = [self._line_to(server.port) for server in self.servers]
        return ",".join(f"http://127.0.0.1:{line.port}" for line in self.lines[who])

    def start_agent(self, node):
        flags = f"--server {self._urls[node]} --state {self.agents_disk.path / node}"
        self.agents[node] = self._lab.agent(node, f"{flags} --env NODE={node}")

    def kill_agent(self, node):
        self._lab.stop(self.agents[node], signal.SIGKILL)

    def leader(self, among=None):
        servers = among or self.servers
        return until(lambda: next(filter(Server.leads, servers), None), "a leader")

    def other(self, server):
        return next(each for each in self.servers if each is not server)

    @contextmanager
    def cut_off(self, who):
        for line in self.lines[who]:
            line.up.clear()
        try:
            yield
        finally:
            for line in self.lines[who]:
                line.up.set()

    def submit(self, name, tenant="lab", *, beats=10**6, fails=False, **fields):
        job = Submission(
            tenant=tenant,
            name=name,
            command=("bash", "-c", _JOB, "job", str(beats), str(int(fails))),
            directory=str(self.folder),
            **{"resources": {"nvidia.com/gpu": 1}, "class_name": "batch", "grace": 1, **fields},
        )
        self.client.submit(job)
        self.acknowledged[name] = job

    def end(self, name, attempt="any"):
        (self.folder / f"end-{name}-{attempt}").touch()

    def diary(self):
        """Each line is appended whole, so their order is the order in time, with no clock."""
        file = self.folder / "diary"
        return file.read_text().split("\n")[:-1] if file.exists() else []

    def server_logs(self):
        return "\n".join(log.read_text() for log in sorted(self.folder.glob("serve-*.log")))

    def logs(self):
        return self.server_logs() + self._lab.said()

    def audit(self):
        return self._lab.run(["audit", "--state", self.state, "--output", "json"])
