# A whole stack to try on one machine:  docker compose -f deploy/compose/compose.yaml up --build
# Nothing in it authenticates, so its ports are published on loopback only.
name: weir

x-weir: &weir
  build: {context: ../.., dockerfile: deploy/Dockerfile, target: weir}
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 30s

services:
  weir-1:
    <<: *weir
    volumes: ['weir-1:/var/lib/weir']
    command:
      - broker
      - --id=1
      - --listen=0.0.0.0:9092
      - --advertise=weir-1:9092
      - --peer-listen=0.0.0.0:9192
      - --peers=1=weir-1:9192,2=weir-2:9192,3=weir-3:9192
      - --metrics=0.0.0.0:9645
      - --data-dir=/var/lib/weir
      - --set=min.insync.replicas=2
      - --set=allow.unauthenticated=true

  weir-2:
    <<: *weir
    volumes: ['weir-2:/var/lib/weir']
    command:
      - broker
      - --id=2
      - --listen=0.0.0.0:9092
      - --advertise=weir-2:9092
      - --peer-listen=0.0.0.0:9192
      - --peers=1=weir-1:9192,2=weir-2:9192,3=weir-3:9192
      - --metrics=0.0.0.0:9645
      - --data-dir=/var/lib/weir
      - --set=min.insync.replicas=2
      - --set=allow.unauthenticated=true

  weir-3:
    <<: *weir
    volumes: ['weir-3:/var/lib/weir']
    command:
      - broker
      - --id=3
      - --listen=0.0.0.0:9092
      - --advertise=weir-3:9092
      - --peer-listen=0.0.0.0:9192
      - --peers=1=weir-1:9192,2=weir-2:9192,3=weir-3:9192
      - --metrics=0.0.0.0:9645
      - --data-dir=/var/lib/weir
      - --set=min.insync.replicas=2
      - --set=allow.unauthenticated=true

  redis:
    image: redis:7.4
    command: [redis-server, --appendonly, 'yes', --appendfsync, always, --maxmemory-policy, noeviction]
    volumes: ['redis:/data']

  # Makes the key that encrypts the sidecar's records in Redis, the first time.
  store-key:
    <<: *weir
    restart: 'no'
    command: [store, keygen, /var/lib/weir/store.key]
    volumes: ['store-key:/var/lib/weir']

  sidecar:
    <<: *weir
    command: [proxy, --config=/etc/weir/proxy.yaml]
    volumes: ['sidecar:/var/lib/weir', 'store-key:/etc/weir-keys:ro', './proxy.yaml:/etc/weir/proxy.yaml:ro', '../policies:/etc/weir/policies:ro']
    depends_on:
      weir-1: {condition: service_started}
      weir-2: {condition: service_started}
      weir-3: {condition: service_started}
      redis: {condition: service_started}
      store-key: {condition: service_completed_successfully}

  checkout:
    build: {context: ../.., dockerfile: deploy/Dockerfile, target: checkout}
    network_mode: service:sidecar # as in a pod, they meet on 127.0.0.1
    init: true
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ['127.0.0.1:9090:9090']
    volumes: ['./prometheus.yaml:/etc/prometheus/prometheus.yml:ro', '../monitoring:/etc/monitoring:ro']

  grafana:
    image: grafana/grafana:12.1.0
    ports: ['127.0.0.1:3000:3000']
    environment: {GF_AUTH_ANONYMOUS_ENABLED: 'true'}
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/weir.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/weir.yaml:ro
      - ../monitoring/dashboard.json:/etc/grafana/dashboards/weir.json:ro

volumes: {weir-1: {}, weir-2: {}, weir-3: {}, redis: {}, sidecar: {}, store-key: {}}
