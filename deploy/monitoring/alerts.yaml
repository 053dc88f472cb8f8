# Each alert has an entry in the runbook. A counter's series appears with its first event, which increase() alone
# would miss; the `unless` terms catch it.
groups:
  - name: weir
    rules:
      - alert: WeirDeadLettersGrowing
        expr: sum by (team, topic, reason) ((weir_dead_letter_records_total unless weir_dead_letter_records_total offset 10m) or increase(weir_dead_letter_records_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Records became dead letters in the last 10 minutes.
          runbook: docs/run/operations.md#weirdeadlettersgrowing

      - alert: WeirSpoolNearFull
        expr: weir_store_used_bytes / weir_store_limit_bytes > 0.8
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The store is over 80% full. A full one acknowledges nothing more.
          runbook: docs/run/operations.md#weirspoolnearfull

      - alert: WeirStoreUnavailable
        expr: weir_store_up == 0 or weir_redis_unsafe == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The store cannot take records.
          runbook: docs/run/operations.md#weirstoreunavailable

      - alert: WeirBreakerOpen
        expr: sum without (state) (weir_breakers) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Partitions have not taken writes for 5 minutes.
          runbook: docs/run/operations.md#weirbreakeropen

      - alert: WeirClusterUnreachable
        expr: weir_upstream_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A sidecar cannot reach the cluster.
          runbook: docs/run/operations.md#weirclusterunreachable

      # A sidecar remembers a broker that was removed for good, so this looks only at those that were up within a day.
      - alert: WeirBrokerUnreachable
        expr: weir_upstream_broker_up == 0 and max_over_time(weir_upstream_broker_up[1d]) == 1 and ignoring (broker) weir_upstream_up == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A broker has been down, or out of a sidecar's reach, for 10 minutes.
          runbook: docs/run/operations.md#weirbrokerunreachable

      - alert: WeirOtherCluster
        expr: weir_upstream_other_cluster_addresses > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An address in a sidecar's upstream.brokers belongs to another cluster.
          runbook: docs/run/operations.md#weirothercluster

      - alert: WeirStandbyActive
        expr: max by (fleet, by, planned) (weir_failover_decision) % 2 == 1
        labels: {severity: warning}
        annotations:
          summary: A fleet uses its standby cluster.
          runbook: docs/run/operations.md#weirstandbyactive

      - alert: WeirFailoverSplit
        expr: weir_failover_decision < on (fleet) group_left max by (fleet) (weir_failover_decision)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A sidecar has not followed its fleet's decision.
          runbook: docs/run/operations.md#weirfailoversplit

      - alert: WeirFailoverClusterUnreachable
        expr: weir_failover_cluster_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A sidecar cannot read the decisions on one of its two clusters.
          runbook: docs/run/operations.md#weirfailoverclusterunreachable

      - alert: WeirFailoverInDoubt
        expr: weir_failover_in_doubt_records > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A switch has left records in doubt.
          runbook: docs/run/operations.md#weirfailoverindoubt

      - alert: WeirConsumersHeld
        expr: weir_failover_held_consumers > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Consumers are held after a switch, and get no records.
          runbook: docs/run/operations.md#weirconsumersheld

      - alert: WeirPoisonRecord
        expr: sum by (team) ((weir_poison_records_total unless weir_poison_records_total offset 10m) or increase(weir_poison_records_total[10m])) > 0 or sum by (group, topic) (weir_consumer_stuck_partitions) > 0
        labels: {severity: warning}
        annotations:
          summary: A consumer is stuck on a record, or one was set aside.
          runbook: docs/run/operations.md#weirpoisonrecord

      - alert: WeirPolicyReloadFailed
        expr: weir_policy_last_reload_successful == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A team's file does not load, so an older policy is in force.
          runbook: docs/run/operations.md#weirpolicyreloadfailed

      - alert: WeirPartitionsShortOfReplicas
        expr: weir_broker_under_replicated_partitions > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Partitions have a replica out of sync.
          runbook: docs/run/operations.md#weirpartitionsshortofreplicas

      - alert: WeirPartitionsRefusingWrites
        expr: weir_broker_under_min_isr_partitions > 0 or weir_broker_cluster_offline_partitions > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Partitions have no leader, or too few replicas for acks=all.
          runbook: docs/run/operations.md#weirpartitionsrefusingwrites

      - alert: WeirNoController
        expr: weir_broker_controller_reachable == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A broker cannot reach a controller.
          runbook: docs/run/operations.md#weirnocontroller

      - alert: WeirBrokerDiskNearFull
        expr: weir_broker_disk_free_bytes / weir_broker_disk_total_bytes < 0.15
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A broker's disk is over 85% full.
          runbook: docs/run/operations.md#weirbrokerdisknearfull

      - alert: WeirRecordsWithoutSidecar
        expr: max by (store) (weir_injector_unattended_records) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Acknowledged records wait in a store whose last pod has gone.
          runbook: docs/run/operations.md#weirrecordswithoutsidecar

      - alert: WeirRedisNearFull
        expr: max(weir_injector_redis_memory_ratio) > 0.8
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The Redis that all namespaces share is over 80% full.
          runbook: docs/run/operations.md#weirredisnearfull

      - alert: WeirInjectorFailing
        expr: min(weir_injector_last_pass_successful) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A policy is not handed out, or a pod lacks its sidecar or its files.
          runbook: docs/run/operations.md#weirinjectorfailing
