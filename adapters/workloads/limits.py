"""How large a workload may be. docs/workloads.md states each of these."""

from apportion.adapters.duration import MOST_DAYS

MOST_BYTES = 256 * 2**20
MOST_LINES = 2_000_000
MOST_COLUMNS = 200
MOST_LINES_ABOVE_HEADER = 20
MOST_NAME_CHARACTERS = 253
MOST_TASKS_IN_JOB = 100_000
MOST_TASKS = 2_000_000
MOST_FAILURES = 1000
MOST_SECONDS = MOST_DAYS * 86_400
