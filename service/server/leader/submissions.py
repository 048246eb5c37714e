"""Submitting a job, cancelling it, and forgetting it."""

from msgspec.structs import replace

from apportion.adapters.fields import FieldError, blaming, suggest
from apportion.adapters.quantity import check_resource_name, parse_typed_amount
from apportion.core.queue.admission import RefusedError
from apportion.service.server.errors import RequestError, check_name
from apportion.service.server.leader import attempts, budgets
from apportion.service.server.leader.records import JobRecord, Progress
from apportion.service.server.leader.runs import Run
from apportion.service.server.leader.server_state import ServerState
from apportion.service.wire.jobs import Submission
from apportion.spec.model.amounts import CPU, SLOTS
from apportion.spec.model.cluster import Task
from apportion.spec.model.constraints import Constraints, NodeFilter, Requirement
from apportion.spec.model.tenants import owner_of
from apportion.spec.output.phrases import show
from apportion.spec.output.vocabulary import SERVE

LONG_QUEUE = 100  # Waiting jobs of one tenant and class.

_MOST_ENTRIES = 64  # Of resources, and of a selector.
_LARGEST_AMOUNT = 2**63 - 1


def checked_request(job: Submission) -> dict[str, int]:
    """What each task asks for. Raises RequestError for all that no state could make right."""
    names = {"tenant": job.tenant, "name": job.name, "class": job.class_name, "budget": job.budget}
    for field, name in names.items():
        if name is not None:
            check_name(field, name)
    words = (*job.command, *job.environment, *job.environment.values(), job.directory or "")
    if any("\0" in word for word in words):
        raise RequestError("invalid", "a command, variable or directory cannot hold a NUL")
    if not job.command[0]:
        raise RequestError("invalid", "command: the program's name is empty")
    for variable in job.environment:
        if not variable or "=" in variable:
            raise RequestError("invalid", f"environment: {variable!r} is not a variable's name")
    if max(len(job.resources), len(job.node_selector)) > _MOST_ENTRIES:
        raise RequestError("invalid", f"give at most {_MOST_ENTRIES} resources, and as many labels")
    request = {}
    for resource, quantity in job.resources.items():
        with blaming(f"resources.{resource}"):
            check_resource_name(resource)
            request[resource] = parse_typed_amount(resource, str(quantity))
            if request[resource] > _LARGEST_AMOUNT:
                raise FieldError("", f"{quantity} is more than any node can have")
    return {name: amount for name, amount in request.items() if amount} if request else {CPU: 1000}


def submit(server: ServerState, job: Submission, request: dict[str, int]) -> tuple[Run, bool]:
    """Also returns whether the run is new."""
    name, wanted, job = f"{job.tenant}/{job.name}", job.run, replace(job, run=None)
    last = server.runs.latest.get(name)
    known = last if wanted is None else server.runs.numbered(name, wanted)
    if known and _is_same(known.record, job, request):
        return known, False
    number = last.record.run + 1 if last else 1
    if last and not last.progress.result:
        fix = "cancel it or wait for it to end, or choose another name"
        raise RequestError("conflict", f"{name} is {last.state}, and is not this job; {fix}")
    if wanted not in (None, number):
        raise RequestError("conflict", f"the next run of {name} is {number}, not {wanted}")
    record = JobRecord(
        submission=job,
        request=request,
        run=number,
        serial=server.runs.next_serial,
        submitted=server.now,
    )
    _admit(server, run := Run(record, Progress()))
    if is_behind(server, run):
        server.queue_grew = True
    else:
        server.needs_cycle, server.newcomer_at = True, server.now
    return server.runs.add(record), True


def is_behind(server: ServerState, run: Run) -> bool:
    """Whether the queue that it waits in is long."""
    queue = owner_of(server.books.tasks[run.task(0)]), run.submission.class_name or ""
    return server.books.backlog.waiting()[queue] > LONG_QUEUE


def _is_same(record: JobRecord, job: Submission, request: dict[str, int]) -> bool:
    """An amount is the same however it is spelt."""
    return record.request == request and record.submission == replace(
        job, resources=record.submission.resources
    )


def _admit(server: ServerState, run: Run) -> None:
    job, classes = run.submission, server.books.policy.classes
    if job.class_name is not None and job.class_name not in classes:
        hint = suggest(job.class_name, tuple(classes)) if classes else "it names none"
        raise RequestError("invalid", f"class: the policy has no class {job.class_name!r}; {hint}")
    tenants = server.books.tenants
    # No verdict of `verify` covers a job there.
    if (vertex := tenants.named.get(run.tenant)) and not tenants.takes_work(vertex):
        cause = f"the policy gives {run.tenant} no `namespaces`, so it runs no jobs of its own"
        raise RequestError("invalid", f"tenant: {cause}; name a tenant below it")
    terms = classes.get(server.class_of(run))
    selector = tuple(Requirement(k, "In", (v,)) for k, v in sorted(job.node_selector.items()))
    first = Task(
        name=run.name,
        namespace=run.tenant,
        tenant=run.tenant,
        request={**run.record.request, SLOTS: 1},
        constraints=Constraints((NodeFilter("nodeSelector", (selector,)),) if selector else ()),
        gang=run.name if job.tasks > 1 else None,
        owner="The server" if job.repeatable and (not terms or terms.repeatable) else None,
        class_name=job.class_name or "",
        priority=0 if job.class_name and terms and terms.priority is None else None,
        max_runtime=job.max_runtime,
        grace=job.grace,
        repeatable=job.repeatable,
        budgets=(run.budget,) if run.budget else (),
    )
    if run.name in server.runs.latest:
        forget_ended_tasks(server)
    if run.budget:
        budgets.declare(server, run.budget)
    tasks = [replace(first, name=name) for name in run.tasks]
    try:
        stored = server.leader.submit(server.now, tasks, job.tasks if first.gang else None)
    except RefusedError as error:
        reason = "unfit" if error.retry_after is None else error.reason
        raise RequestError(reason, show(error.why, SERVE), error.retry_after) from None
    if not stored:
        raise RequestError("busy", f"the promise to the last run of {run.name} is being withdrawn")


def cancel(server: ServerState, run: Run) -> None:
    if run.progress.result or run.progress.cancelled:
        return
    run.progress.cancelled = True
    server.leader.cancel(server.now, *run.tasks)
    if attempt := run.attempt:
        attempt.outcome = None  # This outranks any other cause.
        attempts.stop(server, run, "cancelled", "it was cancelled")
    else:
        attempts.conclude(server, run, "cancelled", "")


def forget_ended_tasks(server: ServerState) -> None:
    """Their records stay. The kernel needs a task only until any promise to it is withdrawn."""
    if ended := server.books.ended:
        promises = server.books.cluster_of({}).promises.values()
        promised = {task for promise in promises for task in promise.nodes}
        if tasks := [task for task in ended if task not in promised]:
            server.leader.forget(server.now, tasks)
