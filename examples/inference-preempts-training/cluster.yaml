# Two nodes of 8 GPUs, full of training. Inference needs two replicas of 2 GPUs each.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-1}
    status: &machine
      allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8, pods: 110}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-2}, status: *machine}

  - apiVersion: scheduling.k8s.io/v1
    kind: PriorityClass
    metadata: {name: inference}
    value: 10000
  - apiVersion: scheduling.k8s.io/v1
    kind: PriorityClass
    metadata: {name: training}
    value: 100

  # Running on gpu-1.
  - apiVersion: v1
    kind: Pod
    metadata:
      name: pretrain
      namespace: training
      ownerReferences: [{apiVersion: batch/v1, kind: Job, name: pretrain, controller: true}]
    spec:
      nodeName: gpu-1
      priorityClassName: training
      containers: &gpus-4
        - {name: main, resources: {limits: {cpu: 16, nvidia.com/gpu: 4}}}
    status: {phase: Running, startTime: "2025-03-03T01:00:00Z"}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: sweep-0
      namespace: training
      ownerReferences: [{apiVersion: batch/v1, kind: Job, name: sweep, controller: true}]
    spec:
      nodeName: gpu-1
      priorityClassName: training
      containers: &gpus-2
        - {name: main, resources: {limits: {cpu: 8, nvidia.com/gpu: 2}}}
    status: {phase: Running, startTime: "2025-03-03T08:00:00Z"}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: sweep-1
      namespace: training
      ownerReferences: [{apiVersion: batch/v1, kind: Job, name: sweep, controller: true}]
    spec: {nodeName: gpu-1, priorityClassName: training, containers: *gpus-2}
    status: {phase: Running, startTime: "2025-03-03T08:00:00Z"}
  # Running on gpu-2. Somebody started `finetune` by hand, so it has no owner.
  - apiVersion: v1
    kind: Pod
    metadata: {name: finetune, namespace: training}
    spec: {nodeName: gpu-2, priorityClassName: training, containers: *gpus-4}
    status: {phase: Running, startTime: "2025-03-03T10:30:00Z"}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: distil
      namespace: training
      ownerReferences: [{apiVersion: batch/v1, kind: Job, name: distil, controller: true}]
    spec: {nodeName: gpu-2, priorityClassName: training, containers: *gpus-4}
    status: {phase: Running, startTime: "2025-03-03T11:50:00Z"}

  # Waiting.
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: chat, namespace: inference, creationTimestamp: "2025-03-03T12:00:00Z"}
    spec:
      replicas: 2
      template:
        spec: {priorityClassName: inference, containers: *gpus-2}
