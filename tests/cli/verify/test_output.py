"""Each way to write a verification, on results made for the purpose."""

import shlex
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from apportion.cli.cluster_source import ClusterSource
from apportion.cli.terminal.page import Page
from apportion.cli.verify.digest import Digest
from apportion.cli.verify.junit import junit
from apportion.cli.verify.markdown import markdown
from apportion.cli.verify.markup import cell, prose
from apportion.cli.verify.replays import write_replays
from apportion.cli.verify.text import write_verification
from apportion.spec.errors import InputError
from apportion.spec.model.policy import Policy
from apportion.spec.output.verification import Counterexample, Result, Verification
from support.examples import repeatable

RENDERER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
CASE = Counterexample(
    story=("a fills the node.", "b waits for ever."),
    workload="name,duration\na,forever\n",
)


def result(name, verdict="proved", **fields):
    kind, _, subject = name.partition(":")
    return Result(
        **{"message": "So it is.", **fields}, property=kind, subject=subject, verdict=verdict
    )


def digest(*results, verdict="refuted", replays=None, **fields):
    verification = Verification(verdict=verdict, results=results, **fields)
    return Digest(verification, ["old.yaml", "new.yaml"], 8, replays or {})


def text(digest, everything=False):
    page = Page(everything=everything)
    write_verification(page, digest)
    return str(page)


STARVED = result("bounded-wait:b/batch", "refuted", fix="Add a `max_runtime`.", counterexample=CASE)
MIXED = digest(
    *(result(f"guarantees-fit:t{n}") for n in range(300)),
    *(result(f"bounded-wait:t{n}/x", bound=3601, per_job_ahead=90) for n in range(300)),
    result("bounded-wait:slow/x", bound=90_001, per_job_ahead=7200),
    result("no-new-victims:a", "unknown"),
    result("no-guarantee-lost:a", "refuted", accepted=True),
    STARVED,
    warnings=("pools.p: it matches no node.",),
    notes=("A note.",),
    assumes=("A premise.",),
    replays={STARVED: "apportion simulate b.csv"},
)


def test_text_puts_the_verdict_first_folds_proofs_and_rounds_bounds_up():
    assert (
        text(MIXED)
        == """\
REFUTED: 1 refuted, 1 unknown, 1 accepted, 601 proved; 1 warning
  The change from old.yaml to new.yaml on 8 nodes.

Refuted bounded-wait:b/batch
  So it is.
    1. a fills the node.
    2. b waits for ever.
  Fix: Add a `max_runtime`.
  Replay: apportion simulate b.csv

Unknown no-new-victims:a
  So it is.

Warnings
  - pools.p: it matches no node.

Accepted
  - no-guarantee-lost:a is refuted: So it is.

Proved
  guarantees-fit  t0, t1, t2 and 297 more
  bounded-wait    t0/x, t1/x, t2/x and 298 more

Longest waits
  AT MOST  PER JOB AHEAD  WHO
     1d2h             2h  slow/x
     1h1m          1m30s  t0/x, t1/x and 298 more

Notes
  - A note.

Assumes
  - A premise.

If a result is intended, name it under `accept` in the policy, or with
`--accept`."""
    )


def test_all_leaves_no_result_out():
    for written in (text(MIXED, everything=True), markdown(MIXED, everything=True)):
        assert all(each.subject in written for each in MIXED.verification.results)


def test_markdown_has_the_same_order_and_a_table():
    html = RENDERER.render(markdown(MIXED))
    wanted = [
        "<h2>Policy refuted: 1 refuted, 1 unknown, 1 accepted, 601 proved; 1 warning</h2>",
        "<h3>Refuted: <code>bounded-wait:b/batch</code></h3>",
        "<li>b waits for ever.</li>",
        "Add a <code>max_runtime</code>.",
        "a,forever\n",
        "apportion simulate b.csv",
        "<code>guarantees-fit</code>: t0, t1, t2 and 297 more",
        "<td>slow/x</td>",
    ]
    places = [html.index(each) for each in wanted]
    assert places == sorted(places)


def test_markdown_fits_a_comment_and_says_what_it_leaves_out():
    long = (result(f"p:t{n}", "refuted", message="word " * 3000) for n in range(500))
    written = markdown(digest(*long))
    assert len(written) < 65_536
    assert written.startswith("## Policy refuted: 500 refuted")
    assert written.endswith("see `--all` or `--output json`.")


def test_junit_has_a_case_for_each_result():
    root = ElementTree.fromstring(junit(MIXED))
    counts = [root.get(key) for key in ("tests", "failures", "errors", "skipped")]
    found = [len(root.findall(f".//{tag}")) for tag in ("testcase", "failure", "error", "skipped")]
    assert list(map(int, counts)) == found == [604, 1, 1, 1]
    failure = root.find(".//testcase[@classname='bounded-wait'][@name='b/batch']/failure")
    assert "2. b waits for ever.\nFix: Add" in failure.text
    assert "Warning: pools.p" in root.find("testsuite[@name='remarks']/system-out").text


PIECES = [*"`*_~|<>[]()!#&\\$:@ .a1\n\x1b\0\u202eé", "```", "<b>", "&amp;", "www.a.b", "]]>", "- "]
HOSTILE = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join)


def everywhere(name):
    case = Counterexample(story=(name, "then"), workload=f"name\n{name}\n")
    bad = result(f"p:{name}", "refuted", message=f"{name} x", fix=name, counterexample=case)
    good = result(f"bounded-wait:{name}", bound=1, per_job_ahead=2)
    said = (f"{name} x",)
    return digest(bad, good, warnings=said, notes=said, assumes=said, replays={bad: name})


def structure(written):
    tokens = RENDERER.parse(written)
    inline = {child.type for token in tokens for child in token.children or ()}
    return [token.type for token in tokens], inline - {"text", "code_inline", "text_special"}


@repeatable(300)
@given(HOSTILE.filter(lambda name: name.strip(" ")))
def test_names_stay_text(name):
    hostile = everywhere(name)
    assert structure(markdown(hostile)) == structure(markdown(everywhere("plain")))
    assert all(line.isprintable() for line in text(hostile).split("\n"))
    assert len(ElementTree.fromstring(junit(hostile)).findall(".//testcase")) == 2


@pytest.mark.parametrize(
    "word", ["@team", "#12", "GH-12", ":smile:", "www.a.com", "a@b.com", "$x$"]
)
def test_what_github_would_make_a_link_of_is_code(word):
    assert prose(f"See ({word}), then.").count("`") == 2
    assert prose(f"See ({word}), then.").replace("`", "") == f"See ({word}), then."


def test_a_bar_stays_in_its_cell():
    html = RENDERER.render(f"| a | b |\n| - | - |\n| {cell('x|y')} | z |")
    assert "<td><code>x|y</code></td>\n<td>z</td>" in html


def replays(folder, *names, policy="-"):
    results = tuple(result(name, "refuted", counterexample=CASE) for name in names)
    verification = Verification(verdict="refuted", results=results)
    source = ClusterSource(["my nodes.yaml"], None, None)
    return write_replays(folder, verification, [str(policy)], (Policy(), None), source)


def test_workloads_stay_in_their_folder_and_apart(tmp_path):
    commands = replays(tmp_path / "out", "p:../../A", "p:a", "p:" + "x" * 300)
    files = ["p-a.2.csv", "p-a.csv", f"p-{'x' * 98}.csv", "verified-policy.yaml"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == files
    assert shlex.split(next(iter(commands.values()))) == [
        *("apportion", "simulate", f"{tmp_path}/out/p-a.csv", "--cluster", "my nodes.yaml"),
        *("--policy", f"{tmp_path}/out/verified-policy.yaml"),
    ]


def test_no_input_is_written_over(tmp_path):
    (tmp_path / "p-a.csv").write_text("mine")
    for policy in (tmp_path / "p-a.csv", tmp_path):
        with pytest.raises(InputError, match="would be an input"):
            replays(tmp_path, "p:a", policy=policy)
    with pytest.raises(InputError, match="cannot write there"):
        replays(tmp_path / "p-a.csv", "p:a")
    assert (tmp_path / "p-a.csv").read_text() == "mine"
