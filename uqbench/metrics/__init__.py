"""Metrics and thresholds, as pure functions of a model's stored predictions.

Most metrics are written as the mean of one term for each example. For a metric that is no plain
mean, such as an AUROC, a term is the metric plus that example's influence on it. Either way the
spread of the terms gives the metric's variance, which is how a report gets its intervals.
"""
