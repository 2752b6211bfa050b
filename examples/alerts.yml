# Prometheus rules for, say,
#   streampr monitor --thresholds 0.5 --min-precision 0.7 --max-drop 0.05 --listen 9108
# The monitor does the testing, so its limits are flags and not numbers here. No rule keeps the
# label `instance`, which a redeploy may change.
groups:
  - name: streampr
    rules:
      # Do not alert on a figure or its interval. Checked every minute, an interval of a model that
      # sits at its limit is crossed in nearly every month, and an alarm in at most one in twenty.
      - alert: ModelBelowLimit
        expr: max without (instance) (streampr_alarm{signal!~"labels_.*"}) == 1
        labels:
          severity: page
        annotations:
          summary: >-
            The model is shown to miss its {{ $labels.signal }}. The monitor's page says since when,
            and has the command that finds the cause.

      - alert: LabelsStopped
        expr: max without (instance) (streampr_alarm{signal="labels_stopped"}) == 1
        labels:
          severity: ticket
        annotations:
          summary: The feed of labels has been silent for twice its longest pause.

      - alert: LabelsSlow
        expr: max without (instance) (streampr_alarm{signal="labels_slow"}) == 1
        labels:
          severity: ticket
        annotations:
          summary: Labels come more slowly than they did.

      # Without data no alarm is raised, so these two have to be watched as well.
      - alert: NoPredictions
        expr: min without (instance) (streampr_recent_predictions{group=""}) == 0
        for: 10m
        labels:
          severity: page
        annotations:
          summary: A monitor has no recent predictions.

      # A monitor that cannot be scraped, one that has left the targets, or none at all.
      - alert: MonitorDown
        expr: |
          count by (job) (up == 0) and count by (job) (last_over_time(streampr_waiting_rows[7d]))
            or count by (job) (streampr_waiting_rows)
              < min_over_time(count by (job) (streampr_waiting_rows)[30m:1m] offset 1h)
            or count by (job) (last_over_time(streampr_waiting_rows[1d]))
              unless count by (job) (streampr_waiting_rows)
            or absent(streampr_waiting_rows) unless on () last_over_time(streampr_waiting_rows[1d])
        for: 10m
        labels:
          severity: page
        annotations:
          summary: A monitor is not being scraped.
