"""The scan that runs under every command, what it feeds, and where it runs."""
