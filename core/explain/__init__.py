"""Why the cycle decided as it did."""
