"""The rows that a model gets wrong, and what they have in common."""
