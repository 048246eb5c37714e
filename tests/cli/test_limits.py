"""Input past a stated limit is refused by the real command, under a cap on memory and CPU time."""

import json
import resource
import sys
import threading
from contextlib import suppress
from itertools import chain, repeat

import pytest

from apportion.adapters import job_file, yaml_tree
from apportion.adapters.importing import load as importing
from apportion.adapters.kubernetes import load
from apportion.adapters.kubernetes.decoding import json_stream
from apportion.adapters.kubernetes.decoding.documents import MOST_LIST_DEPTH
from apportion.adapters.kubernetes.translation.owners import stand_ins
from apportion.adapters.policy import load as policy
from apportion.adapters.workloads import limits as workloads
from apportion.spec.output.units import show_quantity
from support.paths import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="others do not cap the heap")

GIB, CPU_SECONDS = 2**30, 60
NODES = "examples/simulate/cluster.yaml"
PLAN, IMPORT, SUBMIT = "plan {}", "import {}", "submit --file {}"
POLICY, VERIFY = f"plan {NODES} --policy {{}}", f"verify {{}} --cluster {NODES}"
SIMULATE = f"simulate {{}} --cluster {NODES}"

DOUBLING = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(99))
MERGING = "a0: &a0 {x: y}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(99)
)
LONG_TEXT = f"kind: Node\nmetadata:\n  name: n\n  labels:\n    a: &a {'x' * 500_000}\n" + "".join(
    f"    k{n}: *a\n" for n in range(20_000)
)
REPLICAS = json.dumps(
    {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web"},
        "spec": {"replicas": 2**31 - 1, "template": {"spec": {"containers": [{}]}}},
    }
)
CASES = {
    "aliases": (PLAN, DOUBLING, "aliases expand"),
    "aliases-of-long-text": (PLAN, LONG_TEXT, "aliases expand"),
    "aliases-to-import": (IMPORT, DOUBLING, "aliases expand"),
    "merges-in-a-policy": (VERIFY, MERGING, "aliases expand"),
    "aliases-in-a-job": (SUBMIT, DOUBLING, "aliases expand"),
    "deep-yaml": (PLAN, "- " * 10**6, "nests deeper"),
    "deep-json": (PLAN, '{"a":' * 10**6, "nests too deeply"),
    "deep-policy": (POLICY, "[" * 500, "nests deeper"),
    "deep-job": (SUBMIT, '{"a":' * 10**5, "nests deeper"),
    "replicas": (PLAN, REPLICAS, "more than 200,000 pods"),
    "tasks": (SIMULATE, "name,duration,tasks\na,1,2000000000", "limits of 1 to 100,000"),
    "repeats": (f"{SIMULATE} --repeat {10**12}", "name,duration\na,1", "more tasks than the limit"),
    "exponent": (SIMULATE, "name,duration,cpu\na,1,1e999999999", "exponent beyond"),
    "digits": (POLICY, f"version: 1\naging: {'9' * 10**7}", "is not a duration"),
}


def capped(most_bytes=GIB):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, most_bytes))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))

    # Each of numpy's threads would claim a buffer under the cap.
    return {"preexec_fn": cap, "env": {"OPENBLAS_NUM_THREADS": "1"}}


def assert_refused(done, words):
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert words in done.stderr
    assert len(done.stderr) < 1000


def size(most_bytes):
    return f"{show_quantity('memory', most_bytes)}B"


# One of each kind of limit is enough for a quick run.
QUICK = ("aliases", "deep-policy", "tasks", "exponent")


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=() if case in QUICK else pytest.mark.long) for case in CASES]
)
def test_a_small_file_that_stands_for_too_much(command, tmp_path, case):
    line, text, words = CASES[case]
    (tmp_path / "input").write_text(text)
    assert_refused(command(*line.format(tmp_path / "input").split(), **capped()), words)


FILES = {
    PLAN: load.MOST_BYTES,
    POLICY: policy.MOST_BYTES,
    IMPORT: importing.MOST_BYTES,
    SIMULATE: workloads.MOST_BYTES,
    SUBMIT: job_file.MOST_BYTES,
}


@pytest.mark.parametrize("line", FILES)
def test_a_file_that_is_too_large_is_not_read(command, tmp_path, line):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(FILES[line] + 1)
    done = command(*line.format(file.name).split(), **capped())
    assert_refused(done, f"larger than the limit of {size(FILES[line])}")


@pytest.mark.parametrize(
    ("line", "start", "more", "words", "memory"),
    [
        (PLAN, b"", b"y\n", "one YAML object is larger", GIB),
        pytest.param(
            PLAN, b"a: [", b"~,", "more values than the limit", GIB, marks=pytest.mark.long
        ),
        pytest.param(
            PLAN, b'{"a": "', b"xx", "JSON with no break", 2 * GIB, marks=pytest.mark.long
        ),
        (SIMULATE, b"name,duration\n", b"a,1\n", "larger than the limit", GIB),
    ],
)
def test_a_pipe_that_never_ends(command, line, start, more, words, memory):
    process = command.start(*line.format("-").split(), bufsize=0, **capped(memory))
    pipe, process.stdin = process.stdin, None

    def feed():
        with suppress(BrokenPipeError), pipe:
            pipe.writelines(chain([start], repeat(more * 2**15)))

    threading.Thread(target=feed, daemon=True).start()
    process.wait(20 * CPU_SECONDS)  # On a busy machine, those seconds are slow to come.
    assert_refused(command.finish(process), words)


def test_limits_on_one_object_do_not_add_up_over_a_list(monkeypatch):
    for name in ("MOST_HELD_VALUES", "MOST_ALIASED_VALUES"):
        monkeypatch.setattr(yaml_tree, name, 10_000)
    monkeypatch.setattr(yaml_tree, "MOST_HELD_BYTES", 50_000)
    text = b"usual: &usual [a, b, c]\nitems:\n" + b"- {kind: Pod, spec: *usual}\n" * 10_000
    assert sum(each.is_item for each in yaml_tree.read_yaml([text], "", early="items")) == 10_000


def test_the_docs_state_the_limits_that_hold():
    page = (ROOT / "docs/limits.md").read_text().replace(" GiB", "GiB")
    sizes = (*FILES.values(), yaml_tree.MOST_HELD_BYTES, json_stream.MOST_UNSPLIT_BYTES)
    counts = (
        *(yaml_tree.MOST_ALIASED_VALUES, yaml_tree.MOST_HELD_VALUES, stand_ins.MOST_REPLICAS),
        *(workloads.MOST_LINES, workloads.MOST_TASKS, workloads.MOST_TASKS_IN_JOB),
    )
    wanted = [*map(size, sizes), *(f"{each:,}" for each in counts)]
    wanted += [f"{yaml_tree.MOST_DEPTH} levels", f"{MOST_LIST_DEPTH} lists"]
    assert [each for each in wanted if f" {each}" not in page.replace(" MiB", "MiB")] == []
