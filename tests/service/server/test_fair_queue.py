from apportion.service.server.leader.fair_queue import Lanes


def test_a_flood_takes_one_turn_in_each_round():
    lanes = Lanes()
    for item in ("f1", "f2", "f3", "f4", "a1", "b1", "a2"):
        lanes.put(item[0], item)
    assert lanes.length("f") == 4
    assert list(iter(lanes.take, None)) == ["f1", "a1", "b1", "f2", "a2", "f3", "f4"]
