"""The command as a process: flags, exit status, streams and signals."""

import json
import os
import signal
import subprocess
from importlib.metadata import entry_points, version
from pathlib import Path

import pytest

from apportion.cli.terminal.streams import print_json

GANG = "examples/gang-needs-victims/cluster.yaml"
HOSTILE = "\x1b]0;owned\x07\x9b2J\u202e[red]x[/blue]"
ESCAPED = r"\x1b]0;owned\x07\x9b2J\u202e[red]x[/blue]"

# The command, but with a search that CP-SAT cannot finish in place of each of its own.
ENDLESS_SEARCH = """
from ortools.sat.python import cp_model
from apportion.cli.main import main

real_solve = cp_model.CpSolver.solve

def solve(solver, *_):
    pigeons = cp_model.CpModel()
    seats = [[pigeons.new_bool_var("") for _ in range(29)] for _ in range(30)]
    for row in seats:
        pigeons.add_bool_or(row)
    for hole in zip(*seats):
        pigeons.add_at_most_one(hole)
    settings = solver.parameters
    settings.linearization_level = settings.symmetry_level = 0
    settings.cp_model_presolve = settings.log_to_stdout = False
    settings.max_deterministic_time = settings.max_time_in_seconds = 1e6
    settings.log_search_progress = True
    solver.log_callback = lambda line: "Starting search" in line and print("searching", flush=True)
    return real_solve(solver, pigeons)

cp_model.CpSolver.solve = solve
main()
"""


def is_tame(text):
    return text.replace("\n", "").isprintable()


def test_the_installed_script_is_main():
    (script,) = entry_points(group="console_scripts", name="apportion")
    assert script.value == "apportion.cli.main:main"


def test_version(command):
    assert command("--version").stdout == f"apportion {version('apportion')}\n"


@pytest.mark.parametrize("words", [["--help"], ["plan", "--help"]])
def test_help_imports_nothing_heavy(command, words):
    done = command(*words, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "typer" in imported
    assert not imported & {"rich", "ortools", "numpy", "yaml", "msgspec", "apportion.core"}


def test_help_states_the_real_time_limit(output_of):
    from apportion.api.planning import DEFAULT_TIME_LIMIT

    assert f"[default: {DEFAULT_TIME_LIMIT:g}]" in " ".join(output_of("plan", "-h").split())


def test_schema_is_one_json_document(output_of):
    assert "tenants" in json.loads(output_of("schema"))["properties"]


def test_stdin_gives_one_json_document_and_a_silent_stderr(command, dump):
    cluster = dump({"n1": 1}, {"lab/a": (1, {}), "lab/b": (1, {})})
    done = command("plan", "-", "--output", "json", feed=cluster.read_bytes())
    assert (done.returncode, done.stderr) == (0, "")
    assert [p["task"] for p in json.loads(done.stdout)["pending"]] == ["lab/b"]


def test_now_may_have_any_zone(output_of):
    plan = json.loads(output_of("plan", GANG, "--now", "2025-03-04t01:00:00.5+02:00", "-o", "json"))
    assert plan["summary"]["now"] == "2025-03-03T23:00:00Z"


@pytest.mark.parametrize("seconds", ["0", "1e300"])
def test_any_time_limit_accounts_for_every_pod(output_of, seconds):
    plan = json.loads(output_of("plan", GANG, "--time-limit", seconds, "-o", "json"))
    assert len(plan["placements"] + plan["pending"]) == 3


def test_explain_as_json_is_the_story(output_of):
    story = json.loads(output_of("plan", GANG, "--explain", "experiments/probe", "-o", "json"))
    assert (story["task"], story["outcome"]) == ("experiments/probe", "evicted")


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ([GANG, "--now", "yesterday"], "--now: 'yesterday'"),
        ([GANG, "--now", "2025-03-03T12:00:00"], "'2025-03-03T12:00:00'"),
        ([GANG, "--now", "2025-02-30T12:00:00Z"], "'2025-02-30T12:00:00Z'"),
        ([GANG, "--now", "9999-12-31T23:59:59-01:00"], "'9999-12-31T23:59:59-01:00'"),
        ([GANG, "--time-limit", "-1"], "--time-limit: '-1'"),
        ([GANG, "--time-limit", "nan"], "'nan'"),
        ([GANG, "--time-limit", "5s"], "'5s'"),
        ([GANG, "--output", "yaml"], "'yaml'"),
        ([GANG, "--output", HOSTILE], "--output"),
        ([GANG, f"--{HOSTILE}"], "No such option"),
        ([GANG, "--explain", "probe"], "try experiments/probe"),
        (["-", "--policy", "-"], "stdin can hold only one file"),
        ([f"{HOSTILE}.yaml"], f"{ESCAPED}.yaml: cannot be read"),
        ([], "FILE"),
    ],
)
def test_bad_usage_exits_2_and_names_the_value(command, words, named):
    done = command("plan", *words)
    assert (done.returncode, done.stdout) == (2, "")
    assert named in done.stderr
    assert is_tame(done.stderr)


def test_bad_input_names_the_file_the_object_and_the_value(command, dump):
    done = command("plan", dump({}, {"lab/a": ("lots", {})}), "--output", "json")
    assert (done.returncode, done.stdout) == (2, "")
    assert all(part in done.stderr for part in ("cluster.json", "lab/a", "lots"))


@pytest.mark.parametrize("words", [["-"], [GANG, "--policy", "-"]])
def test_stdin_is_not_read_from_a_keyboard(command, words):
    done, _ = command.on_terminal("plan", *words, streams=["stdin"])
    assert (done.returncode, done.stdout) == (2, "")
    assert "nothing is piped to stdin" in done.stderr


def test_a_closed_pipe_ends_it_quietly(command):
    reader, writer = os.pipe()
    os.close(reader)
    done = command("plan", GANG, stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, "")


def test_an_unwritable_stdout_gets_one_line(command):
    with Path(__file__).open() as read_only:
        done = command("schema", stdout=read_only)
    assert done.returncode == 74
    assert done.stderr == "apportion: cannot write the output: Bad file descriptor.\n"


def test_json_carries_a_file_name_that_is_not_unicode(capsys):
    print_json(["caf\udce9.yaml"])
    assert json.loads(capsys.readouterr().out) == ["caf\udce9.yaml"]


def test_ctrl_c_ends_it_quietly_inside_the_native_solver(command):
    process = command.start(
        "plan",
        GANG,
        program=("-c", ENDLESS_SEARCH),
        stdin=subprocess.DEVNULL,
        # A test run in the background would hand down an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    first_line = process.stdout.readline()
    process.send_signal(signal.SIGINT)
    done = command.finish(process)
    assert (first_line, done.returncode, done.stderr) == (b"searching\n", -signal.SIGINT, "")


@pytest.fixture
def hostile_cluster(dump):
    gated = {"schedulingGates": [{"name": f"gâte-門{HOSTILE}"}]}
    return dump({"n1": 1}, {"lab/a": (1, gated)})


def test_hostile_names_reach_a_terminal_only_as_escapes(command, hostile_cluster):
    done, screen = command.on_terminal("plan", hostile_cluster, env={"NO_COLOR": "1"})
    assert done.returncode == 0
    assert is_tame(screen)
    assert f"門{ESCAPED}" in screen


def test_json_keeps_hostile_names_exactly_but_escaped(output_of, hostile_cluster):
    text = output_of("plan", hostile_cluster, "--output", "json")
    assert text.isascii() and is_tame(text)
    assert json.loads(text)["pending"][0]["message"].endswith(HOSTILE)


def test_an_ascii_stdout_gets_escapes(command, hostile_cluster):
    done = command("plan", hostile_cluster, env={"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0
    assert r"g\xe2te-\u9580" in done.stdout


def test_a_terminal_gets_colour_and_a_spinner_that_is_erased(command):
    done, screen = command.on_terminal("plan", GANG, streams=["stdout", "stderr"])
    assert done.returncode == 0
    assert "\x1b[32mvision/train-0\x1b[0m" in screen
    assert screen.rpartition("\r\x1b[K")[2].startswith("\x1b[1mPlan for 4 nodes")


def test_a_dumb_terminal_gets_neither(command):
    streams = ["stdout", "stderr"]
    _, screen = command.on_terminal("plan", GANG, streams=streams, env={"TERM": "dumb"})
    assert screen.startswith("Plan for 4 nodes") and is_tame(screen)


@pytest.mark.parametrize(
    ("words", "flag"),
    [
        (["plan", GANG, "-p", "a.yaml", "--policy=b.yaml"], "--policy"),
        (["policy", "show", "-o", "json", "-o", "text"], "--output"),
    ],
)
def test_a_flag_that_takes_one_value_is_refused_twice(command, words, flag):
    done = command(*words)
    assert (done.returncode, done.stdout) == (2, "")
    assert f"'{flag}': it takes one value, and is given 2 times" in done.stderr


def test_a_story_shows_the_warnings_of_the_plan(command, dump):
    policy = b"version: 1\ntenants: {npl: {}}"
    file = dump({"n": 1}, {"nlp/a": (1, {})})
    done = command("plan", file, "-p", "-", "--explain", "nlp/a", feed=policy)
    assert "Warning  the policy's namespace npl has no pods" in done.stdout


@pytest.mark.parametrize("text", ["plain", "\u202e\x7f\u9580", "not UTF-8: \udcff"])
def test_json_is_indented_ascii_whatever_it_holds(capsys, text):
    document = {"text": text, "empty": [], "nested": [{"large": 2**80, "share": 0.1}]}
    print_json(document)
    assert capsys.readouterr().out == json.dumps(document, indent=2) + "\n"
