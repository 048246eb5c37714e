"""What a search over many cases came to, and each break as files."""

import re
from collections import Counter
from dataclasses import dataclass, field

import yaml

from apportion.adapters.policy.text import write_policy
from apportion.adapters.workloads import write_workload
from apportion.spec.model.workload import Workload
from apportion.spec.output.verification import name_of
from support.adversary.cases import draw_case
from support.adversary.search import attack

_MOST_CAUSES = 15
_PARTICULARS = re.compile(r"\([^)]*\)|\S*[0-9/@]\S*|\b(?:[a-e]|org|other-namespace)\b")


@dataclass
class Report:
    counts: Counter = field(default_factory=Counter)
    verdicts: Counter = field(default_factory=Counter)  # By property and verdict.
    aimed: Counter = field(default_factory=Counter)  # Workloads, by property.
    causes: Counter = field(default_factory=Counter)  # Of `unknown`, by property and cause.
    examples: dict = field(default_factory=dict)  # A seed for each of those.
    breaks: list = field(default_factory=list)

    def add(self, other):
        for name in ("counts", "verdicts", "aimed", "causes"):
            getattr(self, name).update(getattr(other, name))
        self.examples = other.examples | self.examples
        self.breaks += other.breaks

    def share_unknown(self):
        return self.causes.total() / max(1, self.verdicts.total())

    def lines(self):
        counts = self.counts
        yield (
            f"{counts['policies']} policies ({counts['changes']} of them changes), "
            f"{self.verdicts.total()} results, {self.share_unknown():.1%} unknown"
        )
        yield f"{counts['runs']} workloads run, {counts['replays']} counterexamples replayed"
        yield f"\n{'property':28}{'proved':>8}{'refuted':>9}{'unknown':>9}{'share':>8}{'aimed':>8}"
        for name in sorted({name for name, _ in self.verdicts}):
            proved, refuted, unknown = (
                self.verdicts[name, each] for each in ("proved", "refuted", "unknown")
            )
            share = unknown / (proved + refuted + unknown)
            yield f"{name:28}{proved:8}{refuted:9}{unknown:9}{share:8.1%}{self.aimed[name]:8}"
        yield from ["\nThe commonest causes of unknown:"] * bool(self.causes)
        for kind, count in self.causes.most_common(_MOST_CAUSES):
            yield f"{count:6}  {kind[0]}, as at seed {self.examples[kind]}: {kind[1]}"
        yield f"\n{len(self.breaks)} breaks"
        yield from self.breaks


def search_one(seed, effort, folder):
    """The report of one case. Its breaks are written below `folder`."""
    case = draw_case(seed)
    try:
        found = attack(case, seed, effort)
    except Exception as error:
        where = write_case(case, folder / str(seed))
        error.add_note(f"The case is that of seed {seed}, in {where}.")
        raise
    report = Report(aimed=Counter(found.aimed))
    report.counts.update(policies=1, changes=bool(case.old))
    report.counts.update(runs=found.runs, replays=found.replayed)
    for result in found.results:
        report.verdicts[result.property, result.verdict] += 1
        if result.verdict == "unknown":
            kind = result.property, _PARTICULARS.sub("_", result.message)
            report.causes[kind] += 1
            report.examples[kind] = seed
    for number, each in enumerate(found.breaks):
        where = write_break(each, folder / f"{seed}-{number}")
        report.breaks.append(f"{where}: {name_of(each.result)}: {each.told}")
    return report


def write_case(case, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "cluster.yaml").write_text(yaml.safe_dump_all(case.objects, default_flow_style=None))
    for name, rules in (("old.yaml", case.old), ("policy.yaml", case.new)):
        if rules:
            (folder / name).write_text(write_policy(rules.policy))
    return folder


def write_break(found, folder):
    case, result = found.case, found.result
    write_case(case, folder)
    lines = [
        f"{result.verdict} {name_of(result)}: {result.message}",
        f"But {found.told}.",
        f"apportion verify {'old.yaml ' * bool(case.old)}policy.yaml --cluster cluster.yaml",
    ]
    simulate = "apportion simulate jobs.csv --cluster cluster.yaml --policy policy.yaml"
    if record := found.record:
        jobs = tuple(job.submission for job in record.jobs)
        (folder / "jobs.csv").write_text(write_workload(Workload(jobs=jobs)))
        lines.append(f"{simulate} --until {max(1, record.end)}")
        if case.cluster.quotas:
            lines.append("The search heeded the dump's ResourceQuotas, which `simulate` does not.")
    elif result.counterexample:
        (folder / "jobs.csv").write_text(result.counterexample.workload)
        lines.append(simulate)
    (folder / "break.txt").write_text("\n".join(lines) + "\n")
    return folder
