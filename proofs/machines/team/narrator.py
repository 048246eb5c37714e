"""A run's events as a story, a line for each thing that happens to whole jobs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from apportion.proofs.machines.team.submissions import Submission
from apportion.spec.model import events as kinds
from apportion.spec.model.cluster import Reservation
from apportion.spec.model.events import Event
from apportion.spec.output.units import show_amounts, show_count, show_duration, show_names
from apportion.spec.rules import reservations

_FIRST_LINES, _LAST_LINES = 15, 15


class Narrator:
    def __init__(self, job_of: Mapping[str, str], tick: int) -> None:
        self._job_of, self._tick = job_of, tick
        self.lines: list[tuple[int, str]] = []

    def say(self, at: int, sentence: str) -> None:
        self.lines.append((at, sentence))

    def submitted(self, at: int, names: Sequence[str], job: Submission) -> None:
        what = show_amounts(job.request)
        what = f"a gang of {job.tasks} tasks, each of {what}" if job.tasks > 1 else what
        kind = f"class {job.class_name}" if job.class_name else "no class"
        lasts = "" if job.duration is None else f", to run for {show_duration(job.duration)}"
        which = names[0] if len(names) == 1 else f"{len(names)} jobs, {names[0]} to {names[-1]}"
        self.say(at, f"{job.tenant} submits {which} ({kind}): {what}{lasts}.")

    def passed(self, at: int, events: Sequence[Event]) -> None:
        jobs: dict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
        nodes: dict[str, None] = {}
        for event in events:
            for task, phrase in self._phrases(event):
                jobs[phrase][self._job_of[task]] = None
            if isinstance(event, kinds.Placed) and not event.after:
                nodes[event.node] = None
        for (one, many, rest), names in jobs.items():
            verb, where = one if len(names) == 1 else many, show_names(sorted(nodes), most=4)
            self.say(at, f"{show_names(list(names))} {verb} {rest or f'on {where}'}.")

    def _phrases(self, event: Event) -> Iterator[tuple[str, tuple[str, str, str]]]:
        """A task, and what is said of one job and of several. A start's nodes are added later."""
        match event:
            case kinds.Placed(after=()):
                yield event.task, ("starts", "start", "")
            case kinds.Evicted():
                why = f"evicted for {self._job_of[event.for_task]} ({event.reason})"
                yield event.task, ("is", "are", why)
            case kinds.TimedOut():
                yield event.task, ("is", "are", "stopped by `max_runtime`")
            case kinds.Promised():
                time = _clock(reservations.start_by(event.due, self._tick))
                moved = f", since {event.cause}" if event.cause else ""
                yield event.job, ("is", "are", f"promised a start by {time}{moved}")
            case kinds.Reserved(reservation=Reservation() as new) if new.began == event.at:
                nodes = show_names(sorted(set(new.nodes.values())), most=4)
                held = f"on {nodes}" if new.holds == "nodes" else "under the limits"
                yield event.job, ("has", "have", f"room reserved {held}")
            case kinds.Withdrawn():
                yield event.job, ("is", "are", f"promised nothing now, since {event.cause}")

    def story(self) -> str:
        lines = [f"  {_clock(at):>8}  {sentence}" for at, sentence in self.lines]
        if (hidden := len(lines) - _FIRST_LINES - _LAST_LINES) > 1:
            lines[_FIRST_LINES:-_LAST_LINES] = [f"{'':12}({show_count(hidden, 'more line')})"]
        return "\n".join(lines)


def _clock(seconds: int) -> str:
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
