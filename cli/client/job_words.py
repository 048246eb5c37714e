"""A job in a few words. Apart from the tables, so that `submit` need not import rich."""

from apportion.service.wire.jobs import Job


def detail(job: Job) -> str:
    parts = [f"{job.reason}: {job.message}" if job.reason else job.message]
    if job.start_by:
        parts.append(f"starts by {job.start_by}")
    if job.state == "failed" and job.exit_code and not job.message:
        parts.append(ending(job.exit_code))
    return "; ".join(filter(None, parts))


def ending(exit_code: int) -> str:
    return f"exit {exit_code}" if exit_code >= 0 else f"signal {-exit_code}"


def in_a_line(job: Job) -> str:
    run = f" (run {job.run})" if job.run > 1 else ""
    line = f"{job.tenant}/{job.name}{run} {job.state}"
    return f"{line}: {why}" if (why := detail(job)) else line
