"""The workflow's and the hooks' own shell, run in a real repository."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support.paths import ROOT

CHANGES = ROOT / "examples" / "changes"
WORKFLOW = yaml.safe_load((ROOT / "examples" / "ci" / "verify-policy.yml").read_text())
HOOKS = {each["id"]: each for each in yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())}

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


class Repository:
    def __init__(self, folder):
        self.folder = folder
        self.run("git", "init")
        shutil.copy(CHANGES / "cluster.yaml", folder)
        self.commit()

    def run(self, *words):
        env = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "GITHUB_STEP_SUMMARY": "summary.md",
            **WORKFLOW["env"],
        }
        return subprocess.run(
            words, cwd=self.folder, env=env, capture_output=True, text=True, check=False
        )

    def edit(self, name):
        """To one of the example policies, or for None to what is no policy."""
        text = (CHANGES / f"{name}.yaml").read_text() if name else "version: 2"
        (self.folder / "policy.yaml").write_text(text)

    def commit(self):
        self.run("git", "add", ".").check_returncode()
        author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        self.run("git", *author, "commit", "-m", "Edit").check_returncode()


@pytest.mark.parametrize(
    ("history", "status", "verdict"),
    [
        (["base"], 0, "proved"),
        (["base", "limit-lowered"], 1, "refuted"),
        (["base", None], 2, "not verified"),
    ],
)
def test_the_workflow_judges_the_change_from_the_base(tmp_path, history, status, verdict):
    repository = Repository(tmp_path)
    for name in history:
        repository.edit(name)
        repository.commit()
    (step,) = (each for each in WORKFLOW["jobs"]["verify"]["steps"] if each.get("name") == "Verify")
    assert repository.run("bash", "-e", "-c", step["run"]).returncode == status
    assert (tmp_path / "summary.md").read_text().startswith(f"## Policy {verdict}: ")


def test_only_the_hook_for_changes_compares_with_head(tmp_path):
    def hook(name, policy="policy.yaml"):
        entry = shlex.split(HOOKS[name]["entry"])
        return repository.run(*entry, policy, "--cluster", "cluster.yaml").returncode

    repository = Repository(tmp_path)
    repository.edit("base")
    assert hook("apportion-verify-change") == 0
    repository.commit()
    repository.edit("limit-lowered")
    assert (hook("apportion-verify"), hook("apportion-verify-change")) == (0, 1)
    assert hook("apportion-verify-change", str(tmp_path / "policy.yaml")) == 2
