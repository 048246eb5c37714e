import copy
import gzip
import io
import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from apportion.adapters import source
from apportion.adapters.kubernetes import load as loading
from apportion.adapters.kubernetes import load_cluster
from apportion.adapters.kubernetes.decoding import json_stream
from apportion.spec.errors import InputError
from support.kube.manifests import (
    GPU,
    REQUIRED,
    container,
    load,
    node,
    pod,
    refusal,
    thing,
    workload,
)

OBJECTS = [
    node(taints=[{"key": "a", "effect": "NoSchedule"}]),
    pod(
        meta={"labels": {"who": 'Zoë }, {"metadata"'}, "creationTimestamp": "2026-03-02T12:00:00Z"},
        containers=[container({"cpu": "100m"}, {GPU: 1})],
        affinity={"podAffinity": {REQUIRED: [{"topologyKey": "z", "labelSelector": {}}]}},
    ),
    workload("Job", parallelism=2),
    thing("ResourceQuota", "q", spec={"hard": {"cpu": 4}}),
    thing("PodDisruptionBudget", "b", "policy/v1", spec={"minAvailable": 1, "selector": {}}),
    thing("Service", "s"),
]
LIST = {"apiVersion": "v1", "items": OBJECTS, "kind": "List"}
AS_JSON = json.dumps(LIST, indent=4, ensure_ascii=False)
AS_YAML = yaml.safe_dump(LIST, allow_unicode=True)
DOCUMENTS = yaml.safe_dump_all(OBJECTS, allow_unicode=True)

quick = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=200,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


@pytest.fixture
def read(monkeypatch):
    def read_from_stdin(data):
        data = data.encode() if isinstance(data, str) else data
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
        return load_cluster(["-"])

    return read_from_stdin


def expected(objects=OBJECTS):
    return loading.cluster_from_objects(objects, "<stdin>")


def pod_text(labels="{}", requests="{}", more=""):
    return (
        f"apiVersion: v1\nkind: Pod\nmetadata: {{name: p, labels: {labels}}}\n"
        f"spec:\n  containers:\n  - resources: {{requests: {requests}}}\n  {more}\n"
    )


FORMS = {
    "json": AS_JSON,
    "json-array": json.dumps(OBJECTS),
    "json-documents": "".join(json.dumps(each, indent=1) for each in OBJECTS),
    "json-between-dashes": "\n---\n".join(map(json.dumps, OBJECTS)),
    "json-twice": f"{AS_JSON}\n\ufeff{AS_JSON}",
    "yaml": AS_YAML,
    "yaml-documents": f"---\n# Source: chart/empty.yaml\n---\n{DOCUMENTS}---\n",
    "yaml-flow": yaml.safe_dump(LIST, default_flow_style=True),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_cluster(read, form, newline, encoding):
    assert read(FORMS[form].replace("\n", newline).encode(encoding)) == expected()


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump])
def test_the_items_of_a_typed_list_need_no_kind(read, dump):
    bare = {key: value for key, value in pod().items() if key not in ("apiVersion", "kind")}
    assert read(dump({"apiVersion": "v1", "items": [bare], "kind": "PodList"})) == expected([pod()])


def test_numbers_never_pass_through_a_float(read):
    requests = '{"cpu": 0.1, "memory": 9007199254740993.0, "ephemeral-storage": 1e3}'
    as_json = json.dumps(pod(containers=[container("?")])).replace('"?"', requests)
    exact = {"cpu": 100, "memory": 2**53 + 1, "ephemeral-storage": 1000, "pods": 1}
    with_null = as_json.replace('"status": {}', '"status": null')
    for text in (as_json, with_null, pod_text(requests=requests)):
        assert [each.request for each in read(text).tasks.values()] == [exact]


def test_yaml_text_stays_as_written(read):
    found = read(pod_text("{a: no, b: 010, c: 1e3, d: 12:30, e: 1.10, preemptible: false}"))
    labels = found.tasks["default/p"].labels
    assert list(labels.values()) == ["no", "010", "1e3", "12:30", "1.10", "false"]
    assert {type(each) for each in labels.values()} == {str}
    assert found.tasks["default/p"].opts_out


def test_anchors_and_merge_keys(read):
    found = read(pod_text("&base {cpu: 1, memory: 5}", "{cpu: 2, <<: *base}"))
    assert found.tasks["default/p"].request == {"cpu": 2000, "memory": 5, "pods": 1}


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)
)
BAD_FILES = {
    "is empty": "",
    "holds no Kubernetes object": '{"kind": "List", "items": []}',
    "<stdin>:6: Pod p: spec.containers[0].resources.requests.cpu: '010'": pod_text(
        requests="{cpu: 010}"
    ),
    "'12:30' is not a quantity": pod_text(requests="{cpu: 12:30}"),
    "spec.priority: expected a whole number, not '1e3'": pod_text(more="priority: 1e3"),
    "<stdin>:7: spec: duplicate key 'containers', first on line 5": pod_text(more="containers: []"),
    "keep one, or add ---": pod_text() + pod_text(),
    "render it first": pod_text("{{ .Values.labels }}"),
    "the tag '!gpu'": pod_text("{a: !gpu b}"),
    "aliases expand": ALIAS_BOMB,
    "*a names no anchor": "a: &a [*a]",
    "nests deeper than 100": "a: " + "[" * 200,
    "nests too deeply": "[" * 200_000,
    "spec.containers: is required": "kind: Pod\nmetadata: {name: p}\nspec: {nodeName: n}",
    "Fix: write Pod": json.dumps(pod() | {"kind": "pod"}),
    "'Pod.' is not a kind": json.dumps(pod() | {"kind": "Pod."}),
    "not tabs": "kind: Pod\nspec:\n\tnodeName: a",
    "Fix: write apps/VERSION": json.dumps(workload("Deployment") | {"apiVersion": "v1"}),
    "metadata.labels.a: expected text, not 1.5": json.dumps(pod(meta={"labels": {"a": 1.5}})),
    "expected a number or a quantity, not true": json.dumps(
        pod(containers=[container({"cpu": True})])
    ),
    "expected a time": json.dumps(pod(meta={"creationTimestamp": "2026-03-02 12:00"})),
    r"'a\x1b[2J' is not a Kubernetes name": json.dumps(pod("a\x1b[2J")),
    "error from the server: 'no'": '{"kind": "Status", "status": "Failure", "message": "no"}',
    "-o json": "NAME   READY   STATUS\nweb-0  1/1     Running\n",
    "<stdin>:2: the JSON is malformed": '{"kind": "List",\n"items": [}',
    "gzip": gzip.compress(b"{}", mtime=0),
    "binary data": bytes(range(256)),
    "save it as UTF-8": AS_JSON.encode("latin-1"),
    "not valid Unicode": AS_JSON.encode("utf-16")[:-1],
}


@pytest.mark.parametrize("words", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(read, words):
    with pytest.raises(InputError) as caught:
        read(BAD_FILES[words])
    assert words in str(caught.value)
    assert str(caught.value).isprintable()


def test_files_that_cannot_be_read(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "MOST_BYTES", 1024)
    (tmp_path / "large").write_text(AS_JSON, encoding="utf-8")
    for name, words in (("absent", "cannot be read"), ("", "directory"), ("large", "of 1KiB")):
        with pytest.raises(InputError, match=words):
            load_cluster([tmp_path / name])


@pytest.mark.parametrize("text", [AS_JSON, AS_YAML], ids=["json", "yaml"])
def test_a_list_cut_anywhere_is_refused(read, text):
    for length in range(0, text.rindex("kind"), 13):
        with pytest.raises(InputError):
            read(text[:length])


def test_copies_of_an_object(tmp_path):
    old, new = (pod(meta={"resourceVersion": v}, nodeName=f"n{v}") for v in ("9", "10"))
    assert load(old, new).tasks["ml/p"].node == load(new, old).tasks["ml/p"].node == "n10"
    files = {"a.json": AS_JSON, "b.yaml": AS_YAML, "c.json": json.dumps(pod())}
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    assert len(load_cluster([tmp_path / "a.json", tmp_path / "b.yaml"]).tasks) == 3
    with pytest.raises(InputError, match=r"c\.json: Pod ml/p: differs from its copy in .*a\.json"):
        load_cluster([tmp_path / name for name in files])


def test_an_unknown_field_is_a_slip_unless_a_server_stored_it():
    affinity = {"rackAffinity": {}}
    assert refusal(pod(affinity=affinity)).field == "spec.affinity.rackAffinity"
    assert "rackAffinity" in load(pod(meta={"uid": "1"}, affinity=affinity)).warnings[0]


class TestStreaming:
    @pytest.fixture(autouse=True)
    def tiny_buffers(self, monkeypatch):
        monkeypatch.setattr(source, "CHUNK_BYTES", 301)
        monkeypatch.setattr(json_stream, "SPLIT_ABOVE_BYTES", 500)
        monkeypatch.setattr(json_stream, "MOST_UNSPLIT_BYTES", 8000)

    @pytest.fixture
    def pods(self):
        decoys = [{"metadata": {}}, {"metadata": {}}]
        return [pod(f"p{index}", decoys=decoys) for index in range(200)]

    @pytest.mark.parametrize("indent", [None, 4])
    @pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
    def test_lists_far_larger_than_the_buffer(self, read, pods, indent, encoding):
        lists = (LIST, LIST | {"items": pods[:100]}, *pods[100:150], LIST | {"items": pods[150:]})
        text = "\n".join(json.dumps(each, indent=indent) for each in lists)
        assert read(text.encode(encoding)) == expected(OBJECTS + pods)

    def test_a_typed_list(self, read, pods):
        items = [{"metadata": each["metadata"], "spec": each["spec"]} for each in pods]
        whole = {"kind": "PodList", "apiVersion": "v1", "metadata": {}, "items": items}
        assert read(json.dumps(whole)) == expected(pods)

    def test_an_error_has_its_line_in_the_whole_file(self, read, pods):
        text = json.dumps(LIST | {"items": pods}, indent=4)
        with pytest.raises(InputError) as caught:
            read(text.replace('"p199"', "p199"))
        assert caught.value.line == text[: text.index("p199")].count("\n") + 1

    def test_a_fault_in_a_run_of_pods_names_its_pod(self, read, pods):
        pods[150]["metadata"]["name"] = "a b"
        with pytest.raises(InputError, match=r"Pod .*a b: metadata.name"):
            read(json.dumps(LIST | {"items": pods}))

    def test_what_only_looks_like_a_pod_is_none(self, read, pods):
        pods[150]["kind"] = "Sandbox"
        assert read(json.dumps(LIST | {"items": pods})).skipped == {"Sandbox": 1}

    def test_what_cannot_be_split_has_a_limit(self, read):
        with pytest.raises(InputError, match="larger than the limit"):
            read(json.dumps(pod(padding="x" * 10_000)))


def places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


JUNK = [None, True, -1, 1.5, 10**400, "", "x", "\ud800", [], [None], [[]], {}, {"name": 1}]


@quick
@given(st.integers(0, len(list(places(LIST))) - 1), st.sampled_from(JUNK))
def test_any_value_anywhere_is_read_or_refused(read, index, junk):
    damaged = copy.deepcopy(LIST)
    holder, key = list(places(damaged))[index]
    holder[key] = junk
    with suppress(InputError):
        load(damaged)
    with suppress(InputError):
        read(json.dumps(damaged))


@quick
@given(st.sampled_from([AS_JSON, DOCUMENTS]), st.integers(0, 3000), st.binary(max_size=3))
def test_any_damaged_text_is_read_or_refused(read, text, position, junk):
    data = text.encode()
    with suppress(InputError):
        read(data[:position] + junk + data[position + 1 :])
