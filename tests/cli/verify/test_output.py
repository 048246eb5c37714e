"""Each way to write a verification, on results made for the purpose."""

import shlex
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from apportion.cli.cluster_source import ClusterSource
from apportion.cli.terminal.page import Page
from apportion.cli.verify.digest import Digest, Inputs
from apportion.cli.verify.junit import junit
from apportion.cli.verify.markdown import markdown
from apportion.cli.verify.markup import cell, prose
from apportion.cli.verify.replays import write_replays
from apportion.cli.verify.text import write_verification
from apportion.spec.errors import InputError
from apportion.spec.model.policy import Policy
from apportion.spec.output.verification import (
    Change,
    Counterexample,
    Coverage,
    Result,
    Verification,
)
from support.build import GPU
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


def digest(*results, verdict="refuted", replays=None, everything=False, **fields):
    verification = Verification(verdict=verdict, results=results, **fields)
    inputs = Inputs(["old.yaml", "new.yaml"], 8, {"p", "q", "r", *(f"t{n}" for n in range(300))})
    return Digest(verification, inputs, replays or {}, everything=everything)


def text(digest):
    page = Page(everything=digest.everything)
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
    changes=(Change(message="b may hold 64 GPUs, up from 48", subjects=("b",)),),
    to_accept=("bounded-wait:b/batch", "no-new-victims:a"),
    warnings=("pools.p: it matches no node.", "pools.q: it matches no node."),
    notes=("A note.",),
    assumes=("A premise.",),
    replays={STARVED: "apportion simulate b.csv"},
)


def test_text_puts_the_verdict_first_folds_proofs_and_rounds_bounds_up():
    assert (
        text(MIXED)
        == """\
REFUTED: 1 refuted, 1 unknown, 1 accepted, 601 proved; 2 warnings
  The change from old.yaml to new.yaml on 8 nodes.

What changes
  - b may hold 64 GPUs, up from 48

Refuted bounded-wait:b/batch
  So it is.
    1. a fills the node.
    2. b waits for ever.
  Fix: Add a `max_runtime`.
  Replay: apportion simulate b.csv

Unknown no-new-victims:a
  So it is.

If all of this is intended, add to the policy:
  accept: ["bounded-wait:b/batch", "no-new-victims:a"]

Warnings
  - pools.p: it matches no node. As for p, so for q.

Accepted
  - no-guarantee-lost:a is refuted: So it is.

Proved
  - guarantees-fit:t0 and 299 more: So it is.
  - bounded-wait:t0/x and 300 more: So it is.

Longest waits
  AT MOST  PER JOB AHEAD  WHO
     1d2h             2h  slow/x
     1h1m          1m30s  t0/x, t1/x and 298 more

Notes
  - A note.

Assumes
  - A premise."""
    )


def test_all_leaves_no_result_out():
    whole = digest(*MIXED.verification.results, everything=True)
    for written in (text(whole), markdown(whole)):
        assert all(each.subject in written for each in MIXED.verification.results)


def test_markdown_has_the_same_order_and_a_table():
    html = RENDERER.render(markdown(MIXED))
    wanted = [
        "<h2>Policy refuted: 1 refuted, 1 unknown, 1 accepted, 601 proved; 2 warnings</h2>",
        "<li>b may hold 64 GPUs, up from 48</li>",
        "<h3>Refuted: <code>bounded-wait:b/batch</code></h3>",
        "<li>b waits for ever.</li>",
        "Add a <code>max_runtime</code>.",
        "a,forever\n",
        "apportion simulate b.csv",
        "<code>guarantees-fit:t0</code> and 299 more: So it is.",
        "<td>slow/x</td>",
    ]
    places = [html.index(each) for each in wanted]
    assert places == sorted(places)


def test_markdown_fits_a_comment_and_says_what_it_leaves_out():
    long = (result(f"p:t{n}", "refuted", message=f"w{n} " * 3000) for n in range(500))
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
    remarks = root.find("testsuite[@name='remarks']/system-out").text
    assert "Change: b may hold 64 GPUs, up from 48\nWarning: pools.p" in remarks
    assert "Warning: pools.q" in remarks


def capped(name, cause="is capped", **fields):
    message, fix = f"{name} {cause}", f"raise the limit of {name}"
    return result(f"no-access-lost:{name}/x", "refuted", message=message, fix=fix, **fields)


def test_equal_findings_are_one_and_another_cause_stays_apart():
    alike = [capped(f"t{n}", counterexample=CASE if n == 7 else None) for n in range(200)]
    made = digest(*alike, capped("t200", "is capped by t1"), capped("t201", "is shut out"))
    assert [len(group) for group in made.failures] == [200, 1, 1]
    assert "Refuted no-access-lost:t7/x and 199 more\n  t7 is capped\n    1. a fills" in text(made)
    assert "Likewise: t0/x, t1/x, t2/x, t3/x, t4/x and 194 more" in text(made)
    assert markdown(made).count("### Refuted") == 3
    assert len(ElementTree.fromstring(junit(made)).findall(".//failure")) == 202


def test_many_findings_that_differ_in_figures_are_one_and_say_so():
    def made(count):
        short = (capped(f"t{n}", f"gets {n} GPUs beside t{n + 1}") for n in range(count))
        said = tuple(f"t{n} may hold {n}." for n in range(count))
        return digest(*short, capped("p", "is shut out"), warnings=said)

    assert (len(made(4).failures), len(made(4).warnings)) == (5, 4)
    assert [len(group) for group in made(200).failures] == [200, 1]
    assert "Likewise, with other names or figures: t1/x, t2/x" in text(made(200))
    assert made(200).warnings == ["t0 may hold 0. And 199 more like it."]


def test_remarks_are_one_only_if_they_differ_in_a_name():
    said = ("p may hold 8.", "q may hold 8.", "r may hold 9.", "p may lend 8.")
    assert digest(notes=said).notes == ["p may hold 8. As for p, so for q.", *said[2:]]


def test_a_condition_of_one_proof_among_many_is_shown():
    def proof(n):
        message = f"t{n} gets its {n + 1} GPUs" + ", unless others strand them" * (n == 150)
        return result(f"guarantee-reclaimable:t{n}", message=message)

    made = digest(*map(proof, range(200)), verdict="proved")
    for written in (text(made), markdown(made)):
        assert "and 198 more: t0 gets its 1 GPUs" in written
        assert "t150 gets its 151 GPUs, unless others strand them" in " ".join(written.split())


def test_the_tasks_that_guarantees_cover_are_a_table_with_the_narrowest_first():
    def proof(name, amount, proviso="", **terms):
        terms = {"classes": ("batch", ""), "task_size": 8, "beside": {"cpu": 4000}, **terms}
        covered = Coverage(key="a.io/gpu@p", amount=amount, **terms)
        message = f"{name} can always get it; a borrower can stay{proviso}"
        return result(f"guarantee-reclaimable:{name}", message=message, covers=(covered,))

    narrow = proof(
        "r",
        8,
        "; no CPU is sure",
        task_size=2,
        beside={},
        most_tasks=4,
        tolerates=("k",),
        gangs=False,
    )
    made = digest(*(proof(f"t{n}", 8 + n) for n in range(9)), narrow, verdict="proved")
    assert text(made).splitlines()[-5:] == [
        "  WHO                    LARGEST TASK  WITH EACH DEVICE  CLASSES        ONLY IF",
        "  r@p                    2 a.io/gpu                      batch, (none)  "
        "no gangs; at most 4 tasks; tolerates k",
        "  t0@p, t1@p and 7 more  8 a.io/gpu    4 cpu             batch, (none)",
        "  - For all: a borrower can stay.",
        "  - For r: no CPU is sure.",
    ]
    assert "can always get" not in text(made)
    assert "<li>For r: no CPU is sure.</li>" in RENDERER.render(markdown(made))
    assert "<td>no gangs; at most 4 tasks; tolerates k</td>" in RENDERER.render(markdown(made))


def test_no_result_is_not_called_proved():
    made = digest(verdict="proved", assumes=("A premise.",))
    assert text(made).startswith("NOTHING TO PROVE: the policy has no guarantee")
    assert markdown(made).startswith("## Nothing to prove: the policy has no guarantee")
    assert ElementTree.fromstring(junit(made)).find(".//testcase/skipped") is not None
    assert "proved" not in (text(made) + markdown(made)).lower()


PIECES = [*"`*_~|<>[]()!#&\\$:@ .a1\n\x1b\0\u202eé", "```", "<b>", "&amp;", "www.a.b", "]]>", "- "]
HOSTILE = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join)


def everywhere(name):
    case = Counterexample(story=(name, "then"), workload=f"name\n{name}\n")
    bad = result(f"p:{name}", "refuted", message=f"{name} x", fix=name, counterexample=case)
    covers = (Coverage(key=GPU, amount=1, classes=(name,), task_size=1, tolerates=(name,)),)
    good = result(f"bounded-wait:{name}", bound=1, per_job_ahead=2, covers=covers)
    said = dict.fromkeys(("warnings", "notes", "assumes", "to_accept"), (f"{name} x",))
    return digest(bad, good, changes=(Change(message=f"{name} x"),), replays={bad: name}, **said)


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
