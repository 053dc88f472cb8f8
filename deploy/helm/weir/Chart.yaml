apiVersion: v2
name: weir
description: Weir's brokers, sidecar injection, the sidecars' Redis, and the fleet's console
type: application
version: 0.1.0
kubeVersion: '>=1.31.0-0'
