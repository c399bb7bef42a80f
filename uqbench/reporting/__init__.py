"""Statistics, tables and HTML from stored results."""
