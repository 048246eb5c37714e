"""Runs the theorems: their verdicts, counterexamples and mutants."""
