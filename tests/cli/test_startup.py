"""What a command imports decides how soon it answers."""

import pytest

LISTING_IMPORTS = """
import atexit, sys
from apportion.cli.main import main

atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""


@pytest.fixture
def imports(command):
    def run(*arguments):
        done = command(*arguments, program=("-c", LISTING_IMPORTS))
        assert done.returncode == 0, done.stderr
        return set(done.stderr.split())

    return run


def test_help_loads_no_library_but_the_parser(imports):
    loaded = imports("--help")
    assert "typer" in loaded
    assert not loaded & {"msgspec", "numpy", "ortools", "rich", "ssl", "yaml", "z3"}


def test_a_plan_uses_cp_sat_without_loading_pandas_or_z3(imports):
    loaded = imports("plan", "examples/gang-needs-victims/cluster.yaml")
    assert "ortools.sat.python.cp_model" in loaded
    assert not loaded & {"pandas.core", "z3"}
