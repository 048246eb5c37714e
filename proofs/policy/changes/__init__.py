"""The properties of a change of policy."""
