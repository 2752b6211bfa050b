"""A chosen threshold as stored data, and applying it to new scores. This needs only NumPy."""
