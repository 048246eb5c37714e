"""Volcano's scheduler configuration: which of a Queue's fields count, and who may evict."""

from dataclasses import dataclass
from typing import Literal

from apportion.adapters.importing.bearing import (
    EVERY_CLAIM,
    OF_ADMISSION,
    OF_ANY_EVICTION,
    OF_STARTS,
    on,
)
from apportion.adapters.importing.catalogue import NO_BEARING
from apportion.adapters.importing.cursor import Field
from apportion.spec.output.claims import OF_VICTIMS, OF_WAITS

ADD_IT = "add the ConfigMap volcano-scheduler-configmap to the files"

_RECLAIMS, _PREEMPTS = {"reclaim", "gangreclaim"}, {"preempt", "gangpreempt"}
_PLAIN_ACTIONS = {"enqueue", "allocate", "backfill", *_RECLAIMS, *_PREEMPTS}
_FOLLOWED = (
    *("priority", "gang", "conformance", "drf", "predicates", "proportion", "capacity"),
    *("nodeorder", "binpack", "overcommit", "task-topology", "resourcequota"),
)
_OTHERS = {
    "sla": OF_WAITS,
    "cdp": OF_STARTS,
    "pdb": OF_STARTS,
    "rescheduling": OF_ANY_EVICTION,
    **dict.fromkeys(
        ("nodegroup", "numa-aware", "usage", "network-topology-aware", "resource-strategy-fit"),
        OF_ADMISSION,
    ),
}
# The plugins that offer victims, by the switch that stops them.
_OFFER_TO_RECLAIM = ("gang", "conformance", "pdb", "cdp", "proportion", "capacity")
_OFFER_TO_PREEMPT = ("gang", "conformance", "pdb", "cdp", "priority", "drf")
_READ_SWITCHES = ("enableReclaimable", "enablePreemptable")
_ORDER_SWITCHES = ("Order", "BestNode")

Tiers = list[dict[str, Field]]


@dataclass(frozen=True)
class Scheduler:
    """By default, one under which every field of a Queue counts."""

    is_given: bool = False
    reclaims: bool = True
    preempts: bool = True
    plugin: Literal["capacity", "proportion"] | None = "capacity"
    has_hierarchy: bool = True


def read_scheduler(root: Field | None) -> Scheduler:
    if root is None:
        return Scheduler()
    tiers = [
        {each["name"].read(str): each for each in tier["plugins"].each()}
        for tier in root["tiers"].each()
    ]
    plugins = {name: each for tier in tiers for name, each in tier.items()}
    for name, each in (pair for tier in tiers for pair in tier.items()):
        _report_plugin(name, each)
    root["metrics"].exact(NO_BEARING)
    if root["configurations"].value:
        root["configurations"].unsupported("the actions' arguments are not read", on(OF_STARTS))
    actions = {word.strip() for word in root["actions"].read(str).split(",")}
    plugin: Literal["capacity", "proportion"] | None = (
        "capacity" if "capacity" in plugins else "proportion" if "proportion" in plugins else None
    )
    if {"capacity", "proportion"} <= plugins.keys():
        why = "it conflicts with the capacity plugin, which the import follows"
        plugins["proportion"]["name"].unsupported(why, on(EVERY_CLAIM))
    scheduler = Scheduler(
        is_given=True,
        reclaims=bool(actions & _RECLAIMS),
        preempts=bool(actions & _PREEMPTS),
        plugin=plugin,
        has_hierarchy=plugin == "capacity" and plugins[plugin]["enableHierarchy"].read(bool, False),
    )
    _report_actions(root["actions"], actions, scheduler, tiers)
    return scheduler


def _report_plugin(name: str, plugin: Field) -> None:
    if name in _FOLLOWED:
        plugin["name"].exact("the import follows this plugin")
    else:
        claims = _OTHERS.get(name, EVERY_CLAIM)
        plugin["name"].unsupported(f"the plugin {name} is not followed", on(claims))
    for key, field in plugin.entries().items():
        if key == "arguments" and name in ("capacity", "proportion") and field.value:
            field.unsupported("the plugin's arguments are not read", on(OF_STARTS | OF_VICTIMS))
        elif key == "arguments" and name in ("predicates", "overcommit") and field.value:
            field.unsupported("the plugin's arguments are not read", on(OF_ADMISSION))
        elif key == "arguments":
            field.exact("they change no quota and no right of eviction")
        elif key == "enableHierarchy" and name == "capacity":
            field.exact("it decides whether a queue's `parent` counts")
        elif key in _READ_SWITCHES:
            field.exact("it decides whether the plugin has a say on victims")
        elif key.startswith("enable") and key.endswith(_ORDER_SWITCHES):
            field.approximated("jobs and nodes go in apportion's order", on(OF_WAITS))
        elif key.startswith("enable") and key != "enableHierarchy" and field.read(bool, True):
            field.exact("it is on by default")
        elif key != "name":
            field.unsupported("the plugin is followed as it is by default", on(EVERY_CLAIM))


def _report_actions(field: Field, actions: set[str], scheduler: Scheduler, tiers: Tiers) -> None:
    field.exact("reclaim becomes each tenant's `reclaims`, and preempt its `preempts_own`")
    if "allocate" not in actions:
        field.unsupported("without allocate, Volcano starts next to nothing", on(OF_ADMISSION))
    if others := sorted(actions - _PLAIN_ACTIONS):
        claims = OF_VICTIMS if others == ["shuffle"] else EVERY_CLAIM
        field.unsupported(f"the action {others[0]} is not followed", on(claims))
    for is_on, judge, offering, switch in (
        (scheduler.reclaims, scheduler.plugin, _OFFER_TO_RECLAIM, "enableReclaimable"),
        (scheduler.preempts, "priority", _OFFER_TO_PREEMPT, "enablePreemptable"),
    ):
        # The first tier that offers any victim decides, whatever the other tiers would say.
        voters = [
            {name for name in offering if name in tier and tier[name][switch].read(bool, True)}
            for tier in tiers
        ]
        judge = judge or "capacity"
        if is_on and not (any(voters) and all(judge in each for each in voters if each)):
            field.approximated(
                f"victims are those that the {judge} plugin allows, but in Volcano a tier without"
                " that plugin can offer others",
                on(
                    OF_VICTIMS | OF_STARTS,
                    fix=f"put {judge} in one tier with every plugin that has `{switch}`",
                ),
            )
