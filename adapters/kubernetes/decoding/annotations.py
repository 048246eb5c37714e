"""The annotations that are read. Anybody can write one, so each is text until it is used."""

from msgspec import Struct, field, structs

CHECKPOINTED_AT = "apportion/checkpointed-at"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
VOLCANO_PREEMPTABLE = "volcano.sh/preemptable"

_KUEUE = "kueue.x-k8s.io/"
_KAI = "kai.scheduler/"
_KOORDINATOR = "gang.scheduling.koordinator.sh/"
_YUNIKORN = "yunikorn.apache.org/"
_LWS = "leaderworkerset.sigs.k8s.io/"


class Annotations(Struct, frozen=True, omit_defaults=True, gc=False):
    preemptible: str | None = None
    checkpointed_at: str | None = field(default=None, name=CHECKPOINTED_AT)
    gang: str = field(default="", name="apportion/gang")
    mirror: str | None = field(default=None, name="kubernetes.io/config.mirror")
    selected_node: str = field(default="", name=SELECTED_NODE)

    group: str = field(default="", name="scheduling.k8s.io/group-name")
    volcano_group: str = field(default="", name="scheduling.volcano.sh/group-name")
    volcano_minimum: str = field(default="", name="scheduling.volcano.sh/group-min-member")
    volcano_queue: str = field(default="", name="scheduling.volcano.sh/queue-name")
    volcano_task: str = field(default="", name="volcano.sh/task-spec")
    volcano_preemptable: str | None = field(default=None, name=VOLCANO_PREEMPTABLE)

    kueue_group: str = field(default="", name=f"{_KUEUE}pod-group-name")
    kueue_count: str = field(default="", name=f"{_KUEUE}pod-group-total-count")
    kueue_fast: str = field(default="", name=f"{_KUEUE}pod-group-fast-admission")
    kueue_role: str = field(default="", name=f"{_KUEUE}role-hash")
    kueue_workload: str = field(default="", name=f"{_KUEUE}workload")
    kueue_index_label: str = field(default="", name=f"{_KUEUE}pod-group-pod-index-label")
    kueue_required: str = field(default="", name=f"{_KUEUE}podset-required-topology")
    kueue_preferred: str = field(default="", name=f"{_KUEUE}podset-preferred-topology")
    kueue_sets: str = field(default="", name=f"{_KUEUE}podset-group-name")
    kueue_slice: str = field(default="", name=f"{_KUEUE}podset-slice-required-topology")
    kueue_slice_size: str = field(default="", name=f"{_KUEUE}podset-slice-size")
    kueue_slices: str = field(
        default="", name=f"{_KUEUE}podset-slice-required-topology-constraints"
    )

    kai_group: str = field(default="", name="pod-group-name")
    kai_minimum: str = field(default="", name=f"{_KAI}batch-min-member")
    kai_skip: str = field(default="", name=f"{_KAI}skip-podgrouper")
    kai_topology: str = field(default="", name=f"{_KAI}topology")
    kai_required: str = field(default="", name=f"{_KAI}topology-required-placement")
    kai_preferred: str = field(default="", name=f"{_KAI}topology-preferred-placement")
    kai_segment_size: str = field(default="", name=f"{_KAI}segment-size")
    kai_segment_required: str = field(default="", name=f"{_KAI}segment-topology-required-placement")
    kai_segment_preferred: str = field(
        default="", name=f"{_KAI}segment-topology-preferred-placement"
    )
    gpu_fraction: str = field(default="", name="gpu-fraction")
    gpu_memory: str = field(default="", name="gpu-memory")

    koordinator_gang: str = field(default="", name=f"{_KOORDINATOR}name")
    koordinator_minimum: str = field(default="", name=f"{_KOORDINATOR}min-available")
    koordinator_bundle: str = field(default="", name=f"{_KOORDINATOR}groups")
    koordinator_mode: str = field(default="", name=f"{_KOORDINATOR}mode")
    koordinator_timeout: str = field(default="", name=f"{_KOORDINATOR}waiting-time")
    koordinator_topology: str = field(default="", name=f"{_KOORDINATOR}network-topology-spec")

    yunikorn_app: str = field(default="", name=f"{_YUNIKORN}app-id")
    yunikorn_queue: str = field(default="", name=f"{_YUNIKORN}queue")
    yunikorn_groups: str = field(default="", name=f"{_YUNIKORN}task-groups")
    yunikorn_group: str = field(default="", name=f"{_YUNIKORN}task-group-name")
    yunikorn_parameters: str = field(default="", name=f"{_YUNIKORN}schedulingPolicyParameters")

    lws_size: str = field(default="", name=f"{_LWS}size")
    lws_exclusive: str = field(default="", name=f"{_LWS}exclusive-topology")
    lws_subgroups: str = field(default="", name=f"{_LWS}subgroup-exclusive-topology")
    jobset_exclusive: str = field(default="", name="alpha.jobset.sigs.k8s.io/exclusive-topology")
    jobset_by_selector: str | None = field(
        default=None, name="alpha.jobset.sigs.k8s.io/node-selector"
    )


NO_ANNOTATIONS = Annotations()
KEY_OF = {each.name: each.encode_name for each in structs.fields(Annotations)}
