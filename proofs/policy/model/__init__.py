"""What a policy allows, as Z3 is asked about it."""
