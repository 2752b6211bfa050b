"""A log's Arrow columns as labels, numbers, keys, times and ids, alike in every format."""
