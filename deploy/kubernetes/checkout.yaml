apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: checkout}
  template:
    metadata:
      labels: {app.kubernetes.io/name: checkout, weir-client: 'true'}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        # Your service, with 127.0.0.1:9092 as its bootstrap address.
        - name: checkout
          image: checkout
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      # With these of its own, the sidecar needs no injector.
      volumes:
        - {name: weir-config, configMap: {name: weir-config}}
        - {name: weir-policies, configMap: {name: weir-policies}}
        # Make it first:  weir store keygen store.key && kubectl create secret generic weir-keys --from-file=store.key
        - {name: weir-keys, secret: {secretName: weir-keys, defaultMode: 288}} # 0440
