"""The saved form of an accumulator."""
