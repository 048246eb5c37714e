"""Turns the code and the theorems into questions for Z3."""
