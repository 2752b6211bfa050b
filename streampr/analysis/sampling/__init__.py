"""Choosing the rows that are worth labelling."""
