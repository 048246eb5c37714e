"""`apportion schema`."""

from apportion.cli.terminal.streams import print_text


def schema() -> None:
    """Print the JSON Schema of the policy file, for editors."""
    from apportion.adapters.policy.load import policy_schema

    print_text(policy_schema().rstrip())
