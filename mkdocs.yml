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
  - notebook.md
  - Tasks:
      - replay.md
      - history.md
      - decisions.md
      - mistakes.md
      - classes.md
      - rankings.md
      - reports.md
      - late-labels.md
      - selected-labels.md
      - diagnosis.md
      - monitoring.md
      - accumulators.md
      - training.md
      - libraries.md
      - large-logs.md
  - Reference:
      - command-line.md
      - api.md
      - sources.md
      - columns.md
      - monitor-rules.md
      - alarms.md
      - state-format.md
  - Background:
      - guarantees.md
      - performance.md
      - other-tools.md
      - architecture.md
