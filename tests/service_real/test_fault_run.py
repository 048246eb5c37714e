"""Every fault in a seeded order, on a busy site; and servers with a flaw, which must be caught.

APPORTION_FAULT_SEEDS="1 2 3" runs other seeds. A seed fixes the jobs and faults, not their timing.
"""

import os
import random
import warnings

import pytest

from support.service import site_faults as faults
from support.service.site import Site
from support.service.site_judges import complaints, lives_in
from support.waiting import until

SEEDS = [int(seed) for seed in os.environ.get("APPORTION_FAULT_SEEDS", "0").split()]
LEASE = 4

OF_SERVERS = [faults.kill_leader, faults.pause_leader]
OF_AGENTS = [faults.restart_agent, faults.kill_agent, faults.pause_agent, faults.cut_agent_off]
OF_POSTGRES = [faults.cut_leader_off, faults.restart_database]
OF_DISKS = [faults.fill_ledger_disk, faults.fill_agents_disk]


@pytest.mark.parametrize("database", ["postgres", "sqlite"])
@pytest.mark.parametrize("seed", SEEDS)
def test_no_fault_loses_a_job_or_runs_it_twice(tmp_path, database, seed):
    dice = random.Random(seed)
    with Site(tmp_path, database, LEASE, seed=seed) as site:
        chosen = OF_SERVERS + (OF_AGENTS + OF_POSTGRES if site.postgres else [faults.pause_agent])
        if site.ledger_disk.fillable:
            chosen += OF_DISKS
        else:
            warnings.warn("no disk is filled, as this user may not mount one", stacklevel=1)
        dice.shuffle(chosen)
        with faults.busy(site, seed):
            for fault in chosen:
                print(fault.__name__)
                fault(site, dice)
        faults.settle(site)

        assert complaints(site) == {}
        assert "Traceback" not in site.logs()
        assert "please report" not in site.logs()
        assert "outlived its lease" not in site.logs()  # A false alarm could roll a policy back.
        lives = lives_in(site.diary())
        assert any(life.attempt > 1 for life in lives)
        assert any(life.job.startswith("job") for life in lives)


def test_a_server_that_acknowledges_what_it_has_not_stored_is_caught(tmp_path):
    patch = """
from apportion.core.ledger.journal import Journal
Journal._append = lambda self, events: None
"""
    with Site(tmp_path, "sqlite", LEASE, patch=patch) as site:
        site.submit("a", node_selector={"no": "node"})
        faults.kill_leader(site, None)
        assert complaints(site) == {"lost": ["a was acknowledged, and is not there"]}


def test_a_server_that_cuts_a_lease_short_is_caught(tmp_path):
    patch = """
from apportion.spec.rules import leases
leases.has_expired = lambda lease, now, terms: lease.held and now > lease.renewed + 6
"""
    with Site(tmp_path, "sqlite", 70, patch=patch) as site:
        faults.kill_agent(site, None)
        faults.settle(site)
        found = complaints(site)
        assert "was alive beside attempt" in found["twice"][0]
        assert found["audit"][0].startswith("lease_cut_short")


def test_a_server_that_takes_a_stale_result_is_caught(tmp_path):
    patch = """
from apportion.service.server.leader import agents, attempts
def hear(server, sync, rightly=agents._hear_attempts):
    for held in sync.held:
        run, rank = server.runs.of_task(held.task)
        if held.ended and held.ended.how == "exited" and run.attempt:
            attempts.end_member(server, run, rank, held.ended)
    rightly(server, sync)
agents._hear_attempts = hear
"""
    with Site(tmp_path, "sqlite", LEASE, patch=patch) as site:
        faults.pause_agent(site, None)
        faults.settle(site)
        assert "has failed with 1 in attempt" in complaints(site)["stale"][0]


def test_a_server_that_ignores_a_limit_is_caught(tmp_path):
    patch = """
from msgspec.structs import replace
from apportion.spec.model.limits import Limits
def make(self, policy, rightly=Limits.__init__):
    tenants = {name: replace(terms, limit={}) for name, terms in policy.tenants.items()}
    rightly(self, replace(policy, tenants=tenants))
Limits.__init__ = make
"""
    with Site(tmp_path, "sqlite", 70, patch=patch) as site:
        for name in "abc":
            site.submit(name, "capped")
        until(lambda: len(lives_in(site.diary())) == 3, "three jobs to run")
        faults.settle(site)
        assert [each.split(":")[0] for each in complaints(site)["audit"]] == ["limit_exceeded"]


def test_the_gate_keeps_a_limit_that_the_rest_of_the_kernel_ignores(tmp_path):
    patch = """
from apportion.core.state.quota.accounts import Accounts
Accounts.limit_postings = lambda *_: {}
"""
    with Site(tmp_path, "sqlite", 70, patch=patch) as site:
        for name in "ab":
            site.submit(name, "capped")
        until(lambda: len(lives_in(site.diary())) == 2, "two jobs to run")
        site.submit("c", "capped")
        until(lambda: "LIMIT_EXCEEDED" in site.logs(), "the refusal")
        assert len(lives_in(site.diary())) == 2
