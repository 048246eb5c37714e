"""The table of what bears on each claim has a row for everything."""

import inspect

import pytest
from msgspec.structs import fields

from apportion import api
from apportion.proofs.policy.scope import table
from apportion.proofs.policy.scope.table import ALL, ARGUMENTS, TABLE
from support.build import cluster, node, policy

ROWS = {f"{kind.__name__}.{name}": row for kind in TABLE for name, row in TABLE[kind].items()}


@pytest.mark.parametrize("kind", TABLE, ids=lambda kind: kind.__name__)
def test_each_field_has_a_row(kind):
    assert TABLE[kind].keys() == {field.name for field in fields(kind)}


def test_each_argument_has_a_row():
    assert ARGUMENTS.keys() == inspect.signature(api.verify).parameters.keys()


def test_each_row_speaks_of_every_claim():
    for name, row in {**ROWS, **ARGUMENTS}.items():
        assert row.why or row.modelled | row.doubted | row.assumed == ALL, name
        assert bool(row.doubted) == bool(row.find), name
        assert bool(row.assumed) == bool(row.assumption), name


def test_a_key_without_a_row_keeps_everything_from_a_proof(monkeypatch):
    inputs = cluster(node("n", 8)), policy("tenants: {a: {guarantee: {GPU: 8}}}")
    assert api.verify(*inputs).verdict == "proved"
    monkeypatch.delitem(table._TENANT, "weight")
    results = api.verify(*inputs).results
    assert {(each.verdict, "TenantPolicy.weight" in each.message) for each in results} == {
        ("unknown", True)
    }
