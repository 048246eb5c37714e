"""Bounds the work of a small workload that stands for many pods with many volumes each."""

from collections import defaultdict
from collections.abc import Iterable

from apportion.adapters.kubernetes.translation.pods import LivePod

MOST_VOLUMES = 500_000  # Of all the pods that workloads stand for.


def in_excess(pods: Iterable[LivePod]) -> dict[str, str]:
    """The pods whose volumes are not read, each with the cause."""
    by_workload: defaultdict[tuple[bool, str], list[LivePod]] = defaultdict(list)
    for pod in pods:
        if pod.origin.kind != "Pod":
            by_workload[pod.origin.body.is_stored, pod.origin.subject].append(pod)
    counts = {key: sum(len(pod.spec.volumes) for pod in own) for key, own in by_workload.items()}
    room = MOST_VOLUMES
    causes: dict[str, str] = {}
    # What one tenant has stored must not crowd out a manifest, or a smaller workload of another.
    for key in sorted(counts, key=lambda key: (key[0], counts[key], key)):
        if counts[key] <= room:
            room -= counts[key]
            continue
        cause = (
            f"spec.volumes: with the {counts[key]:,} of {key[1]}, the pods that workloads stand for"
            f" have more than {MOST_VOLUMES:,} volumes"
        )
        causes |= {pod.name: cause for pod in by_workload[key]}
    return causes
