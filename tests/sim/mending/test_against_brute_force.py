"""On random small policies, an edit mends its result, and no smaller edit does."""

import random
from fractions import Fraction
from functools import cache
from itertools import combinations, product

import pytest

from apportion.adapters.policy.text import write_policy
from apportion.proofs.policy.mending.numbers import edited, numbers_of
from apportion.sim.verification.verify import Verifier
from apportion.spec.model.limits import Limits
from apportion.spec.model.policy import ClassPolicy, Expectation, Policy, Rate, TenantPolicy
from apportion.spec.output.mend import Edit
from apportion.spec.output.verification import Verification, name_of
from apportion.spec.output.vocabulary import PLAN
from support.build import GPU, cluster, node

GPUS = 6
NODES = cluster(node("x", 4, pool="p"), node("y", 2))
ROOM = {GPU: GPUS, f"{GPU}@p": 4, "cpu": 128_000, "cpu@p": 64_000}


def random_policy(seed):
    rng = random.Random(seed)
    keys = [GPU] if rng.random() < 0.7 else [GPU, f"{GPU}@p"]

    def amounts(chance, most=GPUS):
        return {rng.choice(keys): rng.randint(1, most)} if rng.random() < chance else {}

    def terms(**fields):
        return TenantPolicy(
            limit=amounts(0.3),
            borrowing_limit=amounts(0.15, 2),
            class_limits={"low": limit} if (limit := amounts(0.1)) else {},
            reclaims=rng.choice([None] * 8 + ["never", "lower"]),
            eviction_budget=Rate(0, 60) if rng.random() < 0.08 else None,
            **fields,
        )

    tenants = {"c": terms(guarantee=amounts(0.5, 3) or None)}
    if parent := rng.choice([None, "org"]):
        tenants["org"] = terms(guarantee=amounts(0.4) or None, namespaces=())
    for name in "ab":
        tenants[name] = terms(guarantee=amounts(0.8, 4) or None, parent=parent)
    kinds = (rng.choice(["at_most", "always_gets"]) for _ in range(rng.randint(0, 2)))
    return Policy(
        pools={"p": {"pool": "p"}},
        classes={
            "low": ClassPolicy(priority=1, preemptible=rng.random() < 0.8),
            "high": ClassPolicy(priority=9, headroom=amounts(0.15, 2)),
        },
        tenants=tenants,
        expect=tuple(
            Expectation(
                name=f"e{at}",
                tenant=rng.choice(sorted(tenants)),
                class_name=rng.choice([None, None, "low"]),
                **{kind: amounts(1, 4)},
            )
            for at, kind in enumerate(kinds)
        ),
    )


def verifier(policy, seconds=600):
    return Verifier(NODES, None, policy, None, seconds, PLAN)


def with_mends(policy):
    """Without the replays, so that every suspect counts as refuted."""
    case = verifier(policy)
    report = Verification(verdict="refuted", results=tuple(f.result for f in case.findings))
    return case.mended(report, None, (), verifier).results


class BruteForce:
    def __init__(self, policy):
        self.policy, self.verdicts = policy, cache(self._verdicts)

    def _verdicts(self, edits):
        findings = verifier(edited(self.policy, edits)).findings
        return {name_of(each.result): each.result.verdict for each in findings}

    def mends(self, edits, target):
        before, after = self.verdicts(()), self.verdicts(edits)
        kept = [target, *(n for n in before if before[n] == "proved" and "reclaimable" in n)]
        failing = (name for name in after if after[name] != "proved")
        return all(after.get(name) == "proved" for name in kept) and all(
            before.get(name, "proved") != "proved" for name in failing
        )

    def size_of(self, edits):
        wholes = (ROOM[edit.path[-1].partition("@")[0]] for edit in edits)
        parts = (abs(edit.after - self._start(edit)) for edit in edits)
        return len(edits), sum(map(Fraction, parts, wholes))

    def _start(self, edit):
        _, name, field, *_, key = edit.path
        if edit.before is not None or field == "guarantee":
            return edit.before or 0
        if field == "lending_limit":
            return Limits(self.policy).guarantees[name].get(key, 0)
        return ROOM[key]

    def smaller(self, than, target):
        """An edit of one or two of the numbers that the policy has, emptying no guarantee."""
        for count in (1, 2):
            for numbers in combinations(numbers_of(self.policy), count):
                for values in product(range(GPUS + 1), repeat=count):
                    pairs = zip(numbers, values, strict=True)
                    edits = tuple(Edit(path=path, before=n, after=new) for (path, n), new in pairs)
                    is_edit = all(
                        edit.before != edit.after and (edit.after or edit.path[2] != "guarantee")
                        for edit in edits
                    )
                    if is_edit and self.size_of(edits) < than and self.mends(edits, target):
                        return edits
        return None


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.long) for n in (*range(4, 20), 70))]
)
def test_an_edit_mends_and_is_least(seed):
    brute = BruteForce(policy := random_policy(seed))
    for result in with_mends(policy):
        name, mend = name_of(result), result.mend
        assert not mend or brute.mends(mend.edits, name), write_policy(policy)
        if result.verdict == "refuted" and (not mend or mend.proves[0] == name):
            found = brute.smaller(brute.size_of(mend.edits) if mend else (2, 0), name)
            assert found is None, f"{name}: {mend}\n{write_policy(policy)}"
