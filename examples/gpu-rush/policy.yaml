version: 1
classes:
  urgent: {preemptible: false}
tenants:
  api: {guarantee: {nvidia.com/gpu: 4}}
  # Its two teams are guaranteed 7 between them; the eighth goes by priority.
  research: {guarantee: {nvidia.com/gpu: 8}}
  batch: {parent: research, guarantee: {nvidia.com/gpu: 5}}
  notebooks:
    parent: research
    guarantee: {nvidia.com/gpu: 2}
    limit: {nvidia.com/gpu: 3}
