# The Prometheus of deploy/compose.yaml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: parityd
    static_configs:
      - targets: ["parityd:9316"]
