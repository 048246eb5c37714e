"""A cluster under a policy, and the events that change it."""
