"""Why work waits or is refused: a code with values, and the sentence that is made at display."""

import re
from collections.abc import Hashable
from enum import Enum, unique
from functools import lru_cache
from string import Formatter
from typing import Any, NamedTuple

from apportion.spec.model.amounts import SLOTS
from apportion.spec.output import units
from apportion.spec.output.vocabulary import PLAN, Vocabulary

LONGEST_LABEL = 317  # Of a key in Kubernetes.


@unique
class Say(Enum):
    """A code, and its sentence on Kubernetes. A value may be a phrase; see `_Writer`."""

    def __call__(self, **values: Hashable) -> "Phrase":
        return Phrase(self, tuple(values.items()))

    EITHER = "{one}, or {other}"
    BOTH = "{one}; {other}"

    # Why nodes are ruled out, and how many.
    FILTERED = "excluded by its {origin}"
    NOT_SELECTED = "excluded by its nodeSelector"
    CLOSED = "{why}"
    TAINTED = "tainted {key}"
    PORT_TAKEN = "with its host port taken"
    SHUNNED = "closed by anti-affinity"
    VOLUME_TAKEN = "closed while another pod has its volume"
    TOO_FAR = "away from its pod affinity or gang"
    UNLABELLED = "without the label {level:label}"
    OUTSIDE = "outside its group's {level:label}"
    SKEWED = "against its spread"
    BOUNDED = "kept for work that ends or yields"
    MAINTAINED = "booked for maintenance until {end:time}"
    POOL_AT_LIMIT = "in a pool that is at its limit"
    SHORT_OF = "short of {resource:resource}"
    SO_MANY = "{count:,} {cause}"
    FITTING = "{fitting:,} of {nodes:count node} can take it"
    TALLY = "{fitting}: {causes:names 5}"
    NEAREST = "{tally}; nearest is {node}, short of {lack:each}"
    NOMINATED = "{nearest}, where {task} is nominated"
    GANG = "gang {gang} starts {size} {words.task}s at once"
    ROOM_FOR_SOME = "{gang}, with room for {places:,} of them; for each, {misses}"
    ROOM_FOR_SOME_ALIKE = (
        "{gang}, with room for {places:,} of {alike} that are alike; for each, {misses}"
    )
    ONLY_SINGLY = "{gang}, which fit singly but not together"
    UNDER_RULES = "{singly}, under their {rules:and}"

    # What its required levels have to do with it.
    NO_LEVEL = "no node has the label {level:label}, which its topology requires"
    DID_YOU_MEAN = "{cause} (did you mean {near:label}?)"
    DOMAIN = "{level:label}={value:label}"
    MUST_JOIN = "it must join its group in {domains:names 3}"
    MUST_SHARE = "{size:,} {words.task}s must share one {levels:labels}"
    HOLDS_AT_MOST = "{shares}, and none has room for more than {most:,}"
    HOLDS_OF_ALIKE = (
        "{shares}, and none has room for more than {most:,} of {alike:,} that are alike"
    )
    HOLDS_NOT_ALL = "{shares}, and none has room for them all"
    PARTS = (
        "{count:count group} of {size:,} must each share one {levels:labels}, "
        "and there is room for {most:,}"
    )
    WITHIN = "{parts} at most in one {levels:labels}"

    # Why a job waits.
    OF_MEMBER = "gang member {task}: {cause}"
    UNSUPPORTED = "{fields:semicolons}"
    GATED = "held by the scheduling gate {gates:names 3}"
    COOLS_DOWN = "it was evicted, and cools down until {until:time}"
    BACKS_OFF = "it will be retried, but not until {until:time}"
    GANG_UNSIZED = "{words.source} does not give the size of gang {gang}"
    GANG_SHORT = "gang {gang} has {exist} of the {size} {words.task}s that it needs"
    GANG_AWAITS = "gang {gang} is not whole, and its member {task} waits for another scheduler"
    GANG_LACKS_ROLE = (
        "gang {gang} has {exist} of the {size} {words.task}s that it needs in the role {role}"
    )
    NO_NODES = "{words.source} holds no node"
    TOO_LARGE = "too large even for the empty cluster; {misses}"
    CONSTRAINED = "its constraints leave no place that is large enough; {misses}"
    CLASS_FORBIDDEN = "{tenant} may not use the class {name}"
    BORROWS_FOR_GOOD = (
        "it cannot be taken back, so it may not borrow {key:resource} that is guaranteed to others"
    )
    OVER_LIMIT = "{who} holds {used:quantity} of its {limit:amount}, and it asks for {ask:quantity}"
    GANG_OVER_LIMIT = (
        "{who} holds {used:quantity} of its {limit:amount}, and its gang asks for {ask:quantity}"
    )
    HEADROOM = (
        "it would take the `headroom` of the class {name}: "
        "other classes hold {used:quantity} of the {limit:amount} left to them"
    )
    LOAN_IS_UP = "{tenant} has borrowed for longer than `borrow_for`, and others wait for {key}"
    PRIVATE_TAKEN = "the private {key} of {tenant} is taken, and too little of the rest is free"
    PRIVATE = "what is left of {key} in the cluster is private to tenants with a `lending_limit`"
    PRIVATE_UNDER = (
        "what is left of {key} under the limit of {tenant} "
        "is private to tenants with a `lending_limit`"
    )
    ROOM_PROMISED = "it would not be gone by {due:time}, when its room is promised to {task}"
    UNDER_MAINTENANCE = "{window} closes {nodes:names 3} until {end:time}"
    CUT_OFF = "{closed}, and it would not be gone by {start:time}, when that begins"
    MAY_BE_CUT_OFF = "{closed}, and nothing says that it ends by {start:time}, when that begins"
    ROOM_RESERVED = "it would delay {job}, for which that room is reserved"
    NODE_KEPT = "it would borrow room on {node} that is kept for {job}, which {by} is guaranteed"
    LIMIT_KEPT = (
        "it would borrow room under a limit that is kept for {job}, which {by} is guaranteed"
    )
    OVER_BUDGET = "it would fit by evicting, but the {budget} allows {allowed:count eviction}"
    DISRUPTION_BUDGET = "disruption budget {name}"
    PARTLY_SPENT = "{budget}, of which this plan uses {spent}"
    BLOCKED = "it would fit by evicting, but {task} on {node} {cause}"
    ONE_OF_MANY = "{blocked}, one of {count:,} protected {words.task}s where it would go"
    OUTWEIGHS = (
        "it does not fit the guarantee of {tenant}, whose devices bring only their share of a "
        "node's CPU and memory"
    )
    OVERRIDES_LATER = "{cause}; as it is guaranteed, that holds it up only until {until:time}"
    UNRIPE = "is within its `min_runtime` for another {wait:duration}"
    SYSTEM = "is part of the system"
    STUCK = "is stuck terminating"
    FOREIGN = "is another scheduler's"
    NOT_PREEMPTIBLE = "is not preemptible"
    GUARANTEED = "is held by the guarantee of {tenant}"
    OPTS_OUT = "is marked as not preemptible, within the guarantee of {tenant}"
    NO_RIGHT = "is beyond what `{key}` lets {tenant} evict"
    IN_SHARE = "is within the fair share of {tenant}"
    GANG_STAYS = "belongs to a gang that cannot be evicted whole"
    DEFERRED = "it may fit, but the search ended before it found how"
    BEHIND = "it is behind {count} or more jobs of its tenant; `explain` says what it lacks"
    TOO_LITTLE = "needs {ask:amount}, {free:quantity} free where it may run; {misses}"
    FRAGMENTED = "enough is free in total, but not in one place; {misses}"

    # Its promise or reservation, or why it has none.
    PROMISED = "promised {nodes:names 3}, to start by {start_by:time}; not now: {cause}"
    NOT_NOW = "{held}; not now: {cause}"
    RESERVED = "reserved {nodes:names 3}"
    LIMITS_RESERVED = "room under its limits is reserved"
    AWAITS = "{held}, and waits for {tasks:names 3} to end"
    STALLED = "{held}, none of which has since {since:time}"
    IDLES = "{held}, so that {gpus:count GPU} may idle until {until:time}"
    PAUSED = "its reservation is paused until {tasks:names 3} or other work in its way has ended"
    PAUSED_FOR_ANY = "its reservation is paused until work in its way has ended"
    CANNOT_CLAIM = "no room is held for it: {cause}"
    NO_AGING = "no room is held for it: the policy that it is under has `aging: never`"
    TOO_YOUNG = "room is held for it in its turn, once it has waited {aging:duration}"
    NOT_YET = "no room is held for it before it has waited {aging:duration}"
    AFTER_MAINTENANCE = "no room is held for it yet, as it must wait for maintenance"
    QUEUE_MOVES = "no room is held for it while its tenant's older jobs keep starting"
    NOT_ITS_TURN = "no room is held for it until the jobs ahead of it have had their turn"
    IN_QUEUE = "{held} ({place})"
    FIRST = "it is first in the queue"
    BEHIND_OLDER = "at least {count:count job} ahead in the queue"
    HINDERED = "no room can be held for it: {cause}"
    LANE_TAKEN = "no promise yet: the lane of {lane} is taken until {until:time}"
    LANE_IN_USE = "no promise yet: the lane of {lane} is taken until the next pass"
    SHARED_LANE = "all {words.namespace}s that the policy does not name"
    FITS_NOWHERE = "no node can take it"
    PAST_A_LIMIT = "it asks for more than a limit allows"
    FORBIDDEN = "a limit, or the rule on borrowing, forbids it"
    BESIDE_SYSTEM = "it does not fit beside the system's own {words.task}s ({tasks:names 3})"
    SHIELDED = "the disruption budget {budget} keeps {task} from yielding"
    ENDLESS = "services are in the way ({tasks:names 3}); {cure}"
    OUTLASTED = "{tasks:names 3} outlasted another reservation, and must end first"

    # Its estimated start, or why it has none.
    ESTIMATED = "estimated start {start:time} (not a promise)"
    NO_ESTIMATE = "no estimated start, as {cause}"
    AS_WRITTEN = "it cannot start as it is written"
    UNTIL_WHOLE = "nothing says when its gang will be complete"
    UNTIL_UNGATED = "nothing says when its gate will be removed"
    ON_THESE_NODES = "the nodes as they are have no place for it"
    UNDER_THIS_POLICY = "its limits or classes do not let it start"
    BEHIND_SERVICES = "it waits behind work that is not meant to end"
    NOT_BY_ROOM = "nothing says when what holds it up will end"

    # Why a submission is refused.
    NEVER_STARTS = "{job} could never start: {cause}"
    PAST_THE_LIMIT = "it asks for more than the {limit:amount} that {kind} {owner} allows"
    NO_PLACE = "even the empty cluster has no place for {request:amounts} where it may run"
    QUEUE_FULL = "{tenant} has {waiting:count job} waiting, and its `max_pending` is {most:,}"
    TOO_FAST = "the `submit_rate` of {tenant} is {count:count job} in {per:duration}"

    # What would help.
    COMPLETE_INPUT = "mend what the message names, or leave the pod to another scheduler"
    YIELD_TOO = "let it yield too"
    UNGATE = "have the gate's controller remove it"
    WAIT = "wait"
    WAIT_UP_TO = "wait up to {wait:duration}"
    AWAIT_END = "wait for {task} to end"
    ASK_LESS_OR_ADD = "ask for less, or add a node"
    AWAIT_ENDS = "wait for such work to end"
    AWAIT_START = "wait until {job} has started"
    END_SOONER = "wait for {task}, or give it a maximum runtime that ends before then"
    WAIT_UNTIL = "wait until {until:time}"
    END_BEFORE = "give it a maximum runtime that ends before {start:time}"
    ADD_GROUP = "add its PodGroup to the input"
    ONE_SCHEDULER = "wait until that one is bound, or give all its members one `schedulerName`"
    ADD_MEMBERS = "create {missing:count more pod}, or lower its minMember"
    ADD_NODES = "add the nodes to the input"
    ADD_NODE = "add a node"
    ADD_RESOURCE = "add a node that has {resource}, or do not ask for it"
    RESPELL = "ask for {near}, if that is what you meant: no node has {resource}"
    ASK_LESS = "ask for less, or add larger or more nodes"
    RELAX = "relax its constraints, or add or open a node that meets them"
    NAME_A_LEVEL = "name a label that nodes have, or label the nodes"
    WIDEN = "require a wider level, only prefer this one, or ask for less"
    IN_ONE_DOMAIN = "{remedy}, where its topology allows"
    END_OR_YIELD = "give it a class with `max_runtime`, or `yields: true` and no disruption budget"
    ALLOW_CLASS = "use a class in the `classes` of {tenant}, or add {name} to them"
    BE_RECLAIMABLE = "make it preemptible, give its class a `max_runtime`"
    RAISE_GUARANTEE = "raise the guarantee of {tenant}"
    BRING_MORE = "ask for less CPU and memory, or list those in the guarantees"
    RAISE_LIMIT = "raise the limit of {who} to {limit:amount}"
    FREE_UNDER = "free {excess:quantity} under it"
    LOWER_HEADROOM = "lower that `headroom`, or add nodes"
    LEND_MORE = "raise a `lending_limit`, or wait"
    LOWER_DELAY = "lower `reclaim_delay`"
    RAISE_BUDGET = "wait, or raise the {budget}"
    LOOSEN_BUDGET = "loosen the PodDisruptionBudget {name}, or wait until it allows more"
    ONE_BUDGET = "leave each pod under one PodDisruptionBudget, as one under two cannot be evicted"
    RAISE_TIME_LIMIT = "raise the time limit"
    MAKE_ROOM = "free or add room for {request:amounts}"
    FREE_ON = "free {lack:each} on {node}"
    STILL_WAITS = "{remedy}; it may then still wait, as `{reason}`"
    NOTHING_NEEDED = "nothing is needed; to start before {start_by:time}, {remedy}"
    NOTHING_BUT_TIME = "nothing is needed; to start sooner, {remedy}"
    GIVE_A_CLASS = "give such work a class with a `max_runtime` or `yields: true`"
    BOUND_CLASS = "give the class {name} a `max_runtime`"
    BOUND_OR_YIELD = "give the class {name} a `max_runtime` or {settings:and}"
    SET_POOL = "set `bounded_pool`"


_WITHOUT_KUBERNETES = {
    Say.NOT_SELECTED: "excluded by its `node_selector`",
    Say.TOO_FAR: "away from the rest of its gang",
    Say.NO_NODES: "no node has joined",
    Say.ADD_NODES: "start an agent",
    Say.LOOSEN_BUDGET: "wait for jobs of the budget {name} to end or to run again",
}


class Phrase(NamedTuple):
    code: Say
    values: tuple[tuple[str, Hashable], ...] = ()


@lru_cache(maxsize=4096)
def show(phrase: Phrase, words: Vocabulary = PLAN) -> str:
    code = phrase.code
    template = code.value if words.kubernetes else _WITHOUT_KUBERNETES.get(code, code.value)
    return _Writer(words).vformat(template, (), {**dict(phrase.values), "words": words})


class _Writer(Formatter):
    """An amount is a (key, amount) pair, and amounts are a tuple of such pairs."""

    def __init__(self, words: Vocabulary) -> None:
        self._words = words

    def format_field(self, value: Any, format_spec: str) -> str:
        kind, _, detail = format_spec.partition(" ")
        match kind:
            case "resource":
                return "task slots" if value == SLOTS and not self._words.kubernetes else value
            case "quantity":
                return units.show_quantity(*value)
            case "amount":
                return units.show_amount(value[0], value[1], self._words)
            case "amounts":
                return units.show_amounts(dict(value), self._words)
            case "each":
                *others, last = (self.format_field(each, "amount") for each in value)
                return f"{', '.join(others)} and {last}" if others else last
            case "label":  # A tenant may have written it.
                text = value[:LONGEST_LABEL]
                return text if text.isprintable() else repr(text)[1:-1]
            case "labels":
                return " and ".join(self.format_field(each, "label") for each in value)
            case "time":
                return units.show_time(value)
            case "duration":
                return units.show_duration(value)
            case "count":
                return units.show_count(value, detail)
            case "names":
                shown = [self.format_field(each, "") for each in value]
                return units.show_names(shown, most=int(detail))
            case "and" | "semicolons":
                return (" and " if kind == "and" else "; ").join(value)
        return show(value, self._words) if isinstance(value, Phrase) else format(value, format_spec)


def without_place(message: str) -> str:
    """A message, less the job's place in the queue, by which alone many differ."""
    return re.sub(r" \([^()]* in the queue\)$", "", message)
