def web_is_never_evicted(view):
    return all(eviction.victim.tenant != "web" for eviction in view.evictions)


def research_leaves_a_node(view):
    assert view.held("research", "nvidia.com/gpu") <= 24


def test_our_policy(apportion_check):
    invariants = web_is_never_evicted, research_leaves_a_node
    apportion_check.policy("policy.yaml", "cluster.yaml", *invariants)
