"""Admission, the order of waiting jobs, and retries."""
