"""Reading CSV and JSON."""
