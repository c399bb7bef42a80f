"""The levels at which a method of quantiles makes its forecasts."""

# Every 5%, and the ends of the central 95% and 99% intervals.
LEVELS = (0.005, 0.025, *(step / 20 for step in range(1, 20)), 0.975, 0.995)
