"""Summaries of a cluster, for the status page."""

from apportion.service.wire.jobs import Job
from apportion.service.wire.nodes import NodeView
from apportion.service.wire.status import Preempted, Share, Status

GPU, GI = "nvidia.com/gpu", 2**30


def amounts(gpus):
    return {GPU: gpus, "cpu": 6000 * gpus, "memory": 48 * GI * gpus}


def empty():
    nothing = dict.fromkeys(("shares", "queue", "nodes", "preemptions"), ())
    return Status(now="2025-03-03T09:30:00Z", policy_version=1, jobs={}, capacity={}, **nothing)


def busy(mark=""):
    """`mark` goes into every text that a user chooses."""

    def share(name, gpus, guarantee, parent=None, limit=None):
        return Share(
            tenant=mark + name,
            parent=parent and mark + parent,
            held=amounts(gpus),
            guarantee={GPU: guarantee} if guarantee else {},
            limit={GPU: limit} if limit else {},
            running=gpus // 2,
            waiting=1,
        )

    def job(tenant, name, gpus, reason, message, **more):
        return Job(
            name=mark + name,
            tenant=mark + tenant,
            run=1,
            state="pending",
            attempt=0,
            generation=1,
            observed_generation=1,
            class_name=f"{mark}batch",
            request=amounts(gpus),
            submitted="2025-03-03T08:48:00Z",
            reason=reason,
            message=mark + message,
            **more,
        )

    def node(name, gpus, state="ready", message="", **more):
        resources = {GPU: 8, "cpu": 64_000, "memory": 512 * GI}
        return NodeView(
            name=mark + name,
            state=state,
            resources=resources,
            used=amounts(gpus),
            tasks=gpus // 2,
            message=message and mark + message,
            **more,
        )

    evicted = Preempted(
        at="2025-03-03T09:27:30Z",
        tenant=f"{mark}speech",
        job=f"{mark}sweep-7",
        nodes=(f"{mark}gpu-2",),
        reason="reclaim",
        for_job=f"{mark}vision/segment",
    )
    promise = {"tasks": 2, "start_by": "2025-03-03T09:55:00Z"}
    return Status(
        now="2025-03-03T09:30:00Z",
        policy_version=4,
        jobs={"pending": 3, "running": 12, "succeeded": 1204, "failed": 7},
        capacity={GPU: 32, "cpu": 256_000, "memory": 2048 * GI},
        shares=(
            share("research", 20, 24, limit=28),
            share("speech", 12, 8, "research", limit=12),
            share("vision", 8, 16, "research"),
            share("students", 4, 0),
        ),
        queue=(
            job("vision", "pretrain", 8, "fragmentation", "no node has 8 GPUs free", **promise),
            job("speech", "sweep-7", 2, "quota", "speech holds 12 of its 12 nvidia.com/gpu"),
        ),
        nodes=(
            node("gpu-1", 8),
            node("gpu-2", 6),
            node("gpu-3", 6, "pressure", "memory.full stalls reached 14%, past 10%"),
            node("gpu-4", 4, "silent", silent_for=45),
        ),
        preemptions=(evicted,),
    )
