from contextlib import ExitStack

import pytest

from support.server import Server


@pytest.fixture
def serve(tmp_path):
    """Starts servers. None may have logged a fault of its own."""
    servers = []
    with ExitStack() as stack:

        def start(*flags, **options):
            servers.append(stack.enter_context(Server(tmp_path, *flags, **options)))
            return servers[-1]

        yield start
    assert [server.log() for server in servers if "Traceback" in server.log()] == []
