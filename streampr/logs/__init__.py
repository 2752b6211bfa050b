"""Finding log files, reading them in pieces, and replaying them into an accumulator."""
