"""The gangs that owners imply, and the pods that their manifests stand for."""

import pytest

from apportion.core.state.state import State
from apportion.spec.model.policy import Policy
from support.kube.manifests import (
    GPU,
    REQUIRED,
    container,
    load,
    node,
    pod,
    refusal,
    thing,
    workload,
)
from support.kube.owners import (
    INDEX,
    VOLCANO,
    gangs_of,
    job,
    job_set,
    kubeflow,
    lws,
    member,
    ray,
    replicated,
    template,
)

NODES = node("n1"), node("n2")  # Eight GPUs.
ROLE = "training.kubeflow.org/replica-type"
WISH = "apportion/gang"


def gangs(*objects):
    return gangs_of(load(*NODES, *objects))


def ranks(*states):
    return [member(f"w-{n}", "Job", {INDEX: str(n)}, state=each) for n, each in enumerate(states)]


def marked(key, value):
    return {"annotations": {key: value}}


@pytest.mark.parametrize(
    ("owner", "minimum"),
    [
        (job(4), 4),
        (job(1), None),
        (job(4, completions=9), None),
        (job(4, completionMode="NonIndexed"), None),
        (job(4, backoffLimitPerIndex=0), None),
        (job(4, backoffLimitPerIndex=0, pods=template(subdomain="w")), 4),
        (job(4, marked(WISH, "true"), backoffLimitPerIndex=0), 4),
        (job(9, pods=template(subdomain="w")), 9),
        (job(9, marked(WISH, "true")), 9),
        (job(4, marked(WISH, "false")), None),
        (job(4, pods=template({WISH: "false"})), None),
        (job(4, marked("kai.scheduler/skip-podgrouper", "true")), None),
        (job(4, marked(WISH, "3"), completionMode="NonIndexed"), 3),
        (job(4, marked("kai.scheduler/batch-min-member", "7")), 4),
        (job(4, scheduling={"schedulingPolicy": {"basic": {}}}), None),
        (job(9, scheduling={"schedulingPolicy": {"gang": {"minCount": 2}}}), 2),
    ],
)
def test_which_jobs_are_gangs(owner, minimum):
    assert load(*NODES, owner).gangs == ({"ml/Job/w": minimum} if minimum else {})


def test_only_a_gang_that_nobody_has_confirmed_is_presumed():
    owners = job(4), job(4, pods=template(subdomain="w")), job(4, marked(WISH, "true"))
    terms = [load(*NODES, each).tasks["ml/w-0"].gang_terms for each in owners]
    assert [each.presumed for each in terms] == [True, False, False]


APART = {"topologyKey": "host", "labelSelector": {"matchLabels": {"job-name": "w"}}}
QUOTA = thing("ResourceQuota", "q", spec={"hard": {f"requests.{GPU}": "5"}})
REPLICA = member("replica", "ReplicaSet", state="Running")
DAEMON = member("daemon", "DaemonSet", state="Running")
BARE = member("bare", state="Running")
PASSING = member("passing", state="Running", restartPolicy="Never")
DONE = member("good", state="Succeeded"), member("bad", state="Failed")


def slots(key):
    return thing("ResourceQuota", "q", spec={"hard": {key: "6"}})


@pytest.mark.parametrize(
    ("pods", "others", "most"),
    [
        ({}, [], 12),
        ({"priority": 1}, [DAEMON], 11),
        ({}, [PASSING], 12),
        ({}, [BARE], 11),
        ({}, [BARE, QUOTA], 4),
        ({}, [PASSING, *DONE, QUOTA], 5),
        ({}, [*DONE, slots("pods")], 6),
        ({}, [*DONE, BARE, slots("count/pods")], 3),
        ({}, [REPLICA], 11),
        ({"priority": 1}, [REPLICA], 12),
        ({"priority": 1, "preemptionPolicy": "Never"}, [REPLICA], 11),
        ({"priority": 1}, [REPLICA, QUOTA], 4),
        ({}, [node("cordoned", unschedulable=True)], 16),
        ({}, [node("kept", taints=[{"key": "team", "effect": "NoSchedule"}])], 12),
        ({}, [QUOTA], 5),
        ({"nodeSelector": {"host": "n1"}}, [], 4),
        ({"affinity": {"podAntiAffinity": {REQUIRED: [APART]}}}, [], 3),
        ({"containers": [container(ports=[{"hostPort": 80}])]}, [], 3),
    ],
)
def test_a_job_that_could_never_run_whole_is_a_sweep(pods, others, most):
    nodes = [node(name) for name in ("n1", "n2", "n3")]
    for each in nodes:
        each["metadata"]["labels"] = {"host": each["metadata"]["name"]}
    for size in (most, most + 1):
        cluster = load(*nodes, *others, job(size, pods=template(**pods)))
        gang = State(cluster, Policy(), 0).gangs.get("ml/Job/w")
        assert (gang.min_member if gang else 1) == (size if size == most else 1)


def test_its_own_finished_pods_make_no_sweep_of_a_gang():
    pods = ranks("Succeeded", "Succeeded", *["Running"] * 4)
    ranked = job(6, pods=template(subdomain="w"))
    assert gangs(slots("count/pods"), ranked, *pods) == {"Job/w": (4, {}, 4)}


def test_a_sweep_does_not_become_a_gang_as_its_pods_succeed():
    pods = ranks("Succeeded", "Succeeded", *["Running"] * 4)
    assert gangs(job(6), *pods) == {"Job/w": (1, {}, 4)}


@pytest.mark.parametrize(
    ("status", "states", "minimum"),
    [
        ({}, ["Succeeded", "Failed", "Running", "Pending"], 3),
        ({"succeeded": 1}, ["Succeeded", "Succeeded", "Pending"], 2),
        ({"succeeded": 3}, ["Succeeded", "Pending"], 1),
        ({"succeeded": 9}, ["Pending"], 1),
        ({"failedIndexes": "0,2-3"}, ["Pending"], 1),
    ],
)
def test_members_that_will_not_come_back_lower_the_minimum(status, states, minimum):
    ranked = job(4, status=status, pods=template(subdomain="w"))
    assert gangs(ranked, *ranks(*states))["Job/w"][0] == minimum


def test_a_pod_of_an_earlier_job_of_the_same_name_does_not_count():
    old, new = ranks("Succeeded", "Pending")
    old["metadata"]["ownerReferences"][0]["uid"] = "earlier"
    assert gangs(job(4, {"uid": "now"}), old, new) == {"Job/w": (4, {}, 1)}


def test_a_dump_without_the_owners_says_so():
    cluster = load(*ranks("Pending", "Pending"))
    assert not cluster.gangs
    assert "add jobs to the dump" in cluster.warnings[0]
    assert not load(member("plain", "Job"), member("db-0", "StatefulSet")).warnings


@pytest.mark.parametrize(
    ("status", "times", "left"),
    [
        ({}, {}, 600),
        ({"startTime": "2026-03-02T12:00:00Z"}, {}, 540),
        ({"startTime": "2026-03-02T12:00:00Z"}, {"startTime": "2026-03-02T12:04:00Z"}, 360),
        ({"startTime": "2026-03-02T11:00:00Z"}, {}, 1),
        (
            {
                "startTime": "2026-03-02T11:00:00Z",
                "conditions": [{"type": "Suspended", "status": "True"}],
            },
            {},
            600,
        ),
    ],
)
def test_a_jobs_deadline_counts_from_the_jobs_start(status, times, left):
    (rank,) = ranks("Pending")
    rank["metadata"]["creationTimestamp"] = "2026-03-02T12:01:00Z"
    rank["status"] |= times
    owner = job(1, status=status, activeDeadlineSeconds=600)
    assert load(owner, rank).tasks["ml/w-0"].max_runtime == left


def after(name, status):
    return {"dependsOn": [{"name": name, "status": status}]}


def in_set(role, index, state="Pending"):
    labels = {"jobset.sigs.k8s.io/jobset-name": "w", "jobset.sigs.k8s.io/replicatedjob-name": role}
    return member(f"{role}-{index}", labels=labels | {INDEX: str(index)}, state=state)


def test_a_job_set_is_one_gang_but_for_what_runs_before_the_rest():
    jobs = (
        replicated("init", 1, 1),
        replicated("node", 2, 3, **after("init", "Complete")),
        replicated("launcher", 1, 1, **after("node", "Ready")),
    )
    assert gangs(job_set(*jobs)) == {
        "JobSet/w": (1, {"init": 1}, 1),
        "JobSet/w/node": (7, {"launcher": 1, "node": 6}, 7),
    }


@pytest.mark.parametrize(
    ("driver", "workers", "expected"),
    [
        ("Pending", [], {"JobSet/w": (1, {"driver": 1}, 1)}),
        (
            "Running",
            ["Pending"] * 2,
            {"JobSet/w": (1, {"driver": 1}, 1), "JobSet/w/worker": (2, {"worker": 2}, 2)},
        ),
        ("Running", ["Running"] * 2, {"JobSet/w": (3, {"driver": 1, "worker": 2}, 3)}),
        ("Pending", ["Pending"] * 2, {"JobSet/w": (3, {"driver": 1, "worker": 2}, 3)}),
    ],
)
def test_pods_that_are_made_later_join_the_gang_once_they_run(driver, workers, expected):
    jobs = replicated("driver", 1, 1), replicated("worker", 1, 2)
    owner = job_set(*jobs, startupPolicy={"startupPolicyOrder": "InOrder"})
    pods = [in_set("worker", n, state) for n, state in enumerate(workers)]
    assert gangs(owner, in_set("driver", 0, driver), *pods) == expected


def made_at(minute, body):
    body["metadata"]["creationTimestamp"] = f"2026-03-02T12:0{minute}:00Z"
    if body["status"]["phase"] == "Running":
        body["status"]["startTime"] = f"2026-03-02T12:0{minute}:30Z"
    return body


@pytest.mark.parametrize(
    ("driver", "minute", "is_one"),
    [
        ("Running", None, True),
        ("Running", 5, True),
        ("Running", 0, False),  # It is only being bound.
        ("Pending", None, False),  # The worker is made only once the driver runs.
    ],
)
def test_they_stay_one_gang_when_a_later_pod_is_lost(driver, minute, is_one):
    jobs = replicated("driver", 1, 1), replicated("worker", 1, 2)
    owner = job_set(*jobs, startupPolicy={"startupPolicyOrder": "InOrder"})
    pods = [in_set("driver", 0, driver), made_at(0, in_set("worker", 0, "Running"))]
    pods += [] if minute is None else [made_at(minute, in_set("worker", 1))]
    minimums = {name: found[0] for name, found in gangs(owner, *pods).items()}
    assert minimums == ({"JobSet/w": 3} if is_one else {"JobSet/w": 1, "JobSet/w/worker": 2})


def test_a_manifest_that_stands_for_no_pod_says_why():
    ended = {"conditions": [{"type": "Complete", "status": "True"}]}
    owners = job(2, suspend=True), job(2, status=ended, name="done"), ray(suspend=True)
    assert load(*owners).warnings == (
        "standing for no pod, as `suspend` is true: Job ml/w, RayCluster ml/w",
    )
    for kind, version, instead in (("CronJob", "batch/v1", "Job"), ("RayJob", "ray.io/v1", "Ray")):
        assert f"pass a {instead}" in load(thing(kind, "w", version)).warnings[0]
        assert not load(thing(kind, "w", version, {"uid": "stored"})).warnings


def test_a_job_set_under_exclusive_placement_starts_with_its_leaders():
    meta = marked("alpha.jobset.sigs.k8s.io/exclusive-topology", "rack")
    owner = job_set(replicated("slice", 1, 4), meta=meta)
    assert gangs(owner, in_set("slice", 0)) == {"JobSet/w": (1, {"slice": 1}, 1)}


def test_a_job_set_counts_its_jobs_that_have_ended():
    status = {"replicatedJobsStatus": [{"name": "node", "succeeded": 2}]}
    owner = job_set(replicated("node", 3, 2), status=status)
    assert gangs(owner, in_set("node", 0)) == {"JobSet/w": (2, {}, 1)}


def runtime(*jobs, **policy):
    spec = {"mlPolicy": policy, "template": {"spec": {"replicatedJobs": list(jobs)}}}
    return thing("ClusterTrainingRuntime", "r", "trainer.kubeflow.org/v1alpha1", spec=spec)


def step(name, ancestor=None):
    found = replicated(name, 1, 1, template(containers=[container({"cpu": "1"}, name="node")]))
    labels = {"trainer.kubeflow.org/trainjob-ancestor-step": ancestor} if ancestor else {}
    found["template"]["metadata"] = {"labels": labels}
    return found


def train_job(meta=None, **spec):
    trainer = {"numNodes": 3, "resourcesPerNode": {"limits": {GPU: "2"}}}
    spec = {"runtimeRef": {"name": "r"}, "trainer": trainer, **spec}
    return thing("TrainJob", "w", "trainer.kubeflow.org/v1alpha1", meta, spec=spec)


def test_a_train_job_stands_for_the_pods_of_its_runtime():
    pods = {"spec": {"template": {"spec": {"nodeSelector": {"gpu": "big"}}}}}
    jobs = {"replicatedJobs": [{"name": "node", "template": pods}]}
    patches = [{"trainingRuntimeSpec": {"template": {"spec": jobs}}}]
    owner = train_job({"labels": {"kueue.x-k8s.io/queue-name": "q"}}, runtimePatches=patches)
    cluster = load(runtime(step("node", "trainer"), numNodes=1), owner)
    assert gangs_of(cluster) == {"JobSet/w": (3, {}, 3)}
    task = cluster.tasks["ml/w-node-0-2"]
    assert (task.request, task.queue) == ({"cpu": 1000, GPU: 2, "pods": 1}, "q")
    assert task.constraints.node_filters[0].any_of[0][0].values == ("big",)
    assert "lacks ClusterTrainingRuntime r" in load(owner).warnings[0]


def test_an_mpi_launcher_that_trains_is_one_of_the_nodes():
    mpi = runtime(step("launcher", "trainer"), step("node"), mpi={"runLauncherAsNode": True})
    cluster = load(mpi, train_job())
    assert gangs_of(cluster) == {"JobSet/w": (3, {"launcher": 1, "node": 2}, 3)}
    assert {task.request[GPU] for task in cluster.tasks.values()} == {2}


@pytest.mark.parametrize(
    ("spec", "minimum", "roles", "indivisible"),
    [
        ({}, 5, {"master": 1, "worker": 4}, True),
        ({"elasticPolicy": {"minReplicas": 2}}, 2, {"master": 1}, False),
        ({"runPolicy": {"schedulingPolicy": {"minAvailable": 3}}}, 3, {"master": 1}, False),
    ],
)
def test_a_pytorch_job_always_needs_its_master(spec, minimum, roles, indivisible):
    cluster = load(kubeflow("PyTorchJob", {"Master": 1, "Worker": 4}, **spec))
    assert gangs_of(cluster) == {"PyTorchJob/w": (minimum, roles, 5)}
    task = cluster.tasks["ml/w-master-0"]
    assert (task.role, task.gang_terms.indivisible, task.service) == ("master", indivisible, False)


@pytest.mark.parametrize(("policy", "minimum"), [("AtStartup", 3), ("WaitForWorkersReady", 2)])
@pytest.mark.parametrize("marker", [{}, {"scheduling.x-k8s.io/pod-group": "g"}])
def test_an_mpi_launcher_counts_only_if_it_is_made_with_the_workers(policy, minimum, marker):
    owner = kubeflow("MPIJob", {"Launcher": 1, "Worker": 2}, launcherCreationPolicy=policy)
    group = thing("PodGroup", "g", "scheduling.x-k8s.io/v1alpha1", spec={"minMember": 3})
    workers = [member(f"w-{n}", "MPIJob", {ROLE: "worker", **marker}) for n in range(2)]
    assert list(load(owner, group, *workers).gangs.values()) == [minimum]


def test_an_mpi_launcher_is_found_through_its_job():
    labels = {"job-name": "w", "operator-name": "mpi-operator", "job-role": "launcher"}
    labels = {f"training.kubeflow.org/{key}": value for key, value in labels.items()}
    owner = kubeflow("MPIJob", {"Launcher": 1, "Worker": 2})
    task = load(owner, job(1), member("p", "Job", labels)).tasks["ml/p"]
    assert (task.gang, task.role) == ("ml/MPIJob/w", "launcher")


@pytest.mark.parametrize(
    ("group", "spec", "least"),
    [
        ({"replicas": 4, "minReplicas": 2}, {}, 2),
        ({"replicas": 4}, {}, 4),
        ({"replicas": 4, "maxReplicas": 3}, {}, 3),
        ({"replicas": 4}, {"enableInTreeAutoscaling": True}, 0),
        ({"replicas": 4, "minReplicas": 2, "suspend": True}, {}, 0),
    ],
)
def test_a_ray_cluster_needs_its_head_and_the_least_of_each_group(group, spec, least):
    owner = ray({"groupName": "gpu", **group}, {"groupName": "cpu", "minReplicas": 1}, **spec)
    minimum, roles, _ = gangs(owner)["RayCluster/w"]
    assert (minimum, roles.pop("headgroup"), roles.get("gpu", 0)) == (2 + least, 1, least)


def test_a_ray_replica_of_several_hosts_is_whole_or_absent():
    owner = ray({"groupName": "tpu", "replicas": 2, "minReplicas": 1, "numOfHosts": 2})
    cluster = load(owner)
    assert gangs_of(cluster) == {
        "RayCluster/w": (3, {"headgroup": 1, "tpu-0": 2}, 3),
        "RayCluster/w/tpu-1": (2, {}, 2),
    }
    assert [name for name, task in cluster.tasks.items() if task.gates] == [
        "ml/w-tpu-worker-2",
        "ml/w-tpu-worker-3",
    ]

    head = member("head", "RayCluster", {"ray.io/node-type": "head"}, state="Running")
    states = "Pending", "Running", "Pending", "Running"
    unnumbered = [
        member(f"w{n}", "RayCluster", {"ray.io/group": "tpu"}, state=s)
        for n, s in enumerate(states)
    ]
    tasks = load(owner, head, *unnumbered).tasks
    assert tasks["ml/w1"].gang == tasks["ml/w3"].gang == tasks["ml/head"].gang
    assert tasks["ml/w0"].gang == tasks["ml/w2"].gang != tasks["ml/head"].gang
    assert not tasks["ml/w0"].gates


def test_a_head_is_no_spare_under_a_marker_either():
    owner = ray({"groupName": "gpu", "replicas": 4})
    marks = {"scheduling.k8s.io/group-name": "g"}
    head = member("head", "RayCluster", {"ray.io/node-type": "head"}, marks)
    worker = member("worker", "RayCluster", {"ray.io/group": "gpu"}, marks)
    group = thing("PodGroup", "g", VOLCANO, spec={"minMember": 2})
    assert gangs(owner, group, head, worker) == {"g": (2, {"headgroup": 1}, 2)}


def leader(size):
    labels = {"name": "w", "group-index": "0", "worker-index": "0"}
    labels = {f"leaderworkerset.sigs.k8s.io/{key}": value for key, value in labels.items()}
    return member("w-0", "StatefulSet", labels, {"leaderworkerset.sigs.k8s.io/size": str(size)})


def test_each_group_of_a_leader_worker_set_is_a_gang():
    group = 3, {"leader": 1, "worker": 2}, 3
    assert gangs(lws(3, replicas=2)) == {"LeaderWorkerSet/w/0": group, "LeaderWorkerSet/w/1": group}


@pytest.mark.parametrize(
    ("owner", "minimum"),
    [
        (lws(3), 3),
        (lws(5), 3),
        (lws(3, startupPolicy="LeaderReady"), 1),
        (lws(3, marked("leaderworkerset.sigs.k8s.io/exclusive-topology", "rack")), 1),
    ],
)
def test_a_leader_waits_only_for_workers_that_will_be_made(owner, minimum):
    assert load(owner, leader(3)).gangs == {"ml/LeaderWorkerSet/w/0": minimum}


def test_a_volcano_job_stands_for_its_pods_and_its_pod_group():
    parts = {"partitionSize": 2, "minPartitions": 1, "totalPartitions": 2}
    tasks = [
        {"name": "ps", "replicas": 1, "template": template()},
        {"name": "worker", "replicas": 4, "partitionPolicy": parts, "template": template()},
    ]
    policies = [{"event": "PodEvicted", "action": "RestartJob"}]
    spec = {"tasks": tasks, "queue": "q", "schedulerName": "volcano", "policies": policies}
    cluster = load(thing("Job", "w", "batch.volcano.sh/v1alpha1", spec=spec))
    assert gangs_of(cluster) == {"w": (3, {"ps": 1, "worker-0": 2}, 3), "w/worker-1": (2, {}, 2)}
    task = cluster.tasks["ml/w-ps-0"]
    assert (task.queue, task.gang_terms.indivisible) == ("q", True)
    assert cluster.other_schedulers[task.name] == "volcano"


def test_a_stateful_set_stands_for_its_pods_and_their_claims():
    zones = [{"matchLabelExpressions": [{"key": "zone", "values": ["a"]}]}]
    fields = {"provisioner": "disks", "volumeBindingMode": "WaitForFirstConsumer"}
    disks = thing("StorageClass", "disks", "storage.k8s.io/v1", allowedTopologies=zones, **fields)
    claims = [{"metadata": {"name": "data"}, "spec": {"storageClassName": "disks"}}]
    owner = workload("StatefulSet", replicas=2, ordinals={"start": 3}, volumeClaimTemplates=claims)
    cluster = load(disks, owner)
    assert (sorted(cluster.tasks), cluster.gangs) == (["ml/w-3", "ml/w-4"], {})
    task = cluster.tasks["ml/w-3"]
    assert not task.unsupported
    assert task.constraints.node_filters[0].any_of[0][0].key == "zone"


@pytest.mark.parametrize(("policy", "is_gang"), [("Parallel", True), ("OrderedReady", False)])
def test_a_stateful_set_can_be_a_gang_only_if_its_pods_are_made_at_once(policy, is_gang):
    meta = marked(WISH, "true")
    cluster = load(workload("StatefulSet", meta=meta, replicas=2, podManagementPolicy=policy))
    assert (bool(cluster.gangs), bool(cluster.warnings)) == (is_gang, not is_gang)


def test_an_owner_whose_children_are_in_the_input_stands_for_no_pods():
    child = job(2, {"ownerReferences": [{"kind": "JobSet", "name": "w"}]}, name="w-node-0")
    assert sorted(load(job_set(replicated("node", 1, 2)), child).tasks) == [
        "ml/w-node-0-0",
        "ml/w-node-0-1",
    ]


def test_a_manifest_of_what_the_cluster_has_already_is_not_planned():
    cluster = load(job(3), job(2, {"uid": "u"}))
    assert len(cluster.tasks) == 2
    assert "Job ml/w is in the cluster already" in cluster.warnings[0]


def test_a_fault_in_a_template_is_named_by_its_path():
    pods = template(containers=[container({"memory": "16GB"})])
    field = refusal(kubeflow("PyTorchJob", {"Worker": 2}, pods=pods), pod()).field
    assert field.startswith("spec.pytorchReplicaSpecs.Worker.template.spec.containers[0]")
