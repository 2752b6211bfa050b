"""Sorted scores with the mass at each, and all that is computed from them."""
