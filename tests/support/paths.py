"""Where the checkout and its source are."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
LAYERS = ("spec", "core", "solver", "proofs", "adapters", "sim", "service", "api", "cli")
