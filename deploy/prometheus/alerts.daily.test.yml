# As alerts.test.yml, for the alert that looks back a day: it would take long minute by minute.
rule_files: [alerts.yml]
evaluation_interval: 30m
tests:
  - name: WardcastUnknownCodesRose fires
    interval: 1m
    input_series:
      - {series: 'wardcast_drift_unknown_code_share{model="m"}', values: 0.3x1440 0.4x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="WardcastUnknownCodesRose", alertstate="firing", model="m"})
        eval_time: 1500m
        exp_samples: [{value: 1}]
  - name: WardcastUnknownCodesRose stays quiet
    interval: 1m
    input_series:
      - {series: 'wardcast_drift_unknown_code_share{model="m"}', values: 0.4x1500}
    promql_expr_test:
      - expr: count(ALERTS{alertname="WardcastUnknownCodesRose", alertstate="firing"})
        eval_time: 1500m
        exp_samples: []
