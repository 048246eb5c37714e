# Two batch nodes of 8 GPUs, and one of 2 for services. It is 09:00.
# A gang has waited since 08:15 for both batch nodes, and smaller jobs keep arriving.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: batch-1, labels: &batch {example.com/pool: batch}}
    status: &machine
      allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8, pods: 110}
  - {apiVersion: v1, kind: Node, metadata: {name: batch-2, labels: *batch}, status: *machine}
  - apiVersion: v1
    kind: Node
    metadata: {name: serve-1}
    status:
      allocatable: {cpu: 16, memory: 128Gi, nvidia.com/gpu: 2, pods: 110}

  # The policy's classes are merged over these.
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: service}, value: 10000}
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: training}, value: 1000}
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: scavenger}, value: 0}

  # Running: a service, a training job whose 4 hours end at 10:00, and a scavenger.
  - apiVersion: v1
    kind: Pod
    metadata: {name: api, namespace: web, creationTimestamp: "2025-03-01T12:00:00Z"}
    spec:
      nodeName: serve-1
      priorityClassName: service
      containers:
        - name: main
          resources: {limits: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 2}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: finetune, namespace: speech, creationTimestamp: "2025-03-03T06:00:00Z"}
    spec:
      nodeName: batch-1
      restartPolicy: Never
      priorityClassName: training
      containers: &four-gpus
        - name: main
          resources: {limits: {cpu: 16, memory: 128Gi, nvidia.com/gpu: 4}}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: sweep
      namespace: speech
      creationTimestamp: "2025-03-03T07:05:00Z"
      ownerReferences: [{apiVersion: batch/v1, kind: Job, name: sweep, controller: true}]
    spec:
      nodeName: batch-2
      restartPolicy: Never
      priorityClassName: scavenger
      containers: *four-gpus

  # Waiting: the gang, ...
  - apiVersion: scheduling.x-k8s.io/v1alpha1
    kind: PodGroup
    metadata: {name: pretrain, namespace: vision}
    spec: {minMember: 2}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: pretrain, namespace: vision, creationTimestamp: "2025-03-03T08:15:00Z"}
    spec:
      parallelism: 2
      template:
        metadata:
          labels: {scheduling.x-k8s.io/pod-group: pretrain}
        spec:
          priorityClassName: training
          containers:
            - name: main
              resources: {limits: {cpu: 32, memory: 256Gi, nvidia.com/gpu: 8}}

  # ... a job that may take 4 hours, and one that says it needs only 45 minutes.
  - apiVersion: v1
    kind: Pod
    metadata: {name: distil, namespace: speech, creationTimestamp: "2025-03-03T08:50:00Z"}
    spec: {restartPolicy: Never, priorityClassName: training, containers: *four-gpus}
  - apiVersion: v1
    kind: Pod
    metadata: {name: eval, namespace: speech, creationTimestamp: "2025-03-03T09:00:00Z"}
    spec:
      restartPolicy: Never
      priorityClassName: training
      activeDeadlineSeconds: 2700
      containers: *four-gpus
