# For promtool: each alert fires on its fault, and is quiet without it.
rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'weir_dead_letter_records_total', values: _x15 3x5}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WeirDeadLettersGrowing"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'weir_dead_letter_records_total', values: 3x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
  - interval: 1m
    input_series:
      - {series: 'weir_store_used_bytes', values: 90x20}
      - {series: 'weir_store_limit_bytes', values: 100x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WeirSpoolNearFull"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'weir_store_used_bytes', values: 70x20}
      - {series: 'weir_store_limit_bytes', values: 100x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
  - interval: 1m
    input_series:
      - {series: 'weir_store_up', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WeirStoreUnavailable"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'weir_store_up', values: 1x20}
      - {series: 'weir_redis_unsafe', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
  - interval: 1m
    input_series:
      - {series: 'weir_breakers{state="open"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WeirBreakerOpen"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'weir_breakers{state="open"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
  - interval: 1m
    input_series:
      - {series: 'weir_upstream_up', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WeirClusterUnreachable"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'weir_upstream_broker_up{broker="1"}', values: 1x4 0x15}
      - {series: 'weir_upstream_up', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WeirBrokerUnreachable"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'weir_upstream_broker_up{broker="1"}', values: 1x4 0x15}
      - {series: 'weir_upstream_up', values: 1x4 0x15}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WeirClusterUnreachable"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'weir_upstream_broker_up{broker="1"}', values: 0x20}
      - {series: 'weir_upstream_up', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
  - interval: 1m
    input_series:
      - {series: 'weir_upstream_other_cluster_addresses', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WeirOtherCluster"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'weir_upstream_other_cluster_addresses', values: 0x20}
      - {series: 'weir_upstream_up', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
  - interval: 1m
    input_series:
      - {series: 'weir_poison_records_total', values: _x15 1x5}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WeirPoisonRecord"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'weir_poison_records_total', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
  - interval: 1m
    input_series:
      - {series: 'weir_policy_last_reload_successful', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WeirPolicyReloadFailed"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'weir_policy_last_reload_successful', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
  - interval: 1m
    input_series:
      - {series: 'weir_broker_under_replicated_partitions', values: 2x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WeirPartitionsShortOfReplicas"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'weir_broker_under_replicated_partitions', values: 0x15 2x5}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
  - interval: 1m
    input_series:
      - {series: 'weir_broker_under_min_isr_partitions', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WeirPartitionsRefusingWrites"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'weir_broker_under_min_isr_partitions', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
  - interval: 1m
    input_series:
      - {series: 'weir_broker_controller_reachable', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WeirNoController"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'weir_broker_controller_reachable', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
  - interval: 1m
    input_series:
      - {series: 'weir_broker_disk_free_bytes', values: 10x20}
      - {series: 'weir_broker_disk_total_bytes', values: 100x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WeirBrokerDiskNearFull"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'weir_broker_disk_free_bytes', values: 50x20}
      - {series: 'weir_broker_disk_total_bytes', values: 100x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
  - interval: 1m
    input_series:
      - {series: 'weir_failover_decision{fleet="a", instance="1"}', values: 2x20}
      - {series: 'weir_failover_decision{fleet="a", instance="2"}', values: 2x20}
      - {series: 'weir_failover_decision{fleet="b", instance="3"}', values: 0x20}
      - {series: 'weir_failover_cluster_up', values: 1x20}
      - {series: 'weir_failover_in_doubt_records', values: 0x20}
      - {series: 'weir_failover_held_consumers', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
  - interval: 1m
    input_series:
      - {series: 'weir_failover_decision{fleet="a", instance="1"}', values: 1x20}
      - {series: 'weir_failover_decision{fleet="a", instance="2"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WeirStandbyActive"}', value: 1}, {labels: '{alertname="WeirFailoverSplit"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'weir_failover_in_doubt_records', values: 3x20}
      - {series: 'weir_failover_held_consumers', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WeirFailoverInDoubt"}', value: 1}, {labels: '{alertname="WeirConsumersHeld"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'weir_failover_active{cluster="standby"}', values: 1x20}
      - {series: 'weir_failover_active{cluster="primary"}', values: 0x20}
      - {series: 'weir_upstream_up', values: 1x20}
      - {series: 'weir_failover_cluster_up{cluster="primary"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WeirFailoverClusterUnreachable"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'weir_failover_active{cluster="standby"}', values: 1x20}
      - {series: 'weir_failover_active{cluster="primary"}', values: 0x20}
      - {series: 'weir_upstream_up', values: 0x20}
      - {series: 'weir_failover_cluster_up{cluster="standby"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WeirFailoverClusterUnreachable"}', value: 1}, {labels: '{alertname="WeirClusterUnreachable"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'weir_injector_unattended_records{store="shop"}', values: 0x9 2x10}
      - {series: 'weir_injector_redis_memory_ratio', values: 0.7x9 0.9x10}
      - {series: 'weir_injector_last_pass_successful', values: 1x9 0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="WeirRecordsWithoutSidecar"}', value: 1}
          - {labels: '{alertname="WeirRedisNearFull"}', value: 1}
          - {labels: '{alertname="WeirInjectorFailing"}', value: 1}
