"""Seeded draws."""

from random import Random


class Dice(Random):
    def chance(self, probability):
        return self.random() < probability

    def pick(self, *values):
        return self.choice(values)

    def weighted(self, weights):
        """A key of `weights`."""
        return self.choices(list(weights), list(weights.values()))[0]

    def some(self, values):
        """At least one, in their order."""
        values = list(values)
        chosen = self.sample(values, self.randint(1, len(values)))
        return [each for each in values if each in chosen]
