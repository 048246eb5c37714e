import io
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from apportion.adapters.workloads import load_workload, parse_workload, spread_over, write_workload
from apportion.spec.errors import InputError
from apportion.spec.model.constraints import (
    Constraints,
    HostPort,
    NodeFilter,
    Requirement,
    Toleration,
)
from apportion.spec.model.workload import Role, Submission, Workload
from support.examples import search

GPU = "nvidia.com/gpu"
PLAIN = (
    "name,tenant,class,submit,duration,tasks,cpu,memory,nvidia.com/gpu\n"
    "train-1,vision,batch,90m,3600,4,8,32Gi,8\n"
    "café,lab,,0,forever,1,0.5,512Mi,0\n"
)
JOBS = (
    Submission(
        name="café", tenant="lab", submit=0, duration=None, request={"cpu": 500, "memory": 2**29}
    ),
    Submission(
        name="train-1",
        tenant="vision",
        class_name="batch",
        submit=5400,
        duration=3600,
        tasks=4,
        request={"cpu": 8000, "memory": 2**35, GPU: 8},
    ),
)


def each_cell(change):
    return "".join(",".join(map(change, line.split(","))) + "\n" for line in PLAIN.splitlines())


def job_with(column, cell, separator=","):
    cells = {"name": "a", "duration": "1", column: f'"{cell}"'}
    (job,) = parse_workload(f"{separator.join(cells)}\n{separator.join(cells.values())}").jobs
    return job


def refusal(text):
    with pytest.raises(InputError) as caught:
        parse_workload(text, "w.csv")
    return str(caught.value)


SAVED = {
    "plain": PLAIN.encode(),
    "bom": PLAIN.encode("utf-8-sig"),
    "unicode text": PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "cp1252": PLAIN.encode("cp1252"),
    "cr": PLAIN.replace("\n", "\r").encode(),
    "decimal commas": PLAIN.replace(",", ";").replace("0.5", "0,5").encode(),
    "sep line": ("sep=;\r\n" + PLAIN.replace(",", ";")).encode(),
    "quoted and padded": each_cell(' "{}" '.format).encode(),
    "upper header": (PLAIN[:66].upper() + PLAIN[66:]).encode(),
    "empty rows and columns": (PLAIN.replace("\n", ",,\n") + ",,,,,,,,,,\n\n").encode(),
    "floats": PLAIN.replace("3600,4,8", "3600.0,4.0,8.0").encode(),
    "clock": PLAIN.replace("90m,3600", "1:30:00,01:00:00").encode(),
    "title": ("Week 12,,\n\n" + PLAIN).encode(),
    "index": "".join(
        f"{index},{line}\n" for index, line in zip(("", 0, 1), PLAIN.splitlines(), strict=True)
    ).encode(),
    "joined": PLAIN.replace("café", "\ufeff" + PLAIN[:66] + "café").encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_jobs(form, tmp_path):
    (path := tmp_path / "w.csv").write_bytes(SAVED[form])
    workload = load_workload(path)
    assert workload.jobs == JOBS
    assert workload.classes == {}
    assert workload.source == str(path)


def test_stdin(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PLAIN.encode())))
    assert load_workload("-").jobs == JOBS


def test_a_spreadsheet_file_is_told_to_be_saved_as_csv(tmp_path):
    (path := tmp_path / "w.xlsx").write_bytes(b"PK\x03\x04\x14\0\x06\0")
    with pytest.raises(InputError, match="save it as CSV"):
        load_workload(path)


def test_ties_keep_their_order_and_equal_requests_are_one_dict():
    jobs = parse_workload("name,submit,duration,cpu\nz,5,1,1\ny,0,1,1000m\nx,5,1,1\n").jobs
    assert [(job.name, job.tenant) for job in jobs] == [(name, "default") for name in "yzx"]
    assert jobs[0].request is jobs[1].request is jobs[2].request


def test_optional_columns():
    (job,) = parse_workload(
        "name,tenant,class,duration,Priority,grace,Max Runtime,checkpoint,failures,preemptible,"
        "repeatable,node-selector,tolerations,spread,Hugepages-2MI,example.com/FPGA\n"
        'a,lab,web,1h,-5,0,2h,10m,2,FALSE,no,"zone=a|b, !spot","gpu=yes:NoSchedule,*",rack,4Mi,1\n'
    ).jobs
    selector = (Requirement("zone", "In", ("a", "b")), Requirement("spot", "DoesNotExist"))
    assert (job.priority, job.grace, job.max_runtime, job.checkpoint) == (-5, 0, 7200, 600)
    assert (job.failures, job.preemptible, job.repeatable) == (2, False, False)
    assert job.request == {"hugepages-2Mi": 2**22, "example.com/FPGA": 1}
    assert job.constraints.node_filters == (NodeFilter("nodeSelector", (selector,)),)
    assert job.constraints.tolerations == (Toleration("gpu", "yes", "NoSchedule"), Toleration())
    (spread,) = job.constraints.spread
    assert spread.topology_key == "rack"
    assert spread.tasks.matches("any", {"apportion/tenant": "lab", "apportion/class": "web"})
    assert not spread.tasks.matches("any", {"apportion/tenant": "ops", "apportion/class": "web"})
    assert not spread.tasks.matches("any", {"apportion/tenant": "lab", "apportion/class": "db"})


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        *(("1,209,600", 1_209_600), ("1.209.600", 1_209_600), ("3\u202f600", 3600)),
        *(("3'600", 3600), ("3,600.00", 3600), ("3.600,00", 3600), ("3600,000", 3600)),
        *(("1e+05", 100_000), ("3,600E+03", 3600)),
        *(("1,5h", 5400), ("36:00:00", 129_600), ("1-12:00:00", 129_600)),
    ],
)
@pytest.mark.parametrize("separator", ",;")
def test_times_that_read_one_way(cell, seconds, separator):
    assert job_with("duration", cell, separator).duration == seconds


def test_three_decimals_are_a_fraction_only_where_a_comma_separates_cells():
    assert job_with("cpu", "1.125").request == {"cpu": 1125}
    assert job_with("cpu", "0,125", ";").request == {"cpu": 125}
    with pytest.raises(InputError, match=r"write 1125 or 1\.1250"):
        job_with("cpu", "1.125", ";")


@pytest.mark.parametrize(
    ("column", "cell", "words"),
    [
        ("duration", "3,600", "write 3600 or 3.6"),
        ("duration", "3.000", "write 3000 or 3"),
        ("tasks", "1.000", "thousands separator"),
        (GPU, "1.000", "thousands separator"),
        ("memory", "1,024Mi", "thousands separator"),
        ("duration", "1:30", "write 1:30:00 or 0:01:30"),
        ("duration", "1.5", "not a whole number of seconds"),
        ("duration", "-1", "not a duration"),
        ("duration", "9" * 20, "limit of 36500d"),
        ("duration", "", "is empty"),
        ("submit", "2025-03-03 09:30", "is a date"),
        ("submit", "forever", "not a duration"),
        ("tenant", "", "is empty"),
        ("tenant", "a\x1b[2J", r"'a\x1b[2J' holds a control code"),
        ("tasks", "0", "limits of 1 to 100,000"),
        ("tasks", "9" * 5000, "not a whole number"),
        ("checkpoint", "0", "no time at all"),
        ("preemptible", "maybe", "write true or false"),
        ("memory", "32", "32Mi or 32Gi"),
        ("memory", "512m", "write 512Mi"),
        ("memory", "16GB", "16Gi (binary)"),
        (GPU, "0.5", "cannot be split"),
        ("node_selector", "zone=a,zone=b", "zone=a|b"),
        ("node_selector", "zone=a gpu=b", "not a test of a label"),
        ("tolerations", "gpu:NoSchedul", "write NoSchedule"),
        ("spread", "zone=a", "not a node label"),
    ],
)
def test_a_bad_cell_is_named(column, cell, words):
    with pytest.raises(InputError) as caught:
        job_with(column, cell)
    assert (caught.value.line, caught.value.subject, caught.value.field) == (2, "job 'a'", column)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "w.csv: is empty"),
        ("name,duration\n", "holds no job"),
        ("a,lab,batch,0,60\n", "has no header"),
        ("kind: Pod\n", "JSON or YAML"),
        ("name,submit\na,0", "no column duration"),
        ("name,submit,duraton\na,0,1", "write duration"),
        ("name,submit,Duration (h)\na,0,1", "with a unit in each cell"),
        ("name,duration,gpus\na,1,1", "write nvidia.com/gpu"),
        ("name,duration,Memory (GiB)\na,1,1", "write memory"),
        ("name,duration,team\na,1,x", "write tenant"),
        ("name,duration,CPU,cpu\na,1,1,1", "cpu is given twice"),
        ("name,duration\na,1\n\na,2", "w.csv:4: job 'a': name: is also used on line 2"),
        ("name,duration,cpu\na,3,600,", "w.csv:2: the row has 4 cells"),
        ("name,duration,cpu\na,1", "w.csv:2: the row has 2 cells"),
        ("name,duration,\na,3,600", "column 3, which has no title"),
        ('name,duration,note\na,1,"x\nb,1,y', "w.csv:2: a quote is never closed"),
        ('name,duration,note\na,1,"x\ny"\nb,z,', "w.csv:4: job 'b'"),
    ],
)
def test_a_bad_file_is_named(text, words):
    assert words in refusal(text)


def test_limits():
    assert "more lines than" in refusal("name,duration\n" + "a,1\n" * 2_000_000)
    gangs = "".join(f"{index},1,100000\n" for index in range(21))
    assert "w.csv:22: job '20': the workload has more" in refusal(f"name,duration,tasks\n{gangs}")
    assert "w.csv:3: the line is longer" in refusal("name,duration\na,1\n" + "," * 1_000_001)
    assert "more columns than" in refusal("name,duration," + ",".join(map(str, range(199))))
    assert "w.csv:2: field larger" in refusal("name,duration\n" + "a" * 200_000 + ",1")


def test_other_columns_are_ignored_aloud():
    workload = parse_workload("name,duration,comment,owner\na,1,hello,me")
    assert workload.notes == ("ignored the columns comment, owner",)


def test_only_needed_columns_are_written():
    assert write_workload(Workload(jobs=JOBS)) == (
        "name,tenant,class,submit,duration,tasks,cpu,memory,nvidia.com/gpu\n"
        "café,lab,,0,forever,1,500m,512Mi,\n"
        "train-1,vision,batch,5400,3600,4,8,32Gi,8\n"
    )


def plain_job(name="a", **fields):
    return Submission(name=name, tenant="default", submit=0, duration=1, request={}, **fields)


WITH_ROLE = "name,role_of,tenant,class,duration,tasks,cpu,node_selector\nj,,lab,low,60,4,8,zone=a\n"


@pytest.mark.parametrize("row", [",j,,high,,,2,", "launcher,j,lab,high,1m,1,2,zone=a"])
def test_a_role_joins_the_job_above_it(row):
    (job,) = parse_workload(WITH_ROLE + row).jobs
    assert (job.tasks, job.size, job.roles) == (4, 5, (Role("high", 1, {"cpu": 2000}),))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (",k,,,,,2,", "no job above this row is named 'k'"),
        (",j,web,,,,2,", "tenant: a role shares that of its job"),
        (",j,,,90,,2,", "duration: a role shares that of its job"),
        (",j,,,,,2,zone=b", "a role shares the placement of its job"),
        (",j,,,,99997,2,", "more tasks than the limit of 100,000"),
    ],
)
def test_a_role_that_cannot_join_is_refused(row, cause):
    with pytest.raises(InputError, match=cause):
        parse_workload(WITH_ROLE + row)


def test_formulas_stay_text():
    jobs = tuple(map(plain_job, ("=1+1", "@x", "-2", "'+x", "a;=B1")))
    text = write_workload(Workload(jobs=jobs))
    assert text == "name,duration\n'=1+1,1\n'@x,1\n'-2,1\n''+x,1\na;'=B1,1\n"
    assert parse_workload(text).jobs == jobs


def test_a_pinned_endless_job_with_ports_reads_back():
    pin = NodeFilter("nodeSelector", ((Requirement("$name", "In", ("gpu-1.example.com",)),),))
    rules = Constraints(node_filters=(pin,), host_ports=(HostPort(80), HostPort(53, "UDP")))
    job = plain_job(constraints=rules, grace=0, max_runtime=60, preemptible=False)
    workload = Workload(jobs=(replace(job, duration=None),))
    assert write_workload(workload) == (
        "name,duration,grace,max_runtime,preemptible,node_selector,host_port\n"
        'a,forever,0,60,false,$name=gpu-1.example.com,"80,53/UDP"\n'
    )
    assert parse_workload(write_workload(workload)).jobs == workload.jobs


@pytest.mark.parametrize("port", ["0", "65536", "http", "80/ICMP", "80.5", "8.000", '"8,080"'])
def test_what_is_no_port_is_refused(port):
    with pytest.raises(InputError, match=r"host_port: .* is not a port"):
        parse_workload(f"name,duration,host_port\na,1,{port}\n")


def test_filters_that_are_one_selector_are_written_as_one():
    zone, spot = Requirement("zone", "In", ("a",)), Requirement("spot", "Exists")
    filters = (NodeFilter("nodeSelector", ((zone,),)), NodeFilter("node affinity", ((spot,),)))
    job = plain_job(constraints=Constraints(node_filters=filters))
    assert write_workload(Workload(jobs=(job,))).endswith('a,1,"zone=a,spot"\n')


@pytest.mark.parametrize(
    "job",
    [
        plain_job(" a"),
        plain_job("a\nb"),
        plain_job(constraints=Constraints(host_ports=(HostPort(80, address="127.0.0.1"),))),
        plain_job(constraints=Constraints(node_filters=(NodeFilter("volume", ()),))),
        plain_job(constraints=Constraints(spread=(spread_over("zone", "another", ""),))),
    ],
)
def test_what_a_csv_cannot_say_is_not_dropped(job):
    with pytest.raises(InputError):
        write_workload(Workload(jobs=(job,)))


NAMES = st.text("aZ0é字 ,;|\"'=+-@#.", min_size=1, max_size=6).map(str.strip).filter(bool)
LABELS = st.sampled_from(["zone", "nvidia.com/gpu.product", "$name"])
VALUES = st.sampled_from(["a", "", "V100-32", "-1"])
TIMES = st.integers(0, 36_500 * 86_400)
PERIODS = st.none() | TIMES.filter(bool)
AMOUNTS = st.builds(
    int.__mul__, st.integers(1, 10**7), st.sampled_from([1, 1000, 2**10, 2**30, 10**9, 2**60])
)
RESOURCES = st.sampled_from(["cpu", "memory", GPU, "hugepages-1Gi", "example.com/FPGA"])
REQUIREMENTS = st.builds(
    Requirement, LABELS, st.sampled_from(["In", "NotIn"]), st.lists(VALUES, min_size=1).map(tuple)
) | st.builds(Requirement, LABELS, st.sampled_from(["Exists", "DoesNotExist"]), st.just(()))
PORTS = st.builds(HostPort, st.integers(1, 65535), st.sampled_from(["TCP", "UDP", "SCTP"]))
TOLERATIONS = st.builds(
    Toleration, st.just("") | LABELS, st.none() | VALUES, st.sampled_from(["", "NoExecute"])
)
ROLES = st.builds(
    Role,
    st.just("") | NAMES,
    st.integers(1, 1000),
    st.dictionaries(RESOURCES, AMOUNTS),
    st.booleans(),
    PERIODS,
    st.none() | st.integers(-9, 9),
)


@st.composite
def submissions(draw):
    tenant, class_name = draw(NAMES), draw(st.just("") | NAMES)
    selector = tuple(draw(st.lists(REQUIREMENTS, unique_by=lambda each: each.key)))
    roles = tuple(draw(st.lists(ROLES, max_size=2)))
    return Submission(
        name=draw(NAMES),
        tenant=tenant,
        class_name=class_name,
        submit=draw(TIMES),
        duration=draw(st.none() | TIMES),
        tasks=draw(st.integers(1, 100_000 - sum(role.tasks for role in roles))),
        request=draw(st.dictionaries(RESOURCES, AMOUNTS)),
        constraints=Constraints(
            node_filters=(NodeFilter("nodeSelector", (selector,)),) if selector else (),
            host_ports=tuple(draw(st.lists(PORTS, max_size=2, unique=True))),
            tolerations=tuple(draw(st.lists(TOLERATIONS, max_size=2))),
            spread=tuple(spread_over(key, tenant, class_name) for key in draw(st.lists(LABELS))),
        ),
        priority=draw(st.none() | st.integers(-(2**31), 2**31 - 1)),
        grace=draw(st.just(30) | TIMES),
        max_runtime=draw(PERIODS),
        checkpoint=draw(PERIODS),
        failures=draw(st.integers(0, 1000)),
        preemptible=draw(st.booleans()),
        repeatable=draw(st.booleans()),
        roles=roles,
        disruption_budget=draw(st.none() | st.integers(0, 100_000)),
    )


@search(150, quick=40)
@given(st.lists(submissions(), min_size=1, max_size=4, unique_by=lambda job: job.name))
def test_what_is_written_reads_back(jobs):
    workload = Workload(jobs=tuple(sorted(jobs, key=lambda job: job.submit)))
    assert parse_workload(write_workload(workload)).jobs == workload.jobs


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.integers(0, len(PLAIN)), st.integers(0, 5), st.text(',;"\n\r\0.:-9e \x1b', max_size=5))
def test_damage_never_gives_a_traceback_or_a_control_code(at, cut, noise):
    try:
        said = parse_workload(PLAIN[:at] + noise + PLAIN[at + cut :]).notes
    except InputError as error:
        said = (str(error),)
    assert all(map(str.isprintable, said))
