"""Finding since when, and in which slice of the rows, AP has changed."""
