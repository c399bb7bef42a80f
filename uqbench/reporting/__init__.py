"""Leaderboards of runs: their statistics, their rendering, and the gate for CI."""
