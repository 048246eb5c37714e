"""The docs' claims that a test can check."""

import importlib
import inspect
import re

import pytest

from apportion import api
from apportion.proofs.theorems.catalogue import THEOREMS
from apportion.spec.model.proposal import Code
from apportion.spec.output.plan import PendingReason
from support.paths import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def test_the_python_example_runs(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(re.search(r"```python\n(.*?)```", page("python.md"), re.DOTALL)[1], {})
    printed = capsys.readouterr().out
    assert "api/server-0 starts on" in printed
    assert "raise the limit of notebooks" in printed


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("python.md", api.__all__),
        ("architecture.md", [code.name for code in Code]),
        ("rules.md", list(PendingReason)),
    ],
)
def test_every_name_is_documented(name, words):
    assert [word for word in words if f"`{word}" not in page(name)] == []


def test_every_theorem_is_in_the_table_of_promises():
    assert [each.name for each in THEOREMS if f"`{each.name}`" not in page("guarantees.md")] == []


def trusted(heading):
    """Each row's files, the lines that it states, and the lines that they have."""
    section = page("guarantees.md").partition(f"### {heading}\n")[2].partition("\n#")[0]
    for files, stated in re.findall(r"^\| [^|]+ \| (`\w+/[^|]+) \| ([\d,]+) \|$", section, re.M):
        names = re.findall(r"`(.+?)`", files)
        yield names, int(stated.replace(",", "")), sum(map(lines_of, names))


def lines_of(name):
    path, _, function = name.partition(":")
    text = (ROOT / path).read_text()
    return (re.search(rf"def {function}\(.*?\n(?=\n)", text, re.S)[0] if function else text).count(
        "\n"
    )


def test_quota_capacity_and_the_single_holder_rest_on_under_1500_lines():
    rows = list(trusted("Quota, capacity and the single holder"))
    assert [(names, stated) for names, stated, _ in rows] == [(names, n) for names, _, n in rows]
    assert (total := sum(lines for *_, lines in rows)) < 1500
    assert f"| **In all** | | **{total:,}** |" in page("guarantees.md")


def test_that_list_has_all_the_logic_that_the_gate_and_its_proof_import():
    listed = {
        name for names, *_ in trusted("Quota, capacity and the single holder") for name in names
    }
    assert listed >= {"core/gate/gate.py", "core/ledger/journal.py", "proofs/theorems/gate.py"}
    for path in (each for each in listed if ":" not in each and "ledger" not in each):
        imported = vars(importlib.import_module(f"apportion.{path[:-3].replace('/', '.')}"))
        for name, value in imported.items():
            is_rules = inspect.ismodule(value) and ".rules." in value.__name__
            has_logic = inspect.isfunction(value) or type(value) is type or is_rules
            module = inspect.getmodule(value).__name__ if has_logic else ""
            if module.startswith("apportion.") and name != "reservations":  # Only for promises.
                file = f"{module.removeprefix('apportion.').replace('.', '/')}.py"
                assert {file, f"{file}:{name}"} & listed, (path, name)


def test_the_size_of_the_other_trusted_code_is_told_to_within_a_tenth():
    rows = list(trusted("The other theorems"))
    assert len(rows) == 8
    for files, stated, lines in rows:
        assert stated == pytest.approx(lines, rel=0.1), files
