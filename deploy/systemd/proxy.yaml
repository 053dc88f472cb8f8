# Check this file with:  sudo -u weir weir doctor --config /etc/weir/proxy.yaml
listen: 127.0.0.1:9092
admin: 127.0.0.1:9644
data_dir: /var/lib/weir/sidecar

# Stored records are encrypted with this key, which the package makes. Keep a copy of it.
store:
  key_file: /etc/weir/store.key

# One file per team. Without any, all traffic passes unchanged. There are examples in /usr/share/doc/weir/policies.
policies: /etc/weir/policies

upstream:
  brokers: ['127.0.0.1:19092']
