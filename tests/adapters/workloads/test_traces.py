import pytest

from apportion.adapters.workloads import is_node_list, load_nodes, parse_workload, write_workload
from apportion.adapters.workloads.sacct_fields import COMMAND
from apportion.spec.errors import InputError
from apportion.spec.model.cluster import Node
from apportion.spec.model.constraints import Requirement
from apportion.spec.model.workload import Submission
from support.paths import ROOT

GPU = "nvidia.com/gpu"
PODS = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,\
scheduled_time
share,1500,1024,1,250,,BE,Failed,20,100,30.0
picky,8000,2048,2,1000,T4|A10,LS,Running,10,500,10
waits,1000,0,0,0,nan,Burstable,Pending,40,45,nan
stays,1000,512,0,0,,Guaranteed,Running,50,,50
"""
NODES = "sn,cpu_milli,memory_mib,gpu,model\nplain,4000,1024,0,\nfast,8000,2048,2,T4\n"


def refusal(text):
    with pytest.raises(InputError) as caught:
        parse_workload(text, "trace")
    return str(caught.value)


def test_openb_pods():
    workload = parse_workload(PODS)
    assert [(j.name, j.class_name, j.submit, j.duration, j.request) for j in workload.jobs] == [
        ("picky", "LS", 10, 490, {"cpu": 8000, "memory": 2**31, GPU: 2}),
        ("share", "BE", 20, 70, {"cpu": 1500, "memory": 2**30, GPU: 1}),
        ("waits", "Burstable", 40, 5, {"cpu": 1000}),
        ("stays", "Guaranteed", 50, None, {"cpu": 1000, "memory": 2**29}),
    ]
    (picky,), *others = (job.constraints.node_filters for job in workload.jobs)
    assert picky.any_of == ((Requirement("nvidia.com/gpu.product", "In", ("T4", "A10")),),)
    assert others == [(), (), ()]
    ranked = sorted(workload.classes, key=lambda name: workload.classes[name].priority)
    assert ranked == ["BE", "Burstable", "Guaranteed", "LS"]
    assert workload.notes == (
        "1 pod: a share of a GPU is rounded up to a whole one",
        "1 pod: never scheduled, so run for as long as they existed",
        "1 pod: never deleted, so run for ever",
    )
    assert parse_workload(write_workload(workload)).jobs == workload.jobs


def test_bad_openb_pods():
    assert "has times" in refusal("name,cpu_milli,memory_mib,num_gpu,gpu_milli\na,1,1,1,1000")
    assert "trace:2: pod 'share': deletion_time: 25 is" in refusal(PODS.replace(",100,", ",25,"))
    assert "list of nodes" in refusal(NODES)


def test_openb_nodes(tmp_path):
    (path := tmp_path / "nodes").write_text(NODES, encoding="utf-16")
    assert is_node_list(path)
    assert list(load_nodes(path).nodes.values()) == [
        Node(
            "plain",
            {"cpu": 4000, "memory": 2**30, "pods": 110},
            {"kubernetes.io/hostname": "plain"},
        ),
        Node(
            "fast",
            {"cpu": 8000, "memory": 2**31, GPU: 2, "pods": 110},
            {"kubernetes.io/hostname": "fast", "nvidia.com/gpu.product": "T4"},
        ),
    ]
    path.write_text(NODES + "fast,1,1,1,T4\n")
    with pytest.raises(InputError, match="nodes:4: node 'fast': sn: is used twice"):
        load_nodes(path)


def test_what_is_no_node_list(tmp_path):
    (tmp_path / "pods").write_text(PODS)
    (tmp_path / "dump").write_text('{"kind": "List", "items": []}')
    (tmp_path / "binary").write_bytes(b"\1\2\3\4\0")
    assert not any(map(is_node_list, ("-", tmp_path, tmp_path / "absent", *tmp_path.iterdir())))
    with pytest.raises(InputError, match="is not an openb node list"):
        load_nodes(tmp_path / "pods")


USUAL = {
    "JobID": "7",
    "JobName": "train",
    "Account": "lab",
    "QOS": "normal",
    "Partition": "gpu",
    "Submit": "2025-03-03T09:00:00",
    "Start": "2025-03-03T09:10:00",
    "End": "2025-03-03T10:10:00",
    "Elapsed": "01:00:00",
    "Timelimit": "1-00:00:00",
    "State": "COMPLETED",
    "NNodes": "2",
    "ReqTRES": "billing=8,cpu=8,gres/gpu=4,mem=62.50G,node=2",
    "AllocTRES": "billing=16,cpu=16,gres/gpu=4,mem=62.50G,node=2",
}
NEVER_STARTED = {"Start": "None", "Elapsed": "00:00:00", "AllocTRES": ""}


def sacct(*changes, without=(), end=""):
    titles = [title for title in USUAL | changes[0] if title not in without]
    rows = [[(USUAL | change)[title] for title in titles] for change in changes]
    return "".join("|".join(row) + end + "\n" for row in (titles, *rows))


def summary(text):
    return [(job.name, job.submit, job.duration) for job in parse_workload(text).jobs]


@pytest.mark.parametrize(
    "text",
    [
        sacct({}),
        sacct({}, end="|"),
        sacct({}, {"JobID": "7.batch"}, {"JobID": "7.0", "Timelimit": ""}),
        sacct({"JobName": '"a|b||c'}),
        sacct({"JobName": "a|b"}, end="|"),
        sacct({}, without=("Elapsed",)),
        sacct({"ElapsedRaw": "3600", "TimelimitRaw": "1440"}, without=("Elapsed", "Timelimit")),
        sacct({"Submit": "1740992400"}, without=("Start", "End")),
        sacct({"ReqTRES": "cpu=16,gres/gpu=4,mem=64000M"}, without=("AllocTRES",)),
        sacct({"AllocTRES": "cpu=16,gres/gpu:a100=4,gres/gpu=4,mem=64000,node=2"}),
        sacct({"AllocTRES": "cpu=16,gres/gpu:a100=3,gres/gpu:t4=1,gres/gpumem=1G,mem=62.5G"}),
        sacct({}) + sacct({"State": "RUNNING", "End": "Unknown", "Elapsed": "10:00"}),
        sacct({}).replace("|", ";"),
    ],
)
def test_one_slurm_job_however_it_is_printed(text):
    workload = parse_workload(text)
    assert workload.jobs == (
        Submission(
            name="7",
            tenant="lab",
            class_name="normal",
            submit=0,
            duration=3600,
            tasks=2,
            request={"cpu": 8000, "memory": 32_000 * 2**20, GPU: 2},
            max_runtime=86_400,
        ),
    )
    assert workload.classes == {}


@pytest.mark.parametrize("limit", ["UNLIMITED", "Partition_Limit", ""])
def test_slurm_without_limit_account_or_qos(limit):
    (job,) = parse_workload(sacct({"Timelimit": limit}, without=("Account", "QOS"))).jobs
    assert (job.max_runtime, job.tenant, job.class_name) == (None, "default", "gpu")


def test_arrays_heterogeneous_jobs_and_jobs_that_never_started():
    text = sacct(
        {"JobID": "8_1", "Submit": "2025-03-03T09:01:00"},
        {"JobID": "8_1.extern"},
        {"JobID": "8_[2-90:2%4]", "State": "PENDING", **NEVER_STARTED, "Start": "Unknown"},
        {"JobID": "9+0"},
        {"JobID": "9+1", "Elapsed": "00:00:00"},
        {"JobID": "5", "Submit": "2025-03-01T00:00:00", "State": "CANCELLED by 9", **NEVER_STARTED},
    )
    assert summary(text) == [("9+0", 0, 3600), ("9+1", 0, 1), ("8_1", 60, 3600)]
    assert parse_workload(text).notes == (
        "2 records: skipped, as the job never started",
        "2 jobs: part of a heterogeneous job, but started on their own",
    )


@pytest.mark.parametrize(
    ("state", "jobs"),
    [
        ("REQUEUED", [("7", 0, 3600)]),
        ("RESIZING", [("7", 0, 3900)]),
        ("FAILED", [("7", 0, 300), ("7.2", 3600, 3600)]),
    ],
)
def test_a_job_id_that_is_told_twice(state, jobs):
    first = {"Submit": "2025-03-03T08:00:00", "Elapsed": "00:05:00", "State": state}
    assert summary(sacct({}, first)) == jobs


def test_a_running_job_is_cut_off_at_the_latest_time():
    running = {"JobID": "8", "Start": "2025-03-03T10:00:00", "End": "Unknown", "State": "RUNNING"}
    assert summary(sacct({}, running, without=("Elapsed",)))[1] == ("8", 0, 600)


def test_what_slurm_says_and_a_job_cannot_is_noted():
    tres = "cpu=3,gres/gpu:a100=3,license/solver=1,node=2"
    workload = parse_workload(sacct({"AllocTRES": tres}))
    assert workload.jobs[0].request == {"cpu": 1500, GPU: 2}
    assert workload.notes == (
        "ignored the trackable resources license/solver",
        "1 job: GPUs do not divide evenly among the nodes, so are rounded up",
        "1 job: the type of GPU is ignored",
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (sacct({}, without=("Submit",)), f"no column Submit. Fix: export with `{COMMAND}`"),
        (sacct({}, without=("Elapsed", "End")), "no column ElapsedRaw"),
        ("JobID           JobName  Partition\n------------ ---------- ----------\n", COMMAND),
        (sacct({}).split("\n")[1], COMMAND),
        (sacct({"Comment": "a|b"}), "trace:2: the line has 16 fields"),
        (sacct({})[:-60], "the line has 13 fields"),
        (sacct({"Submit": "Ystday 09:00"}), "SLURM_TIME_FORMAT=standard"),
        (sacct({"Submit": "2025-02-30T00:00:00"}), "no date"),
        (sacct({"Submit": "1025-02-03T00:00:00"}, {"JobID": "8"}), "limit of 36500d"),
        (sacct({"End": "2025-03-03T09:05:00"}, without=("Elapsed",)), "TZ=UTC"),
        (sacct({"AllocTRES": "cpu=many"}), "trace:2: job '7': alloctres: 'many'"),
        (sacct({"Elapsed": ""}, without=("Start",)), "has no elapsed time"),
        (sacct({"AllocTRES": "node=1M"}), "more nodes than"),
        (sacct({"State": "PENDING", **NEVER_STARTED}), "holds no job; 1 record: skipped"),
    ],
)
def test_bad_sacct_output(text, words):
    assert words in refusal(text)


def test_the_docs_give_the_command():
    page = (ROOT / "docs" / "workloads.md").read_text(encoding="utf-8")
    assert COMMAND in page.replace("\\\n  ", "")
