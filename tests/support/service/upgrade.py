"""A ledger that `serve` 0.1.0 wrote under rules 1, with a snapshot. It never changes.

On one node of 8 GPUs, a and b are guaranteed 4 each, d is limited to 1, and `borrow_for` is 30m.
c/large waits for two hours, is overtaken, runs until its loan has expired, and is reclaimed. At
the end a/stubborn, marked as opting out, has held 6 GPUs for two hours, and b/owner waits for 4
and d/over for 2. The class `kept` writes `opt_out: true`; a/stubborn's class, `long`, does not.
It is dated 2096, so a server's clock goes on from its last event.
"""

from pathlib import Path

from apportion.adapters.ledger import open_ledger
from apportion.core.ledger.books import Books
from apportion.service.audit.replay import Auditor
from apportion.service.audit.usage import Window
from apportion.spec.model.events import PolicyChanged
from support.build import GPU
from support.service.server import Puppet, Server
from support.waiting import until

OLD_LEDGER = Path(__file__).with_name("rules-1-server.sqlite")
OLD_EVENTS, OLD_PASSES = 79, 6


def check_that_serve_carries_on(folder: Path, state: str) -> None:
    with open_ledger(state, read_only=True) as ledger:
        before = Books(ledger.read())
    assert before.policy.classes["long"].opt_out

    with Server(folder, "--lease", "1d", state=state) as server:
        until(server.leads, "the server to lead")
        agent = Puppet(server, resources={GPU: 8})
        fence = before.leases["a/stubborn"].fence
        agent.held["a/stubborn"] = {"task": "a/stubborn", "fence": fence}
        agent.await_stop("a/stubborn")
        agent.end("a/stubborn", "stopped")
        agent.take("b/owner")
        assert "Traceback" not in server.log()
        server.restart()
        until(server.leads, "the server to lead again")
        assert server.job("small-1", "c")["state"] == "succeeded"
        assert server.ok("GET", "/v1/policy")["version"] == 1

    with open_ledger(state, read_only=True) as ledger:
        report, since = Auditor(ledger, Window()).run(0), ledger.read(OLD_EVENTS)
    (change,) = (event for event in since if isinstance(event, PolicyChanged))
    assert [name for name, terms in change.policy.classes.items() if terms.opt_out] == ["kept"]
    assert report.violations == []
    assert report.passes > report.passes_not_replayed == OLD_PASSES
    assert [(each.task, each.for_task) for each in report.evictions] == [
        ("c/large", "a/owner"),
        ("a/stubborn", "b/owner"),
    ]
