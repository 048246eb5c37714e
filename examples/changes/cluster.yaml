# 64 GPUs in two zones: two nodes for serving, and six for batch work.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: serve-1
      labels: {example.com/pool: serving, topology.kubernetes.io/zone: a}
    status: &machine
      allocatable: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8, pods: 110}
  - apiVersion: v1
    kind: Node
    metadata:
      name: serve-2
      labels: {example.com/pool: serving, topology.kubernetes.io/zone: b}
    status: *machine
  - apiVersion: v1
    kind: Node
    metadata:
      name: batch-1
      labels: &a {example.com/pool: batch, topology.kubernetes.io/zone: a}
    status: *machine
  - {apiVersion: v1, kind: Node, metadata: {name: batch-2, labels: *a}, status: *machine}
  - {apiVersion: v1, kind: Node, metadata: {name: batch-3, labels: *a}, status: *machine}
  - apiVersion: v1
    kind: Node
    metadata:
      name: batch-4
      labels: &b {example.com/pool: batch, topology.kubernetes.io/zone: b}
    status: *machine
  - {apiVersion: v1, kind: Node, metadata: {name: batch-5, labels: *b}, status: *machine}
  - {apiVersion: v1, kind: Node, metadata: {name: batch-6, labels: *b}, status: *machine}

  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: production}, value: 100000}
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: training}, value: 1000}

  # Running: 8 GPUs of serving, and 24 of vision's training, of which 8 are borrowed.
  - apiVersion: v1
    kind: Pod
    metadata: {name: api, namespace: serving, creationTimestamp: "2025-03-01T12:00:00Z"}
    spec:
      nodeName: serve-1
      priorityClassName: production
      containers: &whole-node
        - name: main
          resources: {limits: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: pretrain, namespace: vision, creationTimestamp: "2025-03-03T06:00:00Z"}
    spec: {nodeName: batch-1, priorityClassName: training, containers: *whole-node}
  - apiVersion: v1
    kind: Pod
    metadata: {name: finetune, namespace: vision, creationTimestamp: "2025-03-03T07:00:00Z"}
    spec: {nodeName: batch-2, priorityClassName: training, containers: *whole-node}
  - apiVersion: v1
    kind: Pod
    metadata: {name: distil, namespace: vision, creationTimestamp: "2025-03-03T09:00:00Z"}
    spec: {nodeName: batch-4, priorityClassName: training, containers: *whole-node}
