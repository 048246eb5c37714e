"""The parsers against generated input. APPORTION_EXAMPLES makes a run longer."""

import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from apportion.adapters.duration import parse_duration
from apportion.adapters.fields import FieldError
from apportion.adapters.importing import import_policy
from apportion.adapters.job_file import load_job
from apportion.adapters.policy.load import load_policy, parse_policy
from apportion.adapters.policy.text import write_policy
from apportion.adapters.quantity import parse_amount, parse_typed_amount
from apportion.adapters.workloads import parse_workload, write_workload
from apportion.adapters.workloads.placement import parse_constraints, show_constraints
from apportion.adapters.yaml_tree import read_yaml
from apportion.spec.errors import InputError
from apportion.spec.model.constraints import selects
from support.examples import repeatable
from support.kube.manifests import REQUIRED, expression, pod, task
from support.paths import ROOT

EXAMPLES = ROOT / "examples"
TRAPS = [
    *("", " ", "no", "null", "~", "010", "-0", "1e3", "1e-99", "1e100", "12:30", "0x10", "1_000"),
    *("1,5", "1.000", ".", "-1", "0", "9" * 99, "9" * 5000, "NaN", "8Ei", "512m", "36501d", "1/0s"),
    *("a@", "@a", "<<", "*", "=", "\u0663", "\xb2", "\x1b[2J", "\u202e", "\xa0", "\U0001f680"),
]
WORDS = st.sampled_from(TRAPS) | st.text("019.,-+eEmMiGdhs/@=|!: ", max_size=7)
TREES = st.recursive(
    st.none() | WORDS,
    lambda below: st.lists(below, max_size=3) | st.dictionaries(WORDS, below, max_size=3),
    max_leaves=6,
)


@repeatable(100)
@given(st.tuples(*[st.integers(0, 500)] * 4))
def test_a_duration_is_the_sum_of_its_parts(counts):
    text = "".join(f"{n}{unit}" for n, unit in zip(counts, "dhms", strict=True) if n) or "0"
    days, hours, minutes, seconds = counts
    assert parse_duration(text) == ((days * 24 + hours) * 60 + minutes) * 60 + seconds


@repeatable(200)
@given(st.sampled_from(["cpu", "memory", "nvidia.com/gpu"]), WORDS)
def test_a_typed_amount_is_kubernetes_own_or_refused(resource, text):
    with suppress(FieldError):
        assert parse_typed_amount(resource, text) == parse_amount(resource, text) >= 0


def as_text(tree):
    if isinstance(tree, dict):
        return {key: as_text(value) for key, value in tree.items()}
    return list(map(as_text, tree)) if isinstance(tree, list) else tree and str(tree)


@repeatable(100)
@given(TREES, st.booleans(), st.booleans())
@example({"<<": []}, False, False)
def test_yaml_is_read_as_pyyaml_reads_it(tree, flow, unicode):
    text = yaml.safe_dump([tree, tree], default_flow_style=flow, allow_unicode=unicode)
    try:
        [document] = read_yaml([text.encode()], "")
    except InputError as error:
        assert "no-break" in error.fix
    else:
        assert as_text(document.value) == yaml.safe_load(text)


KEYS, VALUES = st.sampled_from("abc"), st.lists(st.sampled_from("xyz"), min_size=1, max_size=2)
TESTS = st.dictionaries(KEYS, st.tuples(st.integers(0, 3), VALUES), min_size=1)


@repeatable(100)
@given(TESTS, st.dictionaries(KEYS, st.sampled_from("xyz")))
def test_a_selector_means_the_same_in_a_cell_and_in_a_manifest(tests, labels):
    cells, expressions, wanted = [], [], True
    for key, (form, values) in tests.items():
        choice, has = "|".join(values), labels.get(key)
        cells.append([f"{key}={choice}", f"{key} != {choice}", key, f"!{key}"][form])
        operator = ["In", "NotIn", "Exists", "DoesNotExist"][form]
        expressions.append(expression(key, operator, *values * (form < 2)))
        wanted &= [has in values, has not in values, has is not None, has is None][form]
    terms = {"nodeSelectorTerms": [{"matchExpressions": expressions}]}
    from_manifest = task(pod(affinity={"nodeAffinity": {REQUIRED: terms}})).constraints
    for constraints in (from_manifest, parse_constraints(", ".join(cells), "", "", "", "t", "c")):
        [[selector]] = (each.any_of for each in constraints.node_filters)
        assert selects(selector, labels) == wanted


@repeatable(200)
@given(st.integers(0, 3), st.text("ab$*=!|:,/ 18UDP.", max_size=8))
def test_any_cell_of_constraints_reads_back_or_is_refused(column, text):
    try:
        read = parse_constraints(*(text * (n == column) for n in range(4)), "t", "c")
    except FieldError:
        return
    shown = show_constraints(read, "t", "c")
    assert parse_constraints(**shown, tenant="t", class_name="c") == read


def places(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def check_policy(policy):
    assert parse_policy(write_policy(policy)) == policy


SAMPLES = {
    "policy": (
        yaml.safe_load((EXAMPLES / "changes/base.yaml").read_text()),
        lambda file: check_policy(load_policy(file)),
    ),
    "queues": (
        list(yaml.safe_load_all((EXAMPLES / "kueue/queues.yaml").read_text())),
        lambda file: check_policy(import_policy([file]).policy),
    ),
    "job": (
        {"command": ["a"], "resources": {"cpu": 1}, "grace": 1, "node_selector": {"a": "b"}},
        load_job,
    ),
}


@pytest.mark.parametrize("sample", SAMPLES)
@repeatable(60)
@given(data=st.data())
def test_any_value_anywhere_is_read_or_refused(tmp_path_factory, sample, data):
    tree, read = SAMPLES[sample]
    tree = json.loads(json.dumps(tree))
    for _ in range(data.draw(st.integers(1, 2))):
        found = list(places(tree))
        holder, key = found[data.draw(st.integers(0, len(found) - 1))]
        if isinstance(holder, dict) and data.draw(st.integers(0, 4)) == 4:
            holder[data.draw(WORDS)] = holder.pop(key)
        else:
            holder[key] = data.draw(WORDS | TREES)
    file = tmp_path_factory.getbasetemp() / "fuzzed"
    file.write_text(data.draw(st.sampled_from([json.dumps, yaml.safe_dump]))(tree))
    try:
        read(file)
    except InputError as error:
        assert error.file != "<policy>"  # That is what was written back.
        assert str(error).isprintable()


TABLES = [
    "name;tenant;submit;duration;tasks;priority;grace;checkpoint;failures;cpu;memory;node_selector\n"
    "a;lab;0;1h;2;5;30;10m;1;500m;1Gi;zone=a",
    "name;cpu_milli;memory_mib;num_gpu;gpu_milli;gpu_spec;qos;pod_phase;creation_time;"
    "deletion_time;scheduled_time\na;1000;1024;1;500;T4;LS;Running;0;90;10",
    "JobID|Account|QOS|Submit|Start|End|Elapsed|Timelimit|State|NNodes|AllocTRES\n"
    "1|lab|low|2026-03-02T12:00:00|2026-03-02T12:01:00|2026-03-02T13:01:00|01:00:00|1-00:00:00"
    "|COMPLETED|2|cpu=4,mem=8G,node=2,gres/gpu=2",
]


@pytest.mark.parametrize("table", TABLES, ids=["csv", "openb", "sacct"])
@repeatable(100)
@given(column=st.integers(0, 11), kept=st.sampled_from([0, 0, 2, 4, 10, 17, 27]), word=WORDS)
@example(column=9, kept=0, word="1e100")
@example(column=5, kept=2, word=",A10")
def test_any_cell_of_a_workload_reads_back_or_is_refused(table, column, kept, word):
    assert len(parse_workload(table).jobs) == 1
    header, row = table.split("\n")
    separator = "|" if "|" in header else ";"
    cells = row.split(separator)
    cells[column % len(cells)] = cells[column % len(cells)][:kept] + word
    try:
        workload = parse_workload(f"{header}\n{separator.join(cells)}")
    except InputError as error:
        assert str(error).isprintable()
    else:
        assert parse_workload(write_workload(workload)).jobs == workload.jobs
