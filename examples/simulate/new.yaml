# Urgent work preempts, batch work checkpoints, and each team can take back its guarantee.
version: 1
victim_cost: work
classes:
  batch: {priority: 100, checkpoint: 10m}
  urgent: {priority: 1000}
tenants:
  vision: {guarantee: {nvidia.com/gpu: 6}}
  speech: {guarantee: {nvidia.com/gpu: 6}}
  api: {guarantee: {nvidia.com/gpu: 4}}
