"""Verifies a policy, or a change of policy, with Z3 and the rules that the kernel runs."""
