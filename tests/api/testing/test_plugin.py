"""The plugin in another project's pytest, and the page that describes it.

The plugin is named here, since an editable install may predate its entry point.
.ci/test-install shows that a wheel's is found.
"""

import os
import re
import subprocess
import sys

import pytest

from apportion.api import testing
from support.paths import ROOT

EXAMPLE = ROOT / "examples/team-ci"
PAGE = (ROOT / "docs/testing.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def pytest_on(tmp_path):
    def run(source, *flags):
        (tmp_path / "test_theirs.py").write_text(source)
        return subprocess.run(
            [sys.executable, "-m", "pytest", "-p", "apportion.cli.pytest_plugin", *flags],
            cwd=tmp_path,
            env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
            capture_output=True,
            text=True,
            timeout=600,
        )

    return run


THEIRS = """
import sys

def loaded(*roots):
    return sorted(name for name in sys.modules if name.partition(".")[0] in roots)

def test_before():
    assert loaded("apportion") == ["apportion", "apportion.cli", "apportion.cli.pytest_plugin"]
    assert not loaded("hypothesis", "ortools", "z3", "numpy", "msgspec", "yaml", "typer", "rich")

def test_after(apportion_check):
    assert loaded("hypothesis")
    assert (apportion_check.runs, apportion_check.seed) == (7, 3)
"""


def test_nothing_is_imported_until_the_fixture_is_used_and_it_takes_the_options(pytest_on):
    done = pytest_on(THEIRS, "--apportion-runs=7", "--apportion-seed=3")
    assert "2 passed" in done.stdout, done.stdout


def test_no_runs_is_a_usage_error(pytest_on):
    done = pytest_on("", "--apportion-runs=0")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "--apportion-runs must be at least 1" in done.stderr


def test_without_hypothesis_the_error_names_the_extra():
    code = "import sys; sys.modules['hypothesis'] = None; import apportion.api.testing"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=600)
    assert done.stderr.endswith("Fix: install apportion[testing].\n")


def test_the_page_shows_the_examples_files_as_they_are():
    files = [path.read_text() for path in EXAMPLE.glob("test_*.py")]
    assert len(files) == 3
    assert [text for text in files if text not in BLOCKS] == []


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: re.search(r"def (test_\w+)", block)[1])
@pytest.mark.long
def test_the_code_on_the_page_passes(block, monkeypatch):
    monkeypatch.chdir(EXAMPLE)
    exec(block, names := {})
    (test,) = (value for name, value in names.items() if name.startswith("test_"))
    test(testing.Check(runs=4))


def test_every_public_name_is_on_the_page():
    records = (testing.Job, testing.Eviction, testing.Node)
    names = [*testing.__all__, *(field for each in records for field in each.__struct_fields__)]
    names += [name for name in dir(testing.View) if not name.startswith("_")]
    assert [name for name in names if f"`{name}" not in PAGE] == []


def test_the_default_runs_are_those_of_the_page_and_the_help(pytest_on):
    assert f"| `--apportion-runs N` | {testing.Check().runs} |" in PAGE
    assert f"(default {testing.Check().runs})" in pytest_on("", "--help").stdout
