site_name: streampr
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [.ci/fence_examples.py]
            filters:
              - "!^_"
              # The members that serve the package itself.
              - "!^(by|checked|empty|figures|rule|settings|spans|totals|bytes|\
                json_fields|key_names|of|finest_breakdown|for_labels|given|of_files|of_rows|template|\
                amounts|corrected|has_float32|negative_runs|positive_runs|\
                roc_auc_up_to|row_weights|runs|sign|steps|unit_sums|day_sums|scaled|\
                band_model|curve_of_all_rows|flagging_none|labelled_positives|\
                has_missed|missed|is_weighted|is_down_sampled|point_at|note_source|design|\
                judged_curves|by_class|label_source|from_table|table|pooled_columns|answers_and_index|class_columns|\
                counts|has_probabilities|unlabelled|group_columns|measured_groups|rows_flagged)$"
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
nav:
  - index.md
  - tutorial.md
  - glossary.md
  - Guides:
      - guides/example-data.md
      - guides/evaluate.md
      - guides/mistakes.md
      - guides/compare.md
      - guides/threshold.md
      - guides/gate.md
      - guides/classes.md
      - guides/ranking.md
      - guides/late-labels.md
      - guides/missing-labels.md
      - guides/nightly.md
      - guides/monitor.md
      - guides/diagnose.md
      - guides/training.md
      - guides/libraries.md
      - guides/python.md
  - Reference:
      - reference/command-line.md
      - reference/output.md
      - reference/reports.md
      - reference/api.md
      - reference/sources.md
      - reference/columns.md
      - reference/filters-and-groups.md
      - reference/joins.md
      - reference/large-logs.md
      - reference/thresholds.md
      - reference/comparisons.md
      - reference/gates.md
      - reference/mistakes.md
      - reference/diagnosis.md
      - reference/calibration.md
      - reference/classes.md
      - reference/rankings.md
      - reference/intervals.md
      - reference/histograms.md
      - reference/late-labels.md
      - reference/missing-labels.md
      - reference/other-tools.md
      - reference/monitor.md
      - reference/monitor-input.md
      - reference/alarms.md
      - reference/accumulators.md
      - reference/torch.md
      - reference/histories.md
      - reference/state-format.md
  - Background:
      - performance.md
      - accuracy.md
      - architecture.md
