from apportion.service.server.leader.fair_queue import FairQueue


def test_a_flood_takes_one_turn_in_each_round():
    queue = FairQueue()
    for item in ("f1", "f2", "f3", "f4", "a1", "b1", "a2"):
        queue.put(item[0], item)
    assert queue.length("f") == 4
    assert list(iter(queue.take, None)) == ["f1", "a1", "b1", "f2", "a2", "f3", "f4"]
