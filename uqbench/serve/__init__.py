"""A fitted model in use: load it, predict, check for drift, and ship it."""
