# Prometheus rules for `streampr monitor --thresholds 0.5 --listen 9108`. Change the limits to suit.
# Each has a series for every group, and one without the label for all rows.
groups:
  - name: streampr
    rules:
      # Precision itself would fire on half of the days of a model that sits at its limit.
      - alert: PrecisionTooLow
        expr: streampr_recent_precision_upper_limit{threshold="0.5"} < 0.9
        labels:
          severity: page
        annotations:
          summary: >-
            Precision is at most {{ $value | printf "%.3f" }}, even if every pending label is
            positive and sampling error is allowed for.

      - alert: AveragePrecisionDropped
        expr: |
          streampr_settled_average_precision_interval_high
            < quantile_over_time(0.5, (streampr_settled_average_precision >= 0)[7d:1h] offset 1d) - 0.05
        labels:
          severity: ticket
        annotations:
          summary: AP is clearly over 0.05 below its median of the week before.

      - alert: LabelCoverageLow
        expr: streampr_recent_coverage < 0.1 and streampr_recent_predictions >= 100
        for: 1h
        labels:
          severity: ticket
        annotations:
          summary: Few recent predictions have a label. Has the feed of labels stopped?

      # Without data the figures above are NaN or absent, and neither fires a rule.
      - alert: NoData
        expr: streampr_recent_predictions{group=""} == 0 or absent(streampr_recent_predictions)
        for: 10m
        labels:
          severity: page
        annotations:
          summary: The monitor has no recent predictions, or is not being scraped.
