"""Codes become sentences in the reader's words, and names are never reworded."""

import ast
import re
from string import Formatter

import pytest

from apportion.spec.output.phrases import Say, show
from apportion.spec.output.vocabulary import KUBE, PLAN, SERVE
from support.paths import LAYERS, ROOT

SOURCES = [
    text
    for layer in LAYERS
    for path in (ROOT / layer).rglob("*.py")
    if "Say." in (text := path.read_text())
]


def test_every_code_is_used():
    assert set(re.findall(r"Say\.([A-Z_]+)", "".join(SOURCES))) == set(Say.__members__)


def test_each_code_is_given_the_values_of_its_sentence():
    """No type checker can see this, and some sentences are rare."""
    calls = [n for text in SOURCES for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Call)]
    direct = [call for call in calls if re.fullmatch(r"Say\.\w+", ast.unparse(call.func))]
    assert direct
    for call in direct:
        fields = {field for _, field, _, _ in Formatter().parse(Say[call.func.attr].value)}
        wanted = {field for field in fields if field and not field.startswith("words.")}
        assert {each.arg for each in call.keywords} == wanted, ast.unparse(call)


@pytest.mark.parametrize(
    ("phrase", "words", "sentence"),
    [
        (Say.NO_NODES(), PLAN, "the input holds no node"),
        (Say.NO_NODES(), KUBE, "the cluster holds no node"),
        (Say.NO_NODES(), SERVE, "no node has joined"),
        (Say.GANG(gang="2 pods", size=3), KUBE, "gang 2 pods starts 3 pods at once"),
        (Say.GANG(gang="2 pods", size=3), SERVE, "gang 2 pods starts 3 tasks at once"),
        (Say.AWAIT_END(task="the input {0}"), KUBE, "wait for the input {0} to end"),
        (
            Say.FREE_ON(lack=(("cpu", 1500), ("memory", 2**30), ("pods", 1)), node="n"),
            SERVE,
            "free 1.5 cpu, 1Gi memory and 1 task slot on n",
        ),
        (
            Say.SO_MANY(count=1200, cause=Say.SHORT_OF(resource="pods")),
            SERVE,
            "1,200 short of task slots",
        ),
    ],
)
def test_a_phrase_in_each_vocabulary(phrase, words, sentence):
    assert show(phrase, words) == sentence
