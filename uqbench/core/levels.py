"""The levels at which a forecast of quantiles is made."""

LEVELS = (0.005, 0.025, *(step / 20 for step in range(1, 20)), 0.975, 0.995)
