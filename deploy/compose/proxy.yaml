listen: 127.0.0.1:9092
admin: 127.0.0.1:9644
metrics: 0.0.0.0:9645
data_dir: /var/lib/weir
policies: /etc/weir/policies
upstream:
  brokers: ['weir-1:9092', 'weir-2:9092', 'weir-3:9092']
store:
  redis: redis://redis:6379
  namespace: checkout
  max_bytes: 1GiB
  key_file: /etc/weir-keys/store.key
