"""`uqbench compare`: has a change made a method worse?"""
