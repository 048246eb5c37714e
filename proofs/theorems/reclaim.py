"""A guarantee can be taken back, whatever the borrower's tenant writes on its own objects.

Every value that a tenant can write is an unknown here. Only the policy's values are constrained.
"""

from z3 import And, Implies, IntVal, Not, Or

from apportion.core.state.nodes import PARTS
from apportion.proofs.prover.obligation import Case, Theorem, largest, smallest
from apportion.spec.model.events import EvictionReason
from apportion.spec.rules import preemption

_SHORTEST_CAP = 30
_MARKS = (
    "A task opts out: {opts_out}; has a system class or a DaemonSet: {marked}; may use its class: "
    "{allowed}. That class is preemptible: {class_preemptible}; has `opt_out`: {class_lets}. "
)


def no_mark_protects_a_borrower(case: Case) -> None:
    job = case.record(preemption.Challenger, "job")
    victim, kin = (
        case.record(preemption.Incumbent, "victim"),
        case.record(preemption.Kinship, "kin"),
    )
    opts_out, marked, allowed, takes_device = case.bools("opts_out marked allowed takes_device")
    preemptible, lets = case.bools("class_preemptible class_lets")
    in_system_namespace, owned = case.bools("in_system_namespace owned")
    (own_depth,) = case.ints("own_depth")
    runtime, min_runtime = case.ints("runtime min_runtime", least=0)
    system = And(marked, case(preemption.is_system, in_system_namespace, owned, takes_device))
    shielded = case(preemption.is_shielded, preemptible, opts_out, lets, allowed)
    spared = case(preemption.is_spared, opts_out, victim.standing, own_depth)
    evictable = case(
        preemption.is_evictable, Not(Or(system, shielded, spared)), runtime, min_runtime
    )
    reclaimed = case(preemption.eviction_reason, job, victim, kin).is_(EvictionReason.RECLAIM)

    is_guaranteed = And(
        job.standing > kin.common_depth, job.powers.reclaims, job.powers.reclaims_any
    )
    borrows = And(Not(kin.same_tenant), victim.standing >= 0, victim.standing <= kin.common_depth)
    # Its tenant is below the common ancestor, or is that and so has a guaranteed descendant.
    has_depth = Or(own_depth == -1, own_depth > kin.common_depth)
    is_a_tenants = And(Not(in_system_namespace), Or(owned, takes_device))
    is_granted = And(allowed, Or(Not(preemptible), And(lets, opts_out)))
    case.when(
        And(is_guaranteed, borrows, has_depth, is_a_tenants, victim.holds_listed, Not(is_granted)),
        And(reclaimed, evictable == (runtime >= min_runtime)),
        _MARKS + "It borrows what another tenant is guaranteed, and cannot be reclaimed.",
    )
    case.when(is_granted, shielded, _MARKS + "The policy protects it, yet it can be evicted.")
    case.when(
        And(marked, Not(is_a_tenants)), system, _MARKS + "It is the system's, yet can be evicted."
    )
    case.then(
        spared == And(opts_out, victim.standing == own_depth),
        _MARKS + "Its mark is misjudged at a standing of {victim_standing}.",
    )


def no_budget_or_grace_holds_it_up(case: Case) -> None:
    now, since, delay, grace = case.ints("now since reclaim_delay grace", least=0)
    (reclaims,) = case.bools("reclaims")
    case.then(
        case(preemption.overrides_budget, reclaims, now, since, delay)
        == And(reclaims, now - since >= delay),
        "A job has waited from {since} to {now} (it reclaims: {reclaims}), and `reclaim_delay` is "
        "{reclaim_delay}. Its right to override a disruption budget is misjudged.",
    )
    given, cap = case(preemption.capped_grace, grace, delay), largest(delay, _SHORTEST_CAP)
    story = "A task asks for a grace of {grace} s, and `reclaim_delay` is {reclaim_delay}. "
    case.then(given <= cap, story + "It holds the room for longer than that.")
    case.then(given == smallest(grace, cap), story + "Its grace is cut too short.")


def no_shape_strands_more_than_a_guarantee(case: Case) -> None:
    """By induction over the tasks that a guarantee holds, and then over their nodes.

    A task weighs the most that it takes of any resource, in `unit`ths of one device's share. A
    node's devices are out of use only as far as the weight on it covers them whole.
    """
    guarantee, taken, weight = case.ints("guarantee taken weight", least=0)
    unit = case.name("unit", IntVal(PARTS))
    fits = case(preemption.fits_guarantee, taken, weight, case(preemption.brought, guarantee, unit))
    case.then(
        fits == (taken + weight < (guarantee + 1) * unit),
        "A guarantee of {guarantee} devices holds {taken} / {unit} devices' worth. A task of "
        "{weight} / {unit} is misjudged.",
    )
    lost, lost_here = case.ints("lost lost_here", least=0)
    covered = And(lost * unit <= taken, lost_here * unit <= weight)
    case.when(
        covered,
        And(
            (lost + lost_here) * unit <= taken + weight,
            Implies(fits, lost + lost_here <= guarantee),
        ),
        "The tasks in a guarantee of {guarantee} devices take or strand {lost} and {lost_here}.",
    )


GUARANTEE_IS_KEPT = Theorem(
    "guarantee-is-kept",
    "Whatever marks, classes, budgets, deadlines and grace periods a borrower's tenant writes, a "
    "guaranteed job may reclaim from it once it is past its class's `min_runtime`. A budget delays "
    "that by `reclaim_delay` at most, and so does its grace, or by 30 s. Whatever their CPU and "
    "memory, the tasks in a guarantee take or strand no more devices than it has.",
    (
        "Tenants cannot write to `kube-system`, to the policy, or to nodes. A pod of another "
        "scheduler is fixed load in `kube`.",
        "The borrower may use no class that has `preemptible: false` or `opt_out: true`. If it "
        "may, rule 8 judges each such pod that apportion places, but not one that names its node "
        "or is marked later, nor the gang that it joins.",
        "No other tenant's anti-affinity or host port shuts the job out, from within a guarantee, "
        "from a node that has no guaranteed device, or by ever new borrowers.",
        "No limit that it shares with others is full of something that its guarantee omits.",
        "The policy does not narrow the guaranteed tenant's `reclaims`. A class's own `grace` or "
        "`max_runtime`, and a tenant's `eviction_budget`, can make it wait longer.",
        "A guarantee that lists CPU or memory itself may use that wherever it likes.",
        "A guarantee is of amounts: others' guaranteed tasks may leave no one node wholly free.",
    ),
    (
        no_mark_protects_a_borrower,
        no_budget_or_grace_holds_it_up,
        no_shape_strands_more_than_a_guarantee,
    ),
)
