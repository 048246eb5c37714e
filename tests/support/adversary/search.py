"""The search: a hill climb against each proved result of one case, within a counted effort."""

from collections import Counter
from dataclasses import dataclass, field, replace

from apportion.sim.record import Record
from apportion.spec.output.verification import Result
from support.adversary import starts, sums, watches
from support.adversary.cases import Case
from support.adversary.dice import Dice
from support.adversary.moves import SIMPLER, vary
from support.adversary.replays import replay_fault
from support.adversary.runs import Runner
from support.adversary.targets import Plan

_MOST_MOVES = 5
_MOST_MISSES = 3  # Draws that give no job of a claim, before it is left alone.
_SUMS = {"guarantees-fit": sums.guarantees_fit, "running-work-within-limits": sums.running_work}


@dataclass(frozen=True)
class Break:
    case: Case
    result: Result
    told: str
    record: Record | None = None  # Of the run that shows it, if it takes one.


@dataclass
class Attack:
    """What came of one case."""

    results: tuple[Result, ...]
    breaks: list[Break] = field(default_factory=list)
    aimed: list[str] = field(default_factory=list)  # For each workload, the property aimed at.
    replayed: int = 0
    runs: int = 0


def attack(case, seed, effort, *, only=lambda result: True):
    """`effort` is about the number of passes of the scheduler."""
    dice, runner = Dice(f"search {seed}"), Runner()
    found = Attack(results := case.verify())
    items = iter(case.new.policy.expect)
    claims = [(each, next(items) if each.property == "expect" else None) for each in results]
    claims = [(result, expected) for result, expected in claims if only(result)]
    targets = []
    for result, expected in claims:
        if result.verdict != "proved":
            continue
        if result.property not in _SUMS:
            targets += _targets(case, result, runner, expected)
        elif told := _SUMS[result.property](case, result):
            found.breaks.append(Break(case, result, told))
    _climb(dice, runner, targets, effort, found)
    shown = [(result, expected) for result, expected in claims if result.counterexample]
    for result, expected in dice.sample(shown, min(len(shown), 1 + effort // 400)):
        found.replayed += 1
        if told := replay_fault(case, result, expected):
            found.breaks.append(Break(case, result, f"its counterexample {told}"))
    found.runs = runner.runs
    return found


def _targets(case, result, runner, expected):
    """A property that is not known here is an error, so that none goes unattacked."""
    given = case, result, runner
    match result.property:
        case "guarantee-reclaimable":
            return [starts.Gets(*given, result.subject, each) for each in result.covers]
        case "expect" if expected.always_gets:
            return [starts.Gets(*given, expected.tenant, each) for each in result.covers]
        case "expect" if expected.never_evicted:
            return [watches.NeverEvicted(*given, expected)]
        case "expect" if expected.at_most:
            return [watches.AtMost(*given, expected)]
        case "expect":
            return [starts.StartsWithin(*given, expected)]
        case "bounded-wait" if result.subject == "behind-a-promise":
            return [watches.BehindAPromise(*given)]
        case "bounded-wait":
            return [starts.BoundedWait(*given)]
        case "no-longer-wait":
            return [starts.NoLongerWait(*given)]
        case "makes-progress":
            return [watches.MakesProgress(*given)]
        case "no-new-victims":
            return [watches.NoNewVictims(*given)]
        case "no-guarantee-lost":
            return [watches.KeepsGuarantee(*given)]
        case "no-access-lost":
            return [starts.KeepsAccess(*given)]
    raise AssertionError(f"the adversary has no attack on {result.property}")


def _climb(dice, runner, targets, effort, found):
    """The nearer that a target has come to breaking, the more often it is tried again."""
    best, misses = {}, Counter()
    weights = {target: target.weight for target in targets if target.weight}
    while weights and runner.effort < effort:
        target = dice.weighted(
            {t: w * (0.2 + best[t].margin if t in best else 1) for t, w in weights.items()}
        )
        is_fresh = target not in best or dice.chance(0.35)
        plan = _draft(dice, target) if is_fresh else _step(dice, target, best[target].plan)
        if plan is None:
            misses[target] += 1
            if misses[target] == _MOST_MISSES and target not in best:
                del weights[target]
            continue
        trial = target.play(plan)
        found.aimed.append(target.result.property)
        if trial.broken:
            trial = target.confirmed(_shrunk(target, trial))
        if target not in best or trial.margin >= best[target].margin:
            best[target] = trial
        for each in list(targets):
            if told := trial.broken if each is target else each.watch(trial.record):
                found.breaks.append(Break(each.case, each.result, told, trial.record))
                targets.remove(each)
                weights.pop(each, None)


def _draft(dice, target):
    if (own := target.own(dice)) is None:
        return None
    moves = tuple(filter(None, (target.move(dice, own) for _ in range(dice.pick(1, 2, 2, 3)))))
    return Plan(own, moves) if own or moves else None


def _step(dice, target, plan):
    own, moves = plan.own, list(plan.moves)
    step = dice.weighted({"vary": 4, "add": 3, "swap": 1, "own": 1.5}) if moves else "own"
    if step == "own":
        own = target.own(dice) or own
    elif step == "vary":
        at = dice.randrange(len(moves))
        moves[at] = vary(dice, target.rules, moves[at])
    else:
        if step == "swap" or len(moves) == _MOST_MOVES:
            moves.pop(dice.randrange(len(moves)))
        moves.append(target.move(dice, own))
    return Plan(own, tuple(moves))


def _shrunk(target, trial):
    """Without each move, and each trait of a move, that the break does not need."""

    def tried(moves):
        smaller = target.play(Plan(trial.plan.own, tuple(moves)))
        return smaller if smaller.broken else trial

    for at in reversed(range(len(trial.plan.moves))):
        trial = tried(trial.plan.moves[:at] + trial.plan.moves[at + 1 :])
    for at in range(len(trial.plan.moves)):
        for traits in SIMPLER:
            moves = list(trial.plan.moves)
            moves[at] = replace(moves[at], **traits)
            trial = trial if moves[at] == trial.plan.moves[at] else tried(moves)
    return trial
