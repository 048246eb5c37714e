"""Messages between the leader and the holders, which may come late, twice or never."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random

Delivery = Callable[[], None]


@dataclass(frozen=True)
class Weather:
    """The chances are in percent."""

    loss: int = 0
    repeat: int = 0
    longest_delay: int = 0


class Network:
    def __init__(self, dice: Random) -> None:
        self._dice, self.weather = dice, Weather()
        self._in_flight: list[tuple[int, Delivery]] = []

    def send(self, now: int, delivery: Delivery) -> None:
        dice, weather = self._dice, self.weather
        for _ in range(1 + (dice.randrange(100) < weather.repeat)):
            if dice.randrange(100) >= weather.loss:
                delay = dice.choice((0, dice.randint(0, weather.longest_delay)))
                self._in_flight.append((now + delay, delivery))

    def arrivals(self, now: int) -> Iterator[Delivery]:
        arrived = [delivery for due, delivery in self._in_flight if due <= now]
        self._in_flight = [message for message in self._in_flight if message[0] > now]
        self._dice.shuffle(arrived)
        return iter(arrived)
