apiVersion: v1
kind: Service
metadata: {name: weir}
spec:
  clusterIP: None
  # Brokers must find each other before any is ready.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: weir-broker}
  ports:
    - {name: kafka, port: 9092}
    - {name: peer, port: 9192}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: weir}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: weir-broker}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9092}, {port: 9192}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: weir-broker}
    - ports: [{port: 9092}]
      from:
        - podSelector:
            matchLabels: {weir-client: 'true'}
    - ports: [{port: 9645}]
