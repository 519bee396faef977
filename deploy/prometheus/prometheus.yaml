# Scrapes compose/postgres.yaml from its host. The alerts rely on the jobs' names.
global:
  scrape_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: fermata-store
    scheme: https
    tls_config: { ca_file: ../secrets/ca.crt }
    authorization: { credentials_file: ../secrets/metrics.token }
    static_configs:
      - targets: ["localhost:7423", "localhost:7433"]

  - job_name: fermata-runner
    scheme: https
    tls_config: { ca_file: ../secrets/ca.crt }
    authorization: { credentials_file: ../secrets/metrics.token }
    static_configs:
      - targets: ["localhost:7422", "localhost:7432"]
