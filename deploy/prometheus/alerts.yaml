# For one deployment, scraped as the jobs fermata-store and fermata-runner.
groups:
  - name: fermata
    rules:
      - alert: FermataNoStore
        expr: absent(up{job="fermata-store"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No store answers, so no run can go on.

      - alert: FermataNoRunner
        expr: max(fermata_runners) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The store knows of no live runner. Check the runners' logs and their store token.

      - alert: FermataStoreCannotWrite
        expr: increase(fermata_store_write_failures_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: The disk or the database fails writes. Check for a full disk.

      - alert: FermataInstanceDown
        expr: up{job=~"fermata-(store|runner)"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: An instance cannot be scraped.

      - alert: FermataSessionsWaitForARunner
        expr: max(fermata_runnable_sessions) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Sessions are due and no runner takes them. The runners are full or lack the agent, or a tenant is at its max_runs.

      - alert: FermataRunnerOverloaded
        expr: avg_over_time(fermata_runner_full{limit!="tenant"}[10m]) > 0.5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A runner is mostly full, and work waits. The label `limit` says of what.

      - alert: FermataSlowCommits
        expr: >-
          histogram_quantile(0.99,
          sum by (instance, le) (rate(fermata_commit_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Commits are slow, and every step waits for them.

      - alert: FermataRunnersKeepDying
        expr: sum(increase(fermata_takeovers_total[10m])) > 0
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: Sessions are taken over again and again. Look for crashes, or too short a lease.

      - alert: FermataUnknownOutcome
        expr: sum by (agent) (increase(fermata_unknown_outcomes_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: A tool call may have taken effect, and has no result. The runner's log names it.

      - alert: FermataRunsFail
        expr: >-
          sum by (agent) (rate(fermata_runs_total{status="failed"}[15m]))
          / sum by (agent) (rate(fermata_runs_total[15m])) > 0.2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over a fifth of an agent's runs fail.

      - alert: FermataStepsKeepRetrying
        expr: >-
          sum by (agent) (rate(fermata_model_retries_total[5m]))
          > 0.2 * sum by (agent) (rate(fermata_steps_total[5m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: An agent's model or tool server keeps failing.

      - alert: FermataRunsFallBack
        expr: sum by (agent) (increase(fermata_model_fallbacks_total[10m])) > 0
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: An agent's runs keep giving up their model for its fallback.

      - alert: FermataApprovalWaitsLong
        expr: max(fermata_oldest_pending_approval_age_seconds) > 4 * 3600
        labels: { severity: warning }
        annotations:
          summary: An approval has waited for over four hours.
