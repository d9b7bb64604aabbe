global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: wardcast
    authorization:
      credentials_file: /secrets/prometheus/key
    # Each replica counts for itself, so each is scraped by its own address.
    dns_sd_configs:
      - names: [replicas]
        type: A
        port: 8000
        refresh_interval: 15s
