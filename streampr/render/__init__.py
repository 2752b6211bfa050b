"""Shows results to people: in a terminal, as Markdown, in a notebook, as a plot or as a report.

Start at `view.py`. A `View` says what a result shows, and the media (`terminal.py`, `markdown.py`,
`notebook.py`, `plot.py` and `report/`) lay out whatever a view gives them.
"""
