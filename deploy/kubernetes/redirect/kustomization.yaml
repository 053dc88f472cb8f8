# The sidecar, for a service that keeps the real brokers' addresses.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../sidecar]
patches:
  - target: {kind: Deployment, name: checkout}
    patch: |
      - op: add
        path: /spec/template/spec/initContainers/0
        value:
          name: weir-redirect
          image: weir-redirect
          args: [redirect, install, --config=/etc/weir/proxy.yaml]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 128Mi}
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
          volumeMounts:
            - {name: weir-config, mountPath: /etc/weir, readOnly: true}
