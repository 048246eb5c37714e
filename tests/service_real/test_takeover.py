"""Running jobs, agents and clients through takeovers and restarts, on a real PostgreSQL."""

import random

from support.service import site_faults as faults
from support.service.site import NODES, Site
from support.service.site_judges import complaints, lives_in
from support.waiting import until


def restart_both_servers(site, dice):
    for server in site.servers:
        server.process.terminate()
    for server in site.servers:
        server.process.wait()
        server.restart()


def test_running_jobs_notice_no_takeover_and_no_restart(tmp_path):
    mishaps = faults.kill_leader, faults.pause_leader, restart_both_servers, faults.restart_database
    with Site(tmp_path, "postgres", 70) as site:
        site.submit("gang", tasks=4)
        site.submit("single")
        until(lambda: len(lives_in(site.diary())) == 5, "five tasks to run")
        for mishap in mishaps:
            mishap(site, random.Random(0))
            # The same client and each agent must find the leader, for these to run.
            for node in NODES:
                place = {"resources": {}, "node_selector": {"kubernetes.io/hostname": node}}
                site.submit(f"{mishap.__name__}-{node}", beats=0, **place)
            for node in NODES:
                job = site.client.wait("lab", f"{mishap.__name__}-{node}", timeout=60)
                assert job.state == "succeeded"
        assert [job.name for job in site.client.jobs(states=["running"])] == ["gang", "single"]
        faults.settle(site)

        assert complaints(site) == {}
        assert {(job.state, job.attempt) for job in site.client.jobs()} == {("succeeded", 1)}
        assert "Traceback" not in site.logs()
