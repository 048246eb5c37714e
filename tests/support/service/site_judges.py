"""What a site must never have done. Each judge yields its complaints."""

import json
from collections import defaultdict
from typing import NamedTuple


class Life(NamedTuple):
    """A process, as it told of itself. It was alive from its first line to its last."""

    job: str
    attempt: int
    rank: int
    node: str
    gpu: str
    first: int
    last: int
    exit_code: int | None

    def __str__(self):
        return f"attempt {self.attempt} of {self.job} on {self.node}"


def lives_in(diary):
    lives = {}
    for place, line in enumerate(diary):
        job, attempt, rank, pid, node, gpu, code = line.split(" ")
        first = lives[key].first if (key := (job, attempt, rank, pid)) in lives else place
        exit_code = None if code == "-" else int(code)
        lives[key] = Life(job, int(attempt), int(rank), node, gpu, first, place, exit_code)
    return list(lives.values())


def complaints(site):
    """By judge, of a site whose jobs have all ended. A judge that has none is left out."""
    jobs = {job.name: site.client.job(job.tenant, job.name) for job in site.client.jobs()}
    lives = lives_in(site.diary())
    found = {
        "lost": _lost(site.acknowledged, jobs),
        "twice": _twice(lives),
        "shared": _shared_gpus(lives),
        "stale": _stale(jobs, lives),
        "audit": _violations(site.audit()),
    }
    return {judge: said for judge, each in found.items() if (said := list(each))}


def _lost(acknowledged, jobs):
    for name, submission in acknowledged.items():
        if name not in jobs or (jobs[name].submission, jobs[name].run) != (submission, 1):
            yield f"{name} was acknowledged, and is not there"


def _pairs(lives, key):
    """Each life with each later one of the same key."""
    earlier = defaultdict(list)
    for life in lives:
        yield from ((other, life) for other in earlier[key(life)])
        earlier[key(life)].append(life)


def _twice(lives):
    for one, later in _pairs(lives, lambda life: life.job):
        if (one.attempt, one.rank) == (later.attempt, later.rank):
            yield f"{one} was started twice"
        elif one.attempt > later.attempt or (
            one.attempt < later.attempt and one.last > later.first
        ):
            yield f"{one} was alive beside {later}"


def _shared_gpus(lives):
    for one, later in _pairs(lives, lambda life: (life.node, life.gpu)):
        if one.gpu and one.last > later.first:
            yield f"{one} shared a GPU with {later}"


def _stale(jobs, lives):
    """A job's result must be what the last attempt that ever ran said, and that attempt's."""
    for name, job in jobs.items():
        if job.state != "cancelled":
            its = [life for life in lives if life.job == name]
            latest = max((life.attempt for life in its), default=0)
            codes = [life.exit_code for life in its if life.attempt == latest]
            if job.state == "succeeded":
                is_told = codes == [0] * job.tasks
            else:
                is_told = bool(job.exit_code) and job.exit_code in codes
            if latest != job.attempt or not is_told:
                yield (
                    f"{name} has {job.state} with {job.exit_code} in attempt {job.attempt},"
                    f" but attempt {latest} said {codes}"
                )


def _violations(audit):
    assert audit.returncode in (0, 1), audit.stderr
    for violation in json.loads(audit.stdout)["violations"]:
        yield f"{violation['rule']}: {violation['detail']}"
