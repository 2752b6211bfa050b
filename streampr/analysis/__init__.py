"""Questions that are asked of whole accumulators and logs."""
