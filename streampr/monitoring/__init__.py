"""Following a model in production, where the score comes now and the label later."""
