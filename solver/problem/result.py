"""What a route found, and how much of that it proved."""

from dataclasses import dataclass

from apportion.core.state.draft import Start


@dataclass(frozen=True, slots=True)
class Result:
    starts: list[Start]
    jobs_proved: bool
    victims_proved: bool
    fewest_victims: int = 0
