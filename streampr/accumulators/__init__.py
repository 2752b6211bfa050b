"""Accumulators take batches of (label, score) rows and give the current curve."""
