"""From files as people save them to a network's inputs, and from its outputs to rows of answers.

Training and `uqbench predict` import this package, and `uqbench ship` copies it beside a model.
So it needs only NumPy, Pillow for images, and the modules of `uqbench.system` copied with it.
"""
