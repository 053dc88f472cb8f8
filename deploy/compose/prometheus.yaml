global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [../monitoring/alerts.yaml]
scrape_configs:
  - job_name: weir-sidecar
    static_configs: [{targets: ['sidecar:9645']}]
  - job_name: weir-broker
    static_configs: [{targets: ['weir-1:9645', 'weir-2:9645', 'weir-3:9645']}]
