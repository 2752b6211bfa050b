"""Anything array-like becomes a checked batch, or an error that says why not."""
