"""From a table as people save it to a network's inputs, and from its outputs to a row of answers.

Training and `uqbench predict` import this package, and `uqbench ship` copies it beside a model.
So it needs only NumPy and the modules of `uqbench.system` that are copied with it.
"""
