# promtool test rules: each alert is quiet at first, and fires later.
rule_files: [alerts.yaml]

tests:
  - interval: 1m
    input_series:
      - series: 'up{job="fermata-store", instance="a"}'
        values: 0x30
      - series: 'up{job="fermata-store", instance="b"}'
        values: 1x10 0x20
    promql_expr_test:
      - expr: &FermataNoStore count(ALERTS{alertname="FermataNoStore", alertstate="firing"})
        eval_time: 10m
      - { expr: *FermataNoStore, eval_time: 14m, exp_samples: [{ value: 1 }] }

  - interval: 1m
    input_series:
      - series: 'fermata_runners'
        values: 2x10 0x20
    promql_expr_test:
      - expr: &FermataNoRunner count(ALERTS{alertname="FermataNoRunner", alertstate="firing"})
        eval_time: 12m
      - { expr: *FermataNoRunner, eval_time: 14m, exp_samples: [{ value: 1 }] }

  - interval: 1m
    input_series:
      - series: 'fermata_store_write_failures_total{instance="a"}'
        values: 3x10 4x20
    promql_expr_test:
      - expr: &FermataStoreCannotWrite count(ALERTS{alertname="FermataStoreCannotWrite", alertstate="firing", instance="a"})
        eval_time: 10m
      - { expr: *FermataStoreCannotWrite, eval_time: 12m, exp_samples: [{ value: 1 }] }

  - interval: 1m
    input_series:
      - series: 'up{job="fermata-runner", instance="a"}'
        values: 1x10 0x20
    promql_expr_test:
      - expr: &FermataInstanceDown count(ALERTS{alertname="FermataInstanceDown", alertstate="firing", job="fermata-runner", instance="a"})
        eval_time: 14m
      - { expr: *FermataInstanceDown, eval_time: 17m, exp_samples: [{ value: 1 }] }

  - interval: 1m
    input_series:
      - series: 'fermata_runnable_sessions'
        values: 1x5 0 4x30
    promql_expr_test:
      - expr: &FermataSessionsWaitForARunner count(ALERTS{alertname="FermataSessionsWaitForARunner", alertstate="firing"})
        eval_time: 15m
      - { expr: *FermataSessionsWaitForARunner, eval_time: 18m, exp_samples: [{ value: 1 }] }

  - interval: 1m
    input_series:
      - series: 'fermata_commit_duration_seconds_bucket{instance="a", le="0.256"}'
        values: 0+100x10 1000x30
      - series: 'fermata_commit_duration_seconds_bucket{instance="a", le="1.024"}'
        values: 0+100x40
      - series: 'fermata_commit_duration_seconds_bucket{instance="a", le="+Inf"}'
        values: 0+100x40
    promql_expr_test:
      - expr: &FermataSlowCommits count(ALERTS{alertname="FermataSlowCommits", alertstate="firing", instance="a"})
        eval_time: 15m
      - { expr: *FermataSlowCommits, eval_time: 25m, exp_samples: [{ value: 1 }] }

  - interval: 1m
    input_series:
      - series: 'fermata_takeovers_total'
        values: 0 50x30 51+1x30
    promql_expr_test:
      - expr: &FermataRunnersKeepDying count(ALERTS{alertname="FermataRunnersKeepDying", alertstate="firing"})
        eval_time: 25m
      - { expr: *FermataRunnersKeepDying, eval_time: 55m, exp_samples: [{ value: 1 }] }

  - interval: 1m
    input_series:
      - series: 'fermata_unknown_outcomes_total{agent="ops"}'
        values: 0x10 1x20
    promql_expr_test:
      - expr: &FermataUnknownOutcome count(ALERTS{alertname="FermataUnknownOutcome", alertstate="firing", agent="ops"})
        eval_time: 10m
      - { expr: *FermataUnknownOutcome, eval_time: 12m, exp_samples: [{ value: 1 }] }

  - interval: 1m
    input_series:
      - series: 'fermata_runs_total{agent="ops", status="completed"}'
        values: 0+9x60
      - series: 'fermata_runs_total{agent="ops", status="failed"}'
        values: 0+1x20 29+9x40
    promql_expr_test:
      - expr: &FermataRunsFail count(ALERTS{alertname="FermataRunsFail", alertstate="firing", agent="ops"})
        eval_time: 20m
      - { expr: *FermataRunsFail, eval_time: 50m, exp_samples: [{ value: 1 }] }

  - interval: 1m
    input_series:
      - series: 'fermata_model_retries_total{agent="ops"}'
        values: 0+1x40
      - series: 'fermata_steps_total{agent="ops"}'
        values: 0+50x15 750x25
    promql_expr_test:
      - expr: &FermataStepsKeepRetrying count(ALERTS{alertname="FermataStepsKeepRetrying", alertstate="firing", agent="ops"})
        eval_time: 15m
      - { expr: *FermataStepsKeepRetrying, eval_time: 32m, exp_samples: [{ value: 1 }] }

  - interval: 1m
    input_series:
      - series: 'fermata_oldest_pending_approval_age_seconds'
        values: 13800+60x30
    promql_expr_test:
      - expr: &FermataApprovalWaitsLong count(ALERTS{alertname="FermataApprovalWaitsLong", alertstate="firing"})
        eval_time: 5m
      - { expr: *FermataApprovalWaitsLong, eval_time: 15m, exp_samples: [{ value: 1 }] }

  - interval: 1m
    input_series:
      - series: 'fermata_runner_full{instance="a", limit="memory"}'
        values: 0x10 1 0x9 1x30
      - series: 'fermata_runner_full{instance="a", limit="tenant"}'
        values: 1x52
    promql_expr_test:
      - expr: &FermataRunnerOverloaded count(ALERTS{alertname="FermataRunnerOverloaded", alertstate="firing"})
        eval_time: 22m
      - { expr: *FermataRunnerOverloaded, eval_time: 35m, exp_samples: [{ value: 1 }] }

  - interval: 1m
    input_series:
      - series: 'fermata_model_fallbacks_total{agent="ops"}'
        values: 0x5 1x25 1+1x30
    promql_expr_test:
      - expr: &FermataRunsFallBack count(ALERTS{alertname="FermataRunsFallBack", alertstate="firing", agent="ops"})
        eval_time: 28m
      - { expr: *FermataRunsFallBack, eval_time: 60m, exp_samples: [{ value: 1 }] }
