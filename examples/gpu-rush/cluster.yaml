# Three nodes of 4 GPUs. While the API was down, batch workers took all 12.
# Now the API's 4 replicas are back, and a class has just opened 30 notebooks.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-1}
    status: &machine
      allocatable: {cpu: 32, memory: 256Gi, nvidia.com/gpu: 4, pods: 110}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-2}, status: *machine}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-3}, status: *machine}

  - apiVersion: scheduling.k8s.io/v1
    kind: PriorityClass
    metadata: {name: urgent}
    value: 10000
  - apiVersion: scheduling.k8s.io/v1
    kind: PriorityClass
    metadata: {name: interactive}
    value: 1000
  - apiVersion: scheduling.k8s.io/v1
    kind: PriorityClass
    metadata: {name: batch}
    value: 100

  # Running: 12 batch workers, started ten minutes apart.
  - &worker
    apiVersion: v1
    kind: Pod
    metadata: &meta
      name: worker-0
      namespace: batch
      creationTimestamp: "2025-03-03T07:00:00Z"
      ownerReferences: [{apiVersion: batch/v1, kind: Job, name: worker, controller: true}]
    spec: &spec
      nodeName: gpu-1
      priorityClassName: batch
      containers: &one-gpu
        - name: main
          resources: {limits: {cpu: 4, memory: 32Gi, nvidia.com/gpu: 1}}
  - <<: *worker
    metadata: {<<: *meta, name: worker-1, creationTimestamp: "2025-03-03T07:10:00Z"}
    spec: {<<: *spec, nodeName: gpu-2}
  - <<: *worker
    metadata: {<<: *meta, name: worker-2, creationTimestamp: "2025-03-03T07:20:00Z"}
    spec: {<<: *spec, nodeName: gpu-3}
  - <<: *worker
    metadata: {<<: *meta, name: worker-3, creationTimestamp: "2025-03-03T07:30:00Z"}
    spec: {<<: *spec, nodeName: gpu-1}
  - <<: *worker
    metadata: {<<: *meta, name: worker-4, creationTimestamp: "2025-03-03T07:40:00Z"}
    spec: {<<: *spec, nodeName: gpu-2}
  - <<: *worker
    metadata: {<<: *meta, name: worker-5, creationTimestamp: "2025-03-03T07:50:00Z"}
    spec: {<<: *spec, nodeName: gpu-3}
  - <<: *worker
    metadata: {<<: *meta, name: worker-6, creationTimestamp: "2025-03-03T08:00:00Z"}
    spec: {<<: *spec, nodeName: gpu-1}
  - <<: *worker
    metadata: {<<: *meta, name: worker-7, creationTimestamp: "2025-03-03T08:10:00Z"}
    spec: {<<: *spec, nodeName: gpu-2}
  - <<: *worker
    metadata: {<<: *meta, name: worker-8, creationTimestamp: "2025-03-03T08:20:00Z"}
    spec: {<<: *spec, nodeName: gpu-3}
  - <<: *worker
    metadata: {<<: *meta, name: worker-9, creationTimestamp: "2025-03-03T08:30:00Z"}
    spec: {<<: *spec, nodeName: gpu-1}
  - <<: *worker
    metadata: {<<: *meta, name: worker-10, creationTimestamp: "2025-03-03T08:40:00Z"}
    spec: {<<: *spec, nodeName: gpu-2}
  - <<: *worker
    metadata: {<<: *meta, name: worker-11, creationTimestamp: "2025-03-03T08:50:00Z"}
    spec: {<<: *spec, nodeName: gpu-3}

  # Waiting: a Deployment with no pods in the input stands for its replicas.
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: server, namespace: api, creationTimestamp: "2025-03-03T09:30:00Z"}
    spec:
      replicas: 4
      template:
        spec: {priorityClassName: urgent, containers: *one-gpu}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: lab, namespace: notebooks, creationTimestamp: "2025-03-03T09:20:00Z"}
    spec:
      replicas: 30
      template:
        spec: {priorityClassName: interactive, containers: *one-gpu}
