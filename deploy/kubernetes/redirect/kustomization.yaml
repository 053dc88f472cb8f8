# The sidecar, for a service that keeps the real brokers' addresses.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../sidecar]
patches: [{path: deployment.yaml}]
