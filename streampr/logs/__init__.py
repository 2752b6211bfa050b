"""Only what pickles of release 0.1 name."""
