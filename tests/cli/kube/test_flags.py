"""What `apportion kube` refuses before it asks anything of a cluster."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--listen", "9090"], "'9090' is not an address"),
        (["--namespace", "a/b"], "'a/b' is not a Kubernetes name"),
        (["--policy", "p", "--policy-configmap", "c"], "give one of them"),
        (["--policy", "-"], "stdin cannot be read again"),
        (["--time-limit", "soon"], "not a number of seconds"),
        ([], "cannot be read"),
    ],
)
def test_bad_input_exits_2_with_its_cause(tmp_path, flags, cause):
    command = [sys.executable, "-m", "apportion.cli", "kube", "--kubeconfig", tmp_path / "none"]
    done = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
