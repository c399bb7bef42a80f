"""The figures of a run's folder and of the report, drawn from stored arrays."""
