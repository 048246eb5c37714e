"""Untrusted search: makes the proposals that the kernel checks."""
