import json
import subprocess

import pytest

from support.paths import ROOT

CLUSTER = ("--cluster", ROOT / "examples/simulate/cluster.yaml")
POLICY = """\
version: 1
tenants:
  # Sixteen GPUs in all.
  vision: {guarantee: {nvidia.com/gpu: 12}}  # Agreed in March.

  speech:
    guarantee: {nvidia.com/gpu: 6}"""


def git_apply(patch, folder):
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=folder, check=True)


@pytest.mark.parametrize(
    ("output", "text"),
    [("text", POLICY), ("markdown", POLICY + "\n"), ("json", POLICY.replace("\n", "\r\n"))],
)
def test_git_applies_the_diff_and_the_policy_is_then_proved(command, tmp_path, output, text):
    (file := tmp_path / "our policy.yaml").write_bytes(text.encode())
    report = command("verify", file, *CLUSTER, "-o", output, cwd=tmp_path).stdout
    if output == "json":
        [report] = {r["mend"]["diff"] for r in json.loads(report)["results"] if r["mend"]}
    assert report.count("+++ ") == 1
    git_apply(report, tmp_path)
    assert file.read_bytes() == text.replace("gpu: 12", "gpu: 10").encode()
    assert command("verify", file, *CLUSTER).returncode == 0


def test_an_edit_that_would_reach_an_alias_is_listed_by_field(command, tmp_path):
    (file := tmp_path / "policy.yaml").write_text(
        "version: 1\ntenants:\n  a: {limit: &most {nvidia.com/gpu: 12}}\n  b: {limit: *most}\n"
        "expect: [{tenant: a, at_most: {nvidia.com/gpu: 10}}]\n"
    )
    for done in (
        command("verify", file, *CLUSTER),
        command("verify", "-", *CLUSTER, feed=file.read_bytes()),
    ):
        assert "tenants.a.limit.nvidia.com/gpu: 12 -> 10" in done.stdout
        assert "+++" not in done.stdout
