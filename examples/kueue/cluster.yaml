# A sweep asks for all 16 GPUs. It gets research's 8 and the 4 that serving lends.
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  labels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
status:
  allocatable: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-2
  labels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
status:
  allocatable: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata: {name: sweep}
value: 100
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  namespace: vision
  creationTimestamp: "2025-03-03T09:30:00Z"
  labels:
    kueue.x-k8s.io/queue-name: main
    kueue.x-k8s.io/priority-class: sweep
spec:
  parallelism: 8
  template:
    spec:
      containers:
        - name: train
          resources:
            limits: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 2}
