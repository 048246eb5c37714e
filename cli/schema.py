"""`apportion schema`."""


def schema() -> None:
    """Print the JSON Schema of the policy file, for editors."""
    from apportion.adapters.policy import policy_schema

    print(policy_schema().rstrip())
