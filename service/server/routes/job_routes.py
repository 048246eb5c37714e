"""The routes of jobs."""

import asyncio
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Annotated

from msgspec import Meta, field
from msgspec.structs import replace

from apportion.service.server.display.views import Viewer
from apportion.service.server.errors import RequestError
from apportion.service.server.http.routing import USERS, Call, Created, Query, Routes
from apportion.service.server.leader import policies, submissions
from apportion.service.server.leader.runs import Run
from apportion.service.server.leader.server_state import ServerState
from apportion.service.wire.common import MAX_PAGE, MAX_TASKS, MAX_WAIT, Count, Name, Ordinal
from apportion.service.wire.jobs import Explanation, Job, JobPage, JobState, LogChunk, Submission
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import Policy
from apportion.spec.output.vocabulary import SERVE

MOST_BACKLOG = 1000

routes = Routes()
_GIVE_WAY_SECONDS = 0.25
_JOB = "/v1/jobs/{tenant}/{name}"
_Wait = Annotated[float, Meta(ge=0, le=MAX_WAIT)]


class _Filters(Query, frozen=True, kw_only=True):
    tenant: Name | None = None
    state: tuple[JobState, ...] = ()
    class_name: Name | None = field(default=None, name="class")
    node: Name | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 100
    after: Count = 0


class _WhichRun(Query, frozen=True, kw_only=True):
    run: Ordinal | None = None


class _Awaited(_WhichRun, frozen=True, kw_only=True):
    wait: _Wait = 0


class _WhichLog(_Awaited, frozen=True, kw_only=True):
    task: Annotated[int, Meta(ge=0, lt=MAX_TASKS)] = 0
    attempt: Ordinal | None = None
    offset: Count = 0


def _name(call: Call) -> str:
    call.speak_for(call.path["tenant"])
    return f"{call.path['tenant']}/{call.path['name']}"


@routes.add(
    "POST /v1/jobs",
    USERS,
    Job,
    body=Submission,
    statuses=(200, 201),
    refusals=("conflict", "unfit"),
)
async def submit_job(call: Call) -> Job | Created:
    """Submit a job: 201 if it is new, and 200 if it is the same job again."""
    job = replace(call.body, tenant=call.body.tenant or call.tenant)
    if job.tenant is None:
        raise RequestError("invalid", "tenant: an administrator must name one")
    call.speak_for(job.tenant)
    if job.budget and call.tenant:
        message = "only an administrator may name a budget, since it can bar every eviction"
        raise RequestError("forbidden", message)
    request = submissions.checked_request(job)
    caller = f"tenant {job.tenant}"
    if call.backend.leader_thread.backlog(caller) >= MOST_BACKLOG:
        raise RequestError("busy", f"{MOST_BACKLOG:,} jobs of {job.tenant} wait to be stored")

    def submit(server: ServerState) -> tuple[Job | Created, bool]:
        run, is_new = submissions.submit(server, job, request)
        view = Viewer(server, call.tenant).job(run, whole=True)
        view = replace(view, warning=policies.unknown_tenant(server, run.tenant))
        gives_way = (
            is_new and call.backend.is_pressed(server) and submissions.is_behind(server, run)
        )
        return Created(view) if is_new else view, gives_way

    answer, gives_way = await call.backend.ask(caller, submit)
    if gives_way:  # So that a flood leaves the processor to the cycle.
        await asyncio.sleep(_GIVE_WAY_SECONDS)
    return answer


@routes.add("GET /v1/jobs", USERS, JobPage, query=_Filters)
async def list_jobs(call: Call) -> JobPage:
    """List the latest run of each job, oldest first."""
    wanted: _Filters = call.query
    call.speak_for(tenant := wanted.tenant or call.tenant)

    def matches(server: ServerState, run: Run) -> bool:
        members = run.attempt.members if wanted.node and run.attempt else ()
        return (
            tenant in (None, run.tenant)
            and (not wanted.state or run.state in wanted.state)
            and wanted.class_name in (None, server.class_of(run))
            and (not wanted.node or any(member.node == wanted.node for member in members))
        )

    def page(server: ServerState) -> JobPage:
        matching = (run for run in server.runs.after(wanted.after) if matches(server, run))
        runs = list(islice(matching, wanted.limit + 1))
        more = str(runs[-2].record.serial) if len(runs) > wanted.limit else None
        return JobPage(
            jobs=tuple(map(Viewer(server, call.tenant).job, runs[: wanted.limit])), next=more
        )

    return await call.ask(page)


@routes.add(f"GET {_JOB}", USERS, Job, query=_Awaited)
async def get_job(call: Call) -> Job:
    """Get a job. With `wait`, the answer is held for that many seconds or until the job ends."""
    name, number = _name(call), call.query.run

    def look(server: ServerState) -> Job:
        return Viewer(server, call.tenant).job(server.runs.find(name, number), whole=True)

    with call.backend.long_polls.listening(name, call.query.wait) as wait:
        while not (job := await call.ask(look)).ended and await wait.again():
            number = job.run
    return job


@routes.add(f"POST {_JOB}/cancel", USERS, Job, query=_WhichRun)
async def cancel_job(call: Call) -> Job:
    """Cancel a job. It is `stopping` until its last process is gone."""
    name = _name(call)

    def cancel(server: ServerState) -> Job:
        submissions.cancel(server, run := server.runs.find(name, call.query.run))
        return Viewer(server, call.tenant).job(run, whole=True)

    return await call.ask(cancel)


@routes.add(f"GET {_JOB}/explain", USERS, Explanation)
async def explain_job(call: Call) -> Explanation:
    """Tell why a job waits or runs, as `apportion plan --explain` does."""
    name, backend = _name(call), call.backend

    def facts(server: ServerState) -> tuple[Job, Run, Cluster | None, Policy, int]:
        run, books, cluster = server.runs.find(name), server.books, None
        if not run.progress.result:
            cluster = books.cluster_of({**books.shown(), **books.unit(run.task(0))})
        job = Viewer(server, call.tenant).job(run, whole=True)
        return job, run, cluster, books.policy, server.now

    async with backend.explaining:  # One at a time, since each is a search beside the loop's.
        job, run, cluster, policy, now = await call.ask(facts)
        if cluster is None:
            return Explanation(job=job, story=None)
        explain = partial(backend.settings.explain, SERVE, time_limit=backend.settings.time_limit)
        instant = datetime.fromtimestamp(now, UTC)
        story = await asyncio.to_thread(explain, cluster, run.task(0), policy, now=instant)
    story = await call.ask(lambda server: Viewer(server, call.tenant).story(story, run))
    return Explanation(job=job, story=story)


@routes.add(f"GET {_JOB}/logs", USERS, LogChunk, query=_WhichLog)
async def get_log(call: Call) -> LogChunk:
    """Read a task's output. With `wait`, the answer is held until there is more, or it ends."""
    name, backend = _name(call), call.backend
    wanted: _WhichLog = call.query
    with backend.long_polls.listening(name, wanted.wait) as wait:
        while True:
            key, chunk = await call.ask(partial(_log_place, name, wanted))
            place = key, chunk.attempt, wanted.task, wanted.offset
            data, at_end = await asyncio.to_thread(backend.logs.read, *place)
            if data or chunk.ended or not await wait.again():
                break
            # The offset is one of this attempt, so a later attempt must not take its place.
            wanted = replace(wanted, attempt=chunk.attempt or wanted.attempt)
    return replace(
        chunk,
        data=data,
        next_offset=wanted.offset + len(data),
        ended=chunk.ended and at_end,
        job_ended=chunk.job_ended and at_end,
    )


def _log_place(name: str, wanted: _WhichLog, server: ServerState) -> tuple[str, LogChunk]:
    run = server.runs.find(name, wanted.run)
    if wanted.task >= run.submission.tasks:
        raise RequestError("not_found", f"the last task of {name} is {run.submission.tasks - 1}")
    started = run.progress.attempts[-1].number if run.progress.attempts else 0
    number, over = wanted.attempt or started, run.progress.result is not None
    if number > started or not number:  # It may yet come.
        ended = over
    else:
        current = run.attempt if number == started else None
        ended = not current or current.members[wanted.task].ending is not None
    last = over and number >= started
    chunk = LogChunk(
        task=wanted.task, attempt=number, data=b"", next_offset=0, ended=ended, job_ended=last
    )
    return run.key, chunk
