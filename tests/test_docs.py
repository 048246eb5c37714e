"""The docs' claims that a test can check."""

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


def test_the_size_of_the_trusted_code_is_told_to_within_a_tenth():
    rows = re.findall(
        r"^\| [^|]+ \| (`\w+/[^|]+) \| ([\d,]+) \|$", page("guarantees.md"), re.MULTILINE
    )
    assert len(rows) == 9
    for files, stated in rows:
        lines = sum((ROOT / name).read_text().count("\n") for name in re.findall(r"`(.+?)`", files))
        assert int(stated.replace(",", "")) == pytest.approx(lines, rel=0.1), files
