"""The files that `verify --counterexamples` writes, and the commands that replay them."""

import re
import shlex
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from apportion.adapters.importing import Imported
from apportion.adapters.policy.text import write_policy
from apportion.cli.cluster_source import ClusterSource
from apportion.cli.options import STDIN
from apportion.spec.errors import InputError
from apportion.spec.model.policy import Policy
from apportion.spec.output.verification import Result, Verification, name_of

_POLICY_COPY = "verified-policy.yaml"
_LONGEST_STEM = 100


def write_replays(
    folder: Path,
    verification: Verification,
    policy_files: Sequence[str],
    verified: tuple[Policy, Imported | None],
    cluster: ClusterSource,
    other_inputs: Sequence[str] = (),
) -> dict[Result, str]:
    """The command for each result that has a counterexample. No input is written over."""
    (policy, imported), policy_file = verified, policy_files[-1]
    texts: dict[Path, str] = {}
    # `simulate` reads no queues, and a pipe cannot be read twice.
    needs_copy = imported is not None or policy_file == STDIN or not Path(policy_file).is_file()
    feed = _dumping(cluster)
    cluster_files = dict.fromkeys([*cluster.files, STDIN] if feed else cluster.files)
    inputs = [word for file in cluster_files for word in ("--cluster", file)]
    inputs += ["--policy", str(folder / _POLICY_COPY) if needs_copy else policy_file]
    commands = {}
    for result in verification.results:
        if (case := result.counterexample) is not None:
            path = _free_path(folder, name_of(result), texts)
            texts[path] = case.workload
            workload = f"./{path}" if str(path).startswith("-") else str(path)
            commands[result] = feed + shlex.join(["apportion", "simulate", workload, *inputs])
    if texts and needs_copy:
        texts[folder / _POLICY_COPY] = write_policy(policy)
    _write(folder, texts, [*policy_files, *cluster.files, *other_inputs])
    return commands


def _dumping(cluster: ClusterSource) -> str:
    """`simulate` reads no live cluster, and a copy of one could hold the secrets of its pods."""
    if cluster.kubeconfig is None:
        return ""
    context = () if cluster.context is None else ("--context", cluster.context)
    kubectl = shlex.join(["kubectl", "--kubeconfig", cluster.kubeconfig, *context])
    return f"{kubectl} get nodes,pods,priorityclasses -A -o json | "


def _free_path(folder: Path, name: str, taken: dict[Path, str]) -> Path:
    """In lower case, as some file systems do not tell cases apart."""
    stem = re.sub(r"[^a-z0-9_]+", "-", name.lower())[:_LONGEST_STEM].strip("-")
    paths = (folder / (f"{stem}.csv" if n == 1 else f"{stem}.{n}.csv") for n in count(1))
    return next(path for path in paths if path not in taken)


def _write(folder: Path, texts: dict[Path, str], inputs: Sequence[str]) -> None:
    try:
        read = {Path(each).resolve() for each in inputs if each != STDIN}
        for path in texts:
            if read & {path.resolve(), *path.resolve().parents}:
                fix = "name a folder apart from the inputs"
                cause = "would be an input, or in one"
                raise InputError(str(path), cause, field="--counterexamples", fix=fix)
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            path.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        cause, fix = f"cannot write there: {error.strerror}", "name a writable folder"
        raise InputError(str(folder), cause, field="--counterexamples", fix=fix) from None
