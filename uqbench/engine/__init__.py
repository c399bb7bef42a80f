"""Fitting in memory: batches, the training loop, its cache, seeding and devices."""
