"""`apportion schema`."""

from apportion.cli.streams import print_text


def schema() -> None:
    """Print the JSON Schema of the policy file, for editors."""
    from apportion.adapters.policy import policy_schema

    print_text(policy_schema().rstrip())
