apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml]
configMapGenerator:
  # Read once, at the start: its name changes with its contents, which rolls the pods.
  - name: weir-config
    files: [proxy.yaml]
  # Reloaded in place, so its name stays.
  - name: weir-policies
    files: [payments.yaml]
    options: {disableNameSuffixHash: true}
