# speech runs on 6 GPUs when vision asks for all 8.
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status:
  allocatable: {cpu: 96, memory: 1Ti, nvidia.com/gpu: 8}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  namespace: vision
  creationTimestamp: "2025-03-03T09:30:00Z"
  labels: {kai.scheduler/queue: vision}
spec:
  parallelism: 8
  template:
    spec:
      containers:
        - name: train
          resources:
            limits: {cpu: 8, memory: 64Gi, nvidia.com/gpu: 1}
---
apiVersion: v1
kind: Pod
metadata: {name: run-0, namespace: speech, labels: {kai.scheduler/queue: speech}}
spec:
  nodeName: gpu-1
  containers: [{name: train, resources: {limits: {cpu: 8, nvidia.com/gpu: 1}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: run-1, namespace: speech, labels: {kai.scheduler/queue: speech}}
spec:
  nodeName: gpu-1
  containers: [{name: train, resources: {limits: {cpu: 8, nvidia.com/gpu: 1}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: run-2, namespace: speech, labels: {kai.scheduler/queue: speech}}
spec:
  nodeName: gpu-1
  containers: [{name: train, resources: {limits: {cpu: 8, nvidia.com/gpu: 1}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: run-3, namespace: speech, labels: {kai.scheduler/queue: speech}}
spec:
  nodeName: gpu-1
  containers: [{name: train, resources: {limits: {cpu: 8, nvidia.com/gpu: 1}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: run-4, namespace: speech, labels: {kai.scheduler/queue: speech}}
spec:
  nodeName: gpu-1
  containers: [{name: train, resources: {limits: {cpu: 8, nvidia.com/gpu: 1}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: run-5, namespace: speech, labels: {kai.scheduler/queue: speech}}
spec:
  nodeName: gpu-1
  containers: [{name: train, resources: {limits: {cpu: 8, nvidia.com/gpu: 1}}}]
