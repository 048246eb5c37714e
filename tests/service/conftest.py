from contextlib import ExitStack

import pytest

from apportion.adapters.ledger import open_ledger
from apportion.service.audit.replay import Auditor
from apportion.service.audit.usage import Window
from support.service.server import Server


@pytest.fixture
def serve(tmp_path):
    """Starts servers. None may log a fault of its own, and the audit must find none."""
    servers = []
    with ExitStack() as stack:

        def start(*flags, **options):
            servers.append(stack.enter_context(Server(tmp_path, *flags, **options)))
            return servers[-1]

        yield start
    assert [server.log() for server in servers if "Traceback" in server.log()] == []
    with open_ledger(servers[0].state, read_only=True) as ledger:
        assert Auditor(ledger, Window()).run(0).violations == []
