"""Finds rows that depend on one another, on which a random split would flatter a model.

`search.find_dependence` is the one entry, for tables, arrays and images alike.
"""
