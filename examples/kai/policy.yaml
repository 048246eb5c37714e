version: 1
aging: never
evict_for_share: true
priority_scope: tenant
classes:
  inference: {priority: 125, preemptible: false}
  build: {priority: 100, preemptible: false}
  build-preemptible: {priority: 75}
  train: {priority: 50}
tenants:
  speech:
    namespaces: []
    queues: [speech]
    guarantee: {nvidia.com/gpu: 2}
    limit: {nvidia.com/gpu: 6}
    class_limits:
      inference: {nvidia.com/gpu: 2}
      build: {nvidia.com/gpu: 2}
    default_class: train
    preempts_while_borrowing: false
  vision:
    namespaces: []
    queues: [vision]
    weight: 3
    guarantee: {nvidia.com/gpu: 2}
    class_limits:
      inference: {nvidia.com/gpu: 2}
      build: {nvidia.com/gpu: 2}
    default_class: train
    preempts_while_borrowing: false
