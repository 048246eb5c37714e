version: 1
aging: 30m
classes:
  serving: {priority: 10000}
  training: {priority: 1000, min_runtime: 15m, max_runtime: 4h}
tenants:
  # Its limit keeps it within its guarantee, so it never borrows and is never evicted.
  web: {classes: [serving], guarantee: {nvidia.com/gpu: 8}, limit: {nvidia.com/gpu: 8}}
  research: {namespaces: [], classes: [training], limit: {nvidia.com/gpu: 24}}
  vision: {parent: research, guarantee: {nvidia.com/gpu: 16}}
  speech: {parent: research, guarantee: {nvidia.com/gpu: 8}}
