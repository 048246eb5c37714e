"""The commands and links in the README and docs/. Those of examples/ have a test of their own.

A command that needs only files is run. One that needs a server, a cluster or many minutes is
parsed here, and run by the tests of the service, of Kubernetes and of `prove`.
"""

import re
import shlex
import shutil

import pytest
import typer.main

from apportion.cli.app import app
from support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ON_FILES = {"plan", "prove", "verify", "simulate", "size", "import", "schema"}
PARSED_ONLY = {"--kubeconfig", "--mutants"}
# What the docs call the reader's own files.
STAND_INS = {
    "smaller.yaml": "simulate/cluster.yaml",
    "cluster.yaml": "simulate/cluster.yaml",
    "nodes.yaml": "simulate/cluster.yaml",
    "jobs.csv": "simulate/jobs.csv",
    "policy.yaml": "simulate/new.yaml",
    "old.yaml": "simulate/old.yaml",
    "new.yaml": "simulate/new.yaml",
    "old/queues.yaml": "kueue/queues.yaml",
    "new/queues.yaml": "kueue/queues.yaml",
}
PIPED_IN = {
    "plan": "gang-needs-victims/cluster.yaml",
    "verify": "simulate/old.yaml",
    "import": "kueue/queues.yaml",
}


def commands_in(text):
    """The words of each command, and the output that is shown after it."""
    for kind, block in re.findall(r"^```(sh|text)\n(.*?)^```", text, re.S | re.M):
        lines = block.replace("\\\n", " ").splitlines()
        for at, line in enumerate(lines):
            found = re.search(r"(?:^|^\$ |\| |\.venv/bin/)apportion (.*)", line)
            if found and (kind == "sh" or line.startswith("$ ")):
                words = shlex.split(re.split(r" [|>&](?: |$)", found[1])[0], comments=True)
                shown = "\n".join(lines[at + 1 :]).split("\n$ ")[0] if kind == "text" else ""
                yield words, shown


def marks_of(words):
    return pytest.mark.long if {"prove", "simulate"} & set(words) else ()


def cases(on_files):
    return [
        pytest.param(words, shown, marks=marks_of(words), id=f"{page.name}: {' '.join(words)}")
        for page in PAGES
        for words, shown in commands_in(page.read_text())
        if (words[0] in ON_FILES and PARSED_ONLY.isdisjoint(words)) == on_files
    ]


@pytest.mark.parametrize(("words", "shown"), cases(on_files=True))
def test_a_command_on_files_runs_as_shown(command, tmp_path, words, shown):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name, source in STAND_INS.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / "examples" / source, tmp_path / name)
    feed = (ROOT / "examples" / PIPED_IN[words[0]]).read_bytes() if "-" in words else b""
    done = command(*words, feed=feed, cwd=tmp_path)
    is_judged = words[0] == "verify" or "new.yaml" in words
    assert done.returncode in ((0, 1) if is_judged else (0,)), done.stderr
    assert done.stdout
    assert "Traceback" not in done.stderr
    for part in shown.split("\n..."):
        assert part.strip() in done.stdout


@pytest.mark.parametrize(("words", "shown"), cases(on_files=False))
def test_a_command_on_a_server_has_the_flags_that_are_shown(words, shown):
    command, words = typer.main.get_command(app), list(words)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    known = {flag for each in command.params for flag in each.opts}
    own = words[: words.index("--")] if "--" in words else words
    assert {word.split("=")[0] for word in own if re.match(r"--?\w", word)} <= known


def anchors(page):
    titles = re.findall(r"^#+ (.+)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "examples" / "README.md"], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        broken += [link] * (not target.exists() or bool(anchor and anchor not in anchors(target)))
    assert broken == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
