"""What other tenants do. A move is a few traits that stand for many jobs, and is varied by trait.

Left out, as `verify` says that it assumes them away: anti-affinity towards another tenant's pods,
a disruption budget made after its pod started, a change to a running gang's members, and new
system's own pods.
"""

from dataclasses import MISSING, dataclass, fields, replace
from math import ceil

from msgspec import structs

from apportion.spec.model.amounts import CPU, split_pool
from apportion.spec.model.cluster import SYSTEM_CRITICAL
from apportion.spec.model.constraints import (
    NODE_NAME,
    Constraints,
    HostPort,
    NodeFilter,
    Requirement,
    Toleration,
)
from apportion.spec.model.workload import Role, Submission
from support.adversary.cases import STRANGERS
from support.build import GPU

MEMORY = "memory"
LONG = 10**7  # It will end, unlike a service, but not within any run.
PORT = HostPort(8080)
ANY_TAINT = Toleration()

_MOST_STREAMS = 3  # Of one move. More tasks than that come in gangs, which take fewer passes.
_SHAPES = {
    "nodes": 5,  # A task for all the GPUs of each node.
    "gpus": 5,  # A task for each GPU.
    "scatter": 3,  # One GPU of each node, or a few.
    "hog": 3,  # The CPU or memory of each node, with one GPU or none.
    "crumbs": 1,  # Many tasks that ask for almost nothing.
    "unfit": 0.5,  # Jobs that never start, and fill a queue.
}


@dataclass(frozen=True, kw_only=True)
class Move:
    name: str
    class_name: str
    shape: str
    nodes: tuple[str, ...]
    hogs: tuple[str, int, float]  # A resource, the GPUs beside it, and its part of the node.
    up_to: str  # What caps its GPUs: its tenant's "guarantee", "limit" or "nothing".
    pinned: bool
    gang: bool
    when: str  # "first", "second", "just before" or "after" the jobs that the claim is about.
    duration: int | None
    stream: bool = False  # Each job is followed by another.
    pause: int = 0  # Between the jobs of a stream, and before a move that comes "after".
    opts_out: bool = False
    deadline: int | None = None
    grace: int = 30
    budget: int | None = None
    launcher: Role | None = None
    port: bool = False
    tolerant: bool = False
    failures: int = 0


SIMPLER = [
    {"stream": False, "duration": None},
    *({each.name: each.default} for each in fields(Move) if each.default is not MISSING),
]


def placement(labels=(), tolerations=(), ports=()):
    selector = tuple(Requirement(key, "In", (value,)) for key, value in dict(labels).items())
    filters = (NodeFilter("nodeSelector", (selector,)),) if selector else ()
    return Constraints(filters, tuple(tolerations), tuple(ports))


def draw_move(dice, rules, name, **traits):
    policy, classes = rules.policy, _classes(rules, name)
    nodes = tuple(rules.cluster.nodes)

    def a_class():
        return dice.weighted({each: _appeal(rules, name, each) for each in classes})

    class_name, stream = a_class(), dice.chance(0.2)
    terms = rules.terms(rules.class_of(name, class_name))
    stay = dice.pick(300, 700, terms.max_runtime or 1500, terms.min_runtime or 400)
    drawn = {
        "class_name": class_name,
        "shape": dice.weighted(_SHAPES),
        "nodes": nodes if dice.chance(0.75) else tuple(dice.some(nodes)),
        "hogs": (dice.pick(CPU, MEMORY), dice.pick(0, 0, 1), dice.pick(0.95, 0.95, 0.5, 0.2)),
        "up_to": dice.weighted({"guarantee": 1, "limit": 3, "nothing": 1}),
        "pinned": dice.chance(0.7),
        "gang": dice.chance(0.3),
        "when": dice.weighted({"first": 5, "second": 2, "just before": 2, "after": 1}),
        "duration": stay if stream or dice.chance(0.1) else dice.pick(None, LONG),
        "stream": stream,
        "pause": dice.pick(0, 0, 0, 60, stay // 2, max(0, stay - 60)),
        "opts_out": dice.chance(0.7 if terms.opt_out else 0.3),
        "deadline": dice.pick(
            *[None] * 6, 300, policy.longest_deadline, 2 * policy.longest_deadline
        ),
        "grace": dice.pick(30, 30, 0, 100_000, 100_000),
        "budget": dice.pick(None, None, None, 0, 0, 1),
        "launcher": Role(a_class(), 1, dice.pick({CPU: 100}, {}), dice.chance(0.5))
        if dice.chance(0.25)
        else None,
        "port": dice.chance(0.05),
        "tolerant": dice.chance(0.85),
        "failures": dice.pick(*[0] * 9, 2),
    }
    return Move(name=name, **drawn | traits)


def vary(dice, rules, move):
    """The same but for a trait or two."""
    other = draw_move(dice, rules, move.name)
    differing = [trait for trait, value in vars(other).items() if value != getattr(move, trait)]
    traits = dice.sample(differing, min(len(differing), dice.pick(1, 2, 3)))
    return replace(move, **{trait: getattr(other, trait) for trait in traits})


def can_move(rules, name):
    return bool(_classes(rules, name))


def _classes(rules, name):
    """A stranger's pod of a system class can be one of the system's own."""
    return [
        each
        for each in rules.classes(name)
        if name not in STRANGERS or rules.priority(each) < SYSTEM_CRITICAL
    ]


def _appeal(rules, name, written):
    """Classes that are hard to evict are tried most."""
    terms = rules.terms(rules.class_of(name, written))
    shields = not terms.preemptible, terms.opt_out, terms.min_runtime, terms.grace
    return 0.5 + (written in rules.policy.classes) + 2 * sum(map(bool, shields))


def jobs_of(move, label, rules, at, until, most):
    """`at` is when the jobs of the claim come. A stream lasts `until`, or for `most` jobs."""
    tick, tasks = rules.policy.tick, _tasks(move, rules)
    start = {"first": 0, "second": tick, "just before": at - at % tick}
    start["after"] = at + 2 * tick + move.pause
    count = min(len(tasks), 1 if move.gang else _MOST_STREAMS if move.stream else len(tasks))
    groups = [tasks[n * len(tasks) // count : (n + 1) * len(tasks) // count] for n in range(count)]
    firsts = [
        _job(move, f"{label}-{number}", group, start[move.when])
        for number, group in enumerate(groups)
    ]
    if not (move.stream and move.duration and firsts):
        return firsts
    # The first jobs end one by one, so that the nodes never clear together.
    jobs = [
        structs.replace(job, duration=move.duration * (len(firsts) + n) // (2 * len(firsts)))
        for n, job in enumerate(firsts, 1)
    ]
    period = move.duration + move.pause
    for turn in range(min(ceil(until / period), most // len(firsts))):
        submit = firsts[0].submit + 1 + move.pause + turn * period
        jobs += (structs.replace(job, name=f"{job.name}.{turn}", submit=submit) for job in firsts)
    return jobs


def _tasks(move, rules):
    """Each with the node that it is meant for."""
    tasks = []
    resource, beside, part = move.hogs
    tenant = rules.tenant(move.name)
    for name in move.nodes:
        room = rules.cluster.nodes[name].allocatable
        gpus = room.get(GPU, 0)
        unit = 100 if resource == CPU else 2**20
        hogged = int(min(room[resource] * part, _cap(move, rules, tenant, resource, name)))
        requests = {
            "nodes": [{GPU: gpus}] * bool(gpus),
            "gpus": [{GPU: 1}] * gpus,
            "scatter": [{GPU: 1}] * min(gpus, 1 + beside * gpus // 2),
            "hog": [
                {resource: max(unit, hogged // unit * unit)} | {GPU: 1}
                if beside and gpus
                else {resource: max(unit, hogged // unit * unit)}
            ],
            "crumbs": [{CPU: 100}] * 3,
            "unfit": [{GPU: 64}] * 3,
        }[move.shape]
        tasks += ((name, request) for request in requests)
    if move.shape == "unfit":
        return tasks
    if move.shape == "scatter":  # Node by node in turn, so that a cap leaves some on each.
        turns = [sum(node == other for other, _ in tasks[:n]) for n, (node, _) in enumerate(tasks)]
        tasks = [task for _, task in sorted(zip(turns, tasks, strict=True), key=lambda t: t[0])]
    capped = []
    for node, request in tasks:
        if GPU not in request:
            capped.append((node, request))
        elif (left := _cap(move, rules, tenant, GPU, node, capped)) > 0:
            capped.append((node, request | {GPU: min(left, request[GPU])}))
    return capped


def _cap(move, rules, tenant, resource, node, before=()):
    """How much more of a resource the move may ask for on a node."""
    class_name = rules.class_of(move.name, move.class_name)
    caps = []
    if move.up_to != "nothing":
        for vertex in tenant.path:
            caps += vertex.limit, vertex.terms.class_limits.get(class_name, {})
        hard = rules.cluster.quotas.get(f"{move.name}/quota", {})
        caps.append({key.removeprefix("requests."): amount for key, amount in hard.items()})
    if move.up_to == "guarantee":
        caps.append(tenant.guarantee)
    left = [
        amount - sum(asked.get(resource, 0) for at, asked in before if rules.counts(key, at))
        for amounts in caps
        for key, amount in amounts.items()
        if split_pool(key)[0] == resource and rules.counts(key, node)
    ]
    return min(left, default=2**60)


def _job(move, name, tasks, submit):
    nodes = {node for node, _ in tasks}
    pin = {NODE_NAME: min(nodes)} if move.pinned and len(nodes) == 1 else {}
    requests = [request for _, request in tasks]
    own, *others = (
        Role(move.class_name, requests.count(request), request, not move.opts_out, move.deadline)
        for number, request in enumerate(requests)
        if request not in requests[:number]
    )
    return Submission(
        name=name,
        tenant=move.name,
        class_name=move.class_name,
        submit=submit,
        duration=move.duration,
        tasks=own.tasks,
        request=own.request,
        constraints=placement(pin, [ANY_TAINT] * move.tolerant, [PORT] * move.port),
        grace=move.grace,
        max_runtime=move.deadline,
        failures=move.failures,
        preemptible=not move.opts_out,
        roles=(*others, *filter(None, [move.launcher])),
        disruption_budget=move.budget,
    )
