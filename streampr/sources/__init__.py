"""Files, tables and streams as partitions of named Arrow columns."""
