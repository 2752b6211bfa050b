"""Folders that keep a record of which of their rows are live: Delta, Iceberg and their kin."""
