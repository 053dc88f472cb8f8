listen: 127.0.0.1:9092
admin: 127.0.0.1:9644
metrics: 0.0.0.0:9645
data_dir: /var/lib/weir/data
policies: /etc/weir-policies
upstream:
  brokers: ['weir-1.weir:9092', 'weir-2.weir:9092', 'weir-3.weir:9092']
  # From the Secret weir-credentials: see docs/run/kubernetes.md.
  tls: {ca_file: /etc/weir-credentials/ca.crt, server_name: weir-broker}
  sasl: {mechanism: SCRAM-SHA-256, username: checkout, password_file: /etc/weir-credentials/password}
# The pod's own folder dies with it. What a dead pod left in Redis, the others deliver.
store:
  redis: redis://redis:6379
  namespace: checkout
  max_bytes: 1GiB
  key_file: /etc/weir-keys/store.key
