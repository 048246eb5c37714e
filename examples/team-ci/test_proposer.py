from apportion.api.testing import Start


def emptiest_first(view):
    starts = []
    for job in sorted(view.waiting, key=lambda job: -job.priority):
        nodes = sorted(view.nodes, key=lambda name: -view.nodes[name].free["nvidia.com/gpu"])
        start = Start(job.name, nodes[: len(job.requests)])
        if view.refusal([*starts, start]) is None:
            starts.append(start)
    return starts


def test_our_proposer(apportion_check):
    apportion_check.proposer(emptiest_first, "policy.yaml", "cluster.yaml")
