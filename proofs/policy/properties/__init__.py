"""The properties of a policy, a module for each."""
