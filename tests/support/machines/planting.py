"""Two ways to plant a bug for the length of a test."""

import inspect
import textwrap


def wrap(monkeypatch, owner, name, fault):
    """`fault` is given the real function first."""
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **named: fault(real, *args, **named))


def edit(monkeypatch, function, old, new):
    source, defined = textwrap.dedent(inspect.getsource(function)), {}
    assert source.count(old) == 1
    exec(source.replace(old, new), function.__globals__, defined)
    # In place, so that it reaches the modules that have imported the function by name.
    monkeypatch.setattr(function, "__code__", defined[function.__name__].__code__)
