"""From a table as people save it to a network's inputs, and from its outputs to a row of answers.

It needs only NumPy. Training and `uqbench predict` import it, and `uqbench ship` joins its modules
into one script, so no two of them may define the same name.
"""
