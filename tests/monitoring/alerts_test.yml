# For `promtool test rules`: each alert fires when it should, and not before.
rule_files: [../../examples/alerts.yml]
evaluation_interval: 1m
tests:
  - name: An alarm fires through a redeploy that changes the instance
    interval: 1m
    input_series:
      - {series: 'up{job="m", instance="old"}', values: 1x120 stale}
      - {series: 'up{job="m", instance="new"}', values: _x120 1x180}
      - {series: 'streampr_waiting_rows{job="m", instance="old"}', values: 9x120 stale}
      - {series: 'streampr_waiting_rows{job="m", instance="new"}', values: _x120 9x180}
      - {series: 'streampr_alarm{job="m", instance="old", signal="max_drop"}', values: 0x99 1x20 stale}
      - {series: 'streampr_alarm{job="m", instance="new", signal="max_drop"}', values: _x120 1x99 0x80}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 90m, exp_samples: []}
      - expr: count_over_time(ALERTS{alertstate="firing"}[100m])
        eval_time: 200m30s
        exp_samples:
          - labels: '{alertname="ModelBelowLimit", alertstate="firing", job="m", severity="page", signal="max_drop"}'
            value: 100
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 290m, exp_samples: []}

  - name: One monitor of two dies, whether or not it stays a target
    interval: 1m
    input_series:
      - {series: 'streampr_waiting_rows{job="static", instance="a"}', values: 9x400}
      - {series: 'streampr_waiting_rows{job="static", instance="b"}', values: 9x120 stale}
      - {series: 'up{job="static", instance="b"}', values: 1x120 0x280}
      - {series: 'streampr_waiting_rows{job="discovered", instance="a"}', values: 9x400}
      - {series: 'streampr_waiting_rows{job="discovered", instance="b"}', values: 9x120 stale}
      - {series: 'streampr_waiting_rows{job="gone", instance="a"}', values: 9x120 stale}
      - {series: 'up{job="no monitor", instance="c"}', values: 0x400}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 2h, exp_samples: []}
      - expr: count by (job) (ALERTS{alertname="MonitorDown", alertstate="firing"})
        eval_time: 140m
        exp_samples:
          - {labels: '{job="static"}', value: 1}
          - {labels: '{job="discovered"}', value: 1}
          - {labels: '{job="gone"}', value: 1}

  - name: Slow labels are no fault of the model
    interval: 1m
    input_series:
      - {series: streampr_waiting_rows, values: 9x100}
      - {series: 'streampr_alarm{signal="labels_slow"}', values: 0x49 1x50}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="LabelsSlow"}', value: 1}

  - name: Labels stop, and then predictions
    interval: 1m
    input_series:
      - {series: streampr_waiting_rows, values: 9x400}
      - {series: 'streampr_alarm{signal="labels_stopped"}', values: 0x159 1x140 0x100}
      - {series: streampr_recent_predictions, values: 1000x299 0x100}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 150m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 200m
        exp_samples: [{labels: '{alertname="LabelsStopped"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 350m
        exp_samples: [{labels: '{alertname="NoPredictions"}', value: 1}]

  - name: There has never been a monitor
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="MonitorDown"}', value: 1}]
