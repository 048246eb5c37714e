apiVersion: v2
name: apportion
description: A scheduler for shared GPU and batch clusters
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [scheduler, gpu, batch]
