# Four nodes of 4 GPUs, in two zones.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-1, labels: &a {topology.kubernetes.io/zone: a}}
    status: &machine
      allocatable: {cpu: 32, memory: 256Gi, nvidia.com/gpu: 4, pods: 110}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-2, labels: *a}, status: *machine}
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-3, labels: &b {topology.kubernetes.io/zone: b}}
    status: *machine
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-4, labels: *b}, status: *machine}
