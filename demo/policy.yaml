version: 1
tenants:
  speech: {guarantee: {nvidia.com/gpu: 2}}
  vision: {guarantee: {nvidia.com/gpu: 2}}
