# Nothing is guaranteed and nothing preempts, so whoever comes first keeps the GPUs.
version: 1
classes:
  batch: {priority: 100}
  urgent: {priority: 1000, preempts: false}
