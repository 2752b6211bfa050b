# For `promtool test rules`: each alert fires when it should, and not before.
rule_files: [../../examples/alerts.yml]
evaluation_interval: 5m
tests:
  - interval: 5m
    input_series:
      - {series: streampr_settled_average_precision, values: NaN NaN 0.8x598 0.7x100}
      - {series: streampr_settled_average_precision_interval_high, values: 0.83x500 0.76x99 0.74x100}
      - {series: streampr_recent_coverage, values: 0.5x500 0.01x200}
      - {series: streampr_recent_predictions, values: 1000x600 0x100}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 40h, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 49h
        exp_samples:
          - {labels: '{alertname="LabelCoverageLow"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 52h
        exp_samples:
          - {labels: '{alertname="AveragePrecisionDropped"}', value: 1}
          - {labels: '{alertname="NoData"}', value: 1}
  - interval: 5m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="NoData"}', value: 1}
