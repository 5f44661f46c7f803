global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: maybed
    authorization:
      credentials_file: /run/secrets/read_only_password
    static_configs:
      - targets: ["maybed:8674"]
