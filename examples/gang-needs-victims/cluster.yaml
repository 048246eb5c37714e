# Four nodes of 4 GPUs, none of them idle. A gang needs three whole nodes at once.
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
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-4}, status: *machine}

  - apiVersion: scheduling.k8s.io/v1
    kind: PriorityClass
    metadata: {name: deadline}
    value: 1000
  - apiVersion: scheduling.k8s.io/v1
    kind: PriorityClass
    metadata: {name: experiments}
    value: 100

  # gpu-1 has 1 GPU free, but three pods to clear.
  - apiVersion: v1
    kind: Pod
    metadata:
      name: sweep-0
      namespace: experiments
      ownerReferences: [{apiVersion: batch/v1, kind: Job, name: sweep, controller: true}]
    spec:
      nodeName: gpu-1
      priorityClassName: experiments
      containers: &gpus-1
        - {name: main, resources: {limits: {cpu: 4, nvidia.com/gpu: 1}}}
    status: {phase: Running, startTime: "2025-03-03T11:00:00Z"}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: sweep-1
      namespace: experiments
      ownerReferences: [{apiVersion: batch/v1, kind: Job, name: sweep, controller: true}]
    spec: {nodeName: gpu-1, priorityClassName: experiments, containers: *gpus-1}
    status: {phase: Running, startTime: "2025-03-03T11:00:00Z"}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: sweep-2
      namespace: experiments
      ownerReferences: [{apiVersion: batch/v1, kind: Job, name: sweep, controller: true}]
    spec: {nodeName: gpu-1, priorityClassName: experiments, containers: *gpus-1}
    status: {phase: Running, startTime: "2025-03-03T11:00:00Z"}
  # gpu-2 has one.
  - apiVersion: v1
    kind: Pod
    metadata:
      name: ablation
      namespace: experiments
      ownerReferences: [{apiVersion: batch/v1, kind: Job, name: ablation, controller: true}]
    spec:
      nodeName: gpu-2
      priorityClassName: experiments
      containers: &gpus-4
        - {name: main, resources: {limits: {cpu: 16, nvidia.com/gpu: 4}}}
    status: {phase: Running, startTime: "2025-03-03T09:00:00Z"}
  # gpu-3 has two.
  - apiVersion: v1
    kind: Pod
    metadata:
      name: eval-0
      namespace: experiments
      ownerReferences: [{apiVersion: batch/v1, kind: Job, name: eval, controller: true}]
    spec:
      nodeName: gpu-3
      priorityClassName: experiments
      containers: &gpus-2
        - {name: main, resources: {limits: {cpu: 8, nvidia.com/gpu: 2}}}
    status: {phase: Running, startTime: "2025-03-03T10:00:00Z"}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: eval-1
      namespace: experiments
      ownerReferences: [{apiVersion: batch/v1, kind: Job, name: eval, controller: true}]
    spec: {nodeName: gpu-3, priorityClassName: experiments, containers: *gpus-2}
    status: {phase: Running, startTime: "2025-03-03T10:00:00Z"}
  # gpu-4 has one.
  - apiVersion: v1
    kind: Pod
    metadata:
      name: probe
      namespace: experiments
      ownerReferences: [{apiVersion: batch/v1, kind: Job, name: probe, controller: true}]
    spec: {nodeName: gpu-4, priorityClassName: experiments, containers: *gpus-2}
    status: {phase: Running, startTime: "2025-03-03T11:30:00Z"}

  # Waiting: three pods that start together or not at all.
  - apiVersion: scheduling.x-k8s.io/v1alpha1
    kind: PodGroup
    metadata: {name: train, namespace: vision}
    spec: {minMember: 3}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: train, namespace: vision, creationTimestamp: "2025-03-03T12:00:00Z"}
    spec:
      parallelism: 3
      completions: 3
      template:
        metadata:
          labels: {scheduling.x-k8s.io/pod-group: train}
        spec: {priorityClassName: deadline, containers: *gpus-4}
