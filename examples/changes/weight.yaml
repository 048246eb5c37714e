# vision gets twice the share of speech when both borrow.
version: 1
aging: 30m
pools:
  serving: {example.com/pool: serving}
  batch: {example.com/pool: batch}
bounded_pool: batch
classes:
  production: {priority: 100000, preemptible: false}
  staging: {priority: 10000}
  training: {priority: 1000, min_runtime: 10m, max_runtime: 8h, grace: 30s}
  scavenger: {priority: 0, yields: true, claims: false, grace: 30s}
tenants:
  serving:
    guarantee: {nvidia.com/gpu@serving: 8}
    classes: [production, staging]
  search:
    guarantee: {nvidia.com/gpu@serving: 4}
    classes: [production, staging]
  research:
    namespaces: []
    classes: [training, scavenger]
  vision:
    parent: research
    guarantee: {nvidia.com/gpu@batch: 16}
    limit: {nvidia.com/gpu: 32}
    weight: 2
  speech:
    parent: research
    guarantee: {nvidia.com/gpu@batch: 16}
    limit: {nvidia.com/gpu: 32}
expect:
  - {name: production-stays, class: production, never_evicted: true}
  - {name: vision-budget, tenant: vision, at_most: {nvidia.com/gpu: 32}}
