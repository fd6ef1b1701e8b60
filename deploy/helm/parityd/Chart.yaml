apiVersion: v2
name: parityd
description: Reed-Solomon erasure coding on GPUs, as a pool or as one daemon per node
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.25.0-0"
