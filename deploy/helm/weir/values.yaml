# docs/run/kubernetes.md explains the chart, and values.schema.json checks these values.

image: weir
redirectImage: weir-redirect
# For the chart's own pods. An injected pod pulls the sidecar's image with its own.
imagePullSecrets: []
priorityClassName: ''

injection:
  # Without injection there is no webhook, Redis or console, and the injector only keeps the brokers' Secret.
  enabled: true
  # Globs. Whoever can make a pod in one of these namespaces gets its user at the brokers, and sidecar.sharedSecret.
  namespaces: ['*']
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []

sidecar:
  # The teams' files, as name: text.
  policies: {}
  # Or a ConfigMap of yours, in the chart's namespace.
  policiesConfigMap: ''
  # Keys of proxy.yaml, merged over the chart's. It may use ${WEIR_NAMESPACE} and ${WEIR_SERVICE}.
  config: {}
  # A Secret in the chart's namespace, whose files every sidecar finds in /etc/weir-keys.
  sharedSecret: ''
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}

brokers:
  # Without them, set sidecar.config.upstream.
  enabled: true
  # The first three vote. Each takes a node of its own.
  replicas: 3
  # Broker settings, as name: value.
  settings:
    min.insync.replicas: 2
    # A user may do only what an ACL allows.
    acl.enable: true
  storage: 100Gi
  storageClassName: ''
  # The memory limit also bounds the page cache.
  resources:
    requests: {cpu: '1', memory: 2Gi}
    limits: {memory: 2Gi}
  nodeSelector: {}
  tolerations: []

redis:
  # Without it, set sidecar.config.store.redis.
  enabled: true
  image: redis:7.4
  # For all stores together; each may take an eighth. Redis's rewrites need twice this in memory, and four times in storage.
  maxMemory: 2gb
  storage: 20Gi
  storageClassName: ''
  resources:
    requests: {cpu: 250m, memory: 4Gi}
    limits: {memory: 4Gi}
  nodeSelector: {}
  tolerations: []

console:
  enabled: true
  # A Secret of yours whose file `users` has a line of name:role:token for each person.
  usersSecret: ''
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []
