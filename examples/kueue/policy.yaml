version: 1
aging: never
priority_scope: tenant
pools:
  h100: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
classes:
  sweep: {priority: 100}
tenants:
  company:
    namespaces: []
    limit: {cpu: 192, memory: 2Ti, nvidia.com/gpu@h100: 16}
  research:
    parent: company
    namespaces: []
    queues: [vision/main]
    guarantee: {cpu: 96, memory: 1Ti, nvidia.com/gpu@h100: 8}
    limit: {nvidia.com/gpu: 16}
    reclaims: any
    preempts_own: lower
    preempts_while_borrowing: false
  serving:
    parent: company
    namespaces: []
    queues: [api/main]
    guarantee: {cpu: 96, memory: 1Ti, nvidia.com/gpu@h100: 8}
    limit: {nvidia.com/gpu: 10}
    borrowing_limit: {nvidia.com/gpu@h100: 2}
    lending_limit: {nvidia.com/gpu@h100: 4}
    reclaims: any
    preempts_own: lower
    preempts_while_borrowing: false
