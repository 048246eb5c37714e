"""Jobs and nodes as a caller may see them."""

import re

from msgspec.structs import replace

from apportion.core.explain.diagnoses import Diagnosis
from apportion.service.server.display import node_trouble
from apportion.service.server.leader import nodes
from apportion.service.server.leader.records import AttemptRecord
from apportion.service.server.leader.runs import Run
from apportion.service.server.leader.server_state import ServerState
from apportion.service.wire.jobs import Attempt, Job, TaskAttempt
from apportion.service.wire.nodes import NodeView
from apportion.spec.model.amounts import total
from apportion.spec.output.phrases import show
from apportion.spec.output.plan import Story
from apportion.spec.output.units import show_time
from apportion.spec.output.vocabulary import SERVE

ANOTHER = "another tenant's job"

_LONGEST_NAME = 128
_RANK = re.compile(r"(/\d+)?")


def diagnosis_of(server: ServerState, run: Run) -> Diagnosis | None:
    if run.state != "pending":
        return None
    known = server.diagnoses.get(run.name)
    if known or server.books.tasks[run.task(0)].nominated:
        return known
    return server.diagnoses.get(run.kind)


class Viewer:
    """`tenant` is None for an administrator. A tenant is not told the names of others' jobs."""

    def __init__(self, server: ServerState, tenant: str | None) -> None:
        self._office, self._tenant = server, tenant
        self._said: dict[str, str] = {}

    def job(self, run: Run, *, whole: bool = False) -> Job:
        progress, job = run.progress, run.submission
        last = progress.attempts[-1] if progress.attempts else None
        why = diagnosis_of(self._office, run)
        message = self._why(run, why)
        seen = bool(last or message)
        return Job(
            name=job.name,
            tenant=run.tenant,
            run=run.record.run,
            state=run.state,
            attempt=last.number if last else 0,
            generation=1 + progress.cancelled,
            observed_generation=2 if progress.result == "cancelled" else int(seen),
            class_name=self._office.class_of(run) or None,
            tasks=job.tasks,
            request=run.record.request,
            submitted=show_time(run.record.submitted),
            ended=_time(progress.ended),
            nodes=tuple(member.node for member in run.attempt.members) if run.attempt else (),
            exit_code=last.exit_code if last and progress.result else None,
            reason=why.reason if why else None,
            message=self.text(message),
            start_by=_time(why.start_by) if why else None,
            attempts=tuple(map(self._attempt, progress.attempts)) if whole else (),
            submission=job if whole else None,
        )

    def _why(self, run: Run, why: Diagnosis | None) -> str:
        server = self._office
        if why:
            return show(why.cause, SERVE)
        if run.attempt:
            return "; ".join(filter(None, (run.attempt.message, node_trouble.silence(server, run))))
        if run.progress.result:
            return run.progress.message
        node = server.books.tasks[run.task(0)].nominated
        return f"it starts on {node} once the work there has stopped" if node else ""

    def _attempt(self, attempt: AttemptRecord) -> Attempt:
        tasks = (
            TaskAttempt(
                rank=rank,
                node=member.node,
                exit_code=member.ending.exit_code if member.ending else None,
                message=member.ending.message if member.ending else "",
            )
            for rank, member in enumerate(attempt.members)
        )
        return Attempt(
            number=attempt.number,
            fence=attempt.fence,
            started=show_time(attempt.started),
            ended=_time(attempt.ended),
            outcome=None if attempt.ended is None else attempt.outcome,
            message=self.text(attempt.message),
            tasks=tuple(tasks),
        )

    def story(self, story: Story, run: Run) -> Story:
        if silence := node_trouble.silence(self._office, run):
            kept = () if story.outcome == "running" else story.decision
            story = replace(story, decision=(*kept, f"{silence}."))
        elif story.outcome == "pending" and (remedy := node_trouble.remedy(self._office, run)):
            story = replace(story, remedy=remedy)
        return replace(
            story,
            warnings=(),  # They are about a dump, and may name any tenant's jobs.
            decision=tuple(map(self.text, story.decision)),
            remedy=story.remedy and self.text(story.remedy),
        )

    def node(self, name: str) -> NodeView:
        server = self._office
        node, agent_status = nodes.find(server, name), server.agent_status[name]
        hosted = server.hosted[name].values()
        return NodeView(
            name=name,
            state=nodes.state_of(server, name),
            cordoned=node.cordoned,
            resources=node.resources,
            used=total(run.record.request for run, _ in hosted),
            labels=nodes.labels_of(name, node),
            address=node.address,
            tasks=len(hosted),
            silent_for=server.now - agent_status.heard,
            message=self.text(agent_status.drain_blocker if node.draining else node.pressure or ""),
        )

    def nodes(self) -> tuple[NodeView, ...]:
        return tuple(map(self.node, sorted(self._office.nodes)))

    def text(self, text: str) -> str:
        if self._tenant is None or "/" not in text:
            return text
        if text not in self._said:
            self._said[text] = self._without_others(text)
        return self._said[text]

    def _without_others(self, text: str) -> str:
        """A name may hold spaces and commas, so each slash is tried as that of a job's name."""
        parts, done = [], 0
        for slash in re.finditer("/", text):
            if slash.start() >= done and (span := self._job_at(text, done, slash.start())):
                end = _RANK.match(text, span[1])
                own = text[span[0] : slash.start()] == self._tenant
                parts.append(text[done : span[1]] if own else text[done : span[0]] + ANOTHER)
                done = span[1] if own or not end else end.end()
        return "".join(parts) + text[done:]

    def _job_at(self, text: str, first: int, slash: int) -> tuple[int, int] | None:
        earliest = max(first, slash - _LONGEST_NAME)
        latest = min(len(text), slash + 1 + _LONGEST_NAME)
        starts = [n for n in range(earliest, slash) if n == 0 or text[n - 1] in " (`"]
        ends = [n for n in range(latest, slash + 1, -1) if not text[n : n + 1].isalnum()]
        known = self._office.runs.latest
        return next(((a, b) for b in ends for a in starts if text[a:b] in known), None)


def _time(seconds: int | None) -> str | None:
    return None if seconds is None else show_time(seconds)
